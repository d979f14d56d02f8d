//! Photos as files in the data folder.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use crate::base::clock::Timestamp;

pub struct Photo {
    /// Relative to the data folder.
    pub path: String,
    pub bytes: u64,
}

/// Returns once the file would survive a power cut. Its name comes from its time and content,
/// never from the sender, so a repeat writes the same file.
pub fn store(data_dir: &Path, sent_at: Timestamp, message_id: i64, content: &[u8]) -> std::io::Result<Photo> {
    let extension = match content {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [b'G', b'I', b'F', ..] => "gif",
        [b'R', b'I', b'F', b'F', ..] => "webp",
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "heic",
        _ => "jpg",
    };
    let path = format!(
        "photos/{}-{message_id}-{}.{extension}",
        sent_at.format("%Y/%Y%m%dT%H%M%SZ"),
        &blake3::hash(content).to_hex()[..8]
    );
    let destination = data_dir.join(&path);
    let folder = destination.parent().unwrap_or(data_dir);
    let draft = destination.with_extension("part");
    std::fs::create_dir_all(folder)?;
    let mut file = File::create(&draft)?;
    file.write_all(content).and_then(|()| file.sync_all())?;
    std::fs::rename(draft, &destination)?;
    // The year's folder, `photos` and the data folder may each have gained an entry.
    for folder in folder.ancestors().take(3) {
        File::open(folder)?.sync_all()?;
    }
    Ok(Photo { path, bytes: content.len() as u64 })
}
