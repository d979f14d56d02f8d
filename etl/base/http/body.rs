//! Reads a reply's body, and undoes `Content-Encoding: gzip`.
//!
//! reqwest's own decoder stops after a stream's first member, which would pass for the whole body.

use std::io::{Cursor, Write};

use flate2::write::MultiGzDecoder;
use reqwest::header::{CONTENT_ENCODING, HeaderName, TRANSFER_ENCODING};
use reqwest::{Response, Version};

use super::fetch::{FetchError, label, may_pass};
use crate::base::redact;

pub struct ReplyBody {
    response: Response,
    is_framed: bool,
    /// `None` for a body that is not packed, and once a packed one has ended.
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// The chunk that is being unpacked; `None` before the first.
    packed: Option<Cursor<Vec<u8>>>,
}

impl ReplyBody {
    pub fn new(response: Response) -> Self {
        let has = |name: HeaderName, word: &str| {
            let mut values = response.headers().get_all(name).iter().filter_map(|value| value.to_str().ok());
            values.any(|value| value.to_ascii_lowercase().contains(word))
        };
        let is_gzip = has(CONTENT_ENCODING, "gzip");
        let is_framed = is_gzip
            || has(TRANSFER_ENCODING, "chunked")
            || response.content_length().is_some()
            || response.version() >= Version::HTTP_2;
        Self { response, is_framed, gzip: is_gzip.then(|| MultiGzDecoder::new(Vec::new())), packed: None }
    }

    /// Whether a body that breaks off is an error. Otherwise it ends wherever the connection does.
    pub fn is_framed(&self) -> bool {
        self.is_framed
    }

    /// The next part of the content, which may be empty, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>, FetchError> {
        loop {
            if let (Some(gzip), Some(packed)) = (&mut self.gzip, &mut self.packed) {
                let rest = &packed.get_ref()[packed.position() as usize..];
                if !rest.is_empty() {
                    // One `write` unpacks no more than the decoder's buffer holds, which bounds memory.
                    let used = gzip.write(rest).map_err(|error| damaged(&self.response, error))?;
                    packed.set_position(packed.position() + used as u64);
                    return Ok(Some(std::mem::take(gzip.get_mut())));
                }
            }
            match self.response.chunk().await.map_err(|error| FetchError::broken(self.response.url(), error))? {
                Some(chunk) if self.gzip.is_some() => self.packed = Some(Cursor::new(chunk.into())),
                Some(chunk) => return Ok(Some(chunk.into())),
                // An empty body, as that of a 204, is no gzip stream whatever its headers say.
                None if self.packed.is_none() => return Ok(None),
                None => {
                    let rest = self.gzip.take().map(MultiGzDecoder::finish).transpose();
                    return rest.map_err(|error| damaged(&self.response, error));
                }
            }
        }
    }
}

fn damaged(response: &Response, error: std::io::Error) -> FetchError {
    let cause = format!("{} sent gzip that is cut off or damaged: {error}", label(response.url()));
    FetchError { cause, transient: true }
}

impl FetchError {
    /// For a reply whose status is not the wanted one. It quotes the start of the body.
    pub async fn refused(response: Response) -> Self {
        const QUOTED_BYTES: usize = 300;
        let answer = format!("{} answered {}", label(response.url()), response.status());
        let transient = may_pass(&response);
        let mut body = ReplyBody::new(response);
        let mut start = Vec::new();
        while start.len() < QUOTED_BYTES + redact::LOOKAHEAD_BYTES
            && let Ok(Some(chunk)) = body.chunk().await
        {
            start.extend(chunk);
        }
        let text = redact::scrub_start(&String::from_utf8_lossy(&start), QUOTED_BYTES)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let says = if text.is_empty() || text.starts_with('<') { String::new() } else { format!(": {text}") };
        Self { cause: answer + &says, transient }
    }
}

/// A reply's body, for one that is small enough to hold.
pub async fn read_limited(response: Response, limit: usize) -> Result<Vec<u8>, FetchError> {
    let mut body = ReplyBody::new(response);
    let mut content = Vec::new();
    while let Some(chunk) = body.chunk().await? {
        content.extend(chunk);
        if content.len() > limit {
            let cause = format!("{} sent more than the limit of {} MiB", label(body.response.url()), limit >> 20);
            return Err(FetchError { cause, transient: false });
        }
    }
    Ok(content)
}
