//! The places in a text that are to be masked.

use std::borrow::Cow;

pub const MASK: &str = "***";

/// A range of bytes, which starts and ends between characters.
pub type Span = std::ops::Range<usize>;

/// The first `limit` bytes of `text`, with one mask for each run of overlapping `spans`.
pub fn mask(text: &str, mut spans: Vec<Span>, limit: usize) -> Cow<'_, str> {
    let limit = text.floor_char_boundary(limit);
    if spans.is_empty() {
        return Cow::Borrowed(&text[..limit]);
    }
    spans.sort_by_key(|span| span.start);
    let mut clean = String::new();
    let mut copied = 0;
    for span in spans.into_iter().take_while(|span| span.start < limit) {
        if span.start >= copied {
            clean.push_str(&text[copied..span.start]);
            clean.push_str(MASK);
        }
        copied = copied.max(span.end);
    }
    clean.push_str(&text[copied.min(limit)..limit]);
    Cow::Owned(clean)
}
