//! Files that are sent to the fake, as `multipart/form-data`.

use serde_json::{Map, Value};

use crate::support::http::Request;

#[derive(Clone, Debug, Default)]
pub struct File {
    pub name: String,
    pub caption: String,
    pub is_photo: bool,
    pub bytes: Vec<u8>,
}

/// The form's text fields, and its file with the name of the field that holds it.
pub fn read(request: &Request) -> (Map<String, Value>, Option<(String, File)>) {
    let (mut fields, mut file) = (Map::new(), None);
    let Some((_, boundary)) = request.header("Content-Type").unwrap_or_default().split_once("boundary=") else {
        return (fields, file);
    };
    let marks: Vec<usize> = memchr::memmem::find_iter(&request.body, &format!("--{boundary}")).collect();
    for part in marks.windows(2).map(|pair| &request.body[pair[0]..pair[1] - 2]) {
        let (head, content) = part.split_at(memchr::memmem::find(part, b"\r\n\r\n").unwrap() + 4);
        let quoted: Vec<&str> = str::from_utf8(head).unwrap().split('"').skip(1).step_by(2).collect();
        match quoted[..] {
            [field, name] => {
                file =
                    Some((field.to_owned(), File { name: name.to_owned(), bytes: content.to_vec(), ..File::default() }))
            }
            _ => drop(fields.insert(quoted[0].to_owned(), str::from_utf8(content).unwrap().into())),
        }
    }
    (fields, file)
}

impl File {
    /// Why Telegram would refuse it, if it would.
    pub fn refusal(&self) -> Option<&'static str> {
        let side = |at: usize| u32::from_be_bytes(self.bytes[at..at + 4].try_into().unwrap());
        match () {
            () if self.bytes.is_empty() => Some("file must be non-empty"),
            () if self.caption.chars().count() > 1024 => Some("message caption is too long"),
            () if !self.is_photo => None,
            () if !self.bytes.starts_with(b"\x89PNG") || !self.bytes[self.bytes.len() - 8..].starts_with(b"IEND") => {
                Some("IMAGE_PROCESS_FAILED")
            }
            () if side(16) + side(20) > 10_000 || side(16).max(side(20)) > 20 * side(16).min(side(20)) => {
                Some("PHOTO_INVALID_DIMENSIONS")
            }
            () => None,
        }
    }
}
