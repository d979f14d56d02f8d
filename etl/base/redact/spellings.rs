//! Sees through the ways in which a program may respell a secret: URL encoding, JSON's escapes, and the
//! colour codes that `grep` puts in the middle of it.
//!
//! Encoders disagree on which characters they escape, and in what case, so no list of a secret's spellings
//! would be whole. Instead the text is decoded and searched again. Most lines have nothing to decode.

use console::AnsiCodeIterator;

use super::spans::Span;

/// Two, for JSON in a URL, or a URL in another.
const MOST_LAYERS: usize = 2;

/// Adds the secrets that it sees in a text to a list.
type Find = fn(&str, &mut Vec<Span>);

/// Reads the escape that a text starts with: its length, and the character that it stands for, if any.
type ReadEscape = fn(&str) -> Option<(usize, Option<char>)>;

/// Each with the byte that its escapes start with.
const ENCODINGS: [(u8, ReadEscape); 2] = [(b'%', percent_escape), (b'\\', json_escape)];

/// Where in `text` the function `find` finds something, as it is written or once it is decoded.
pub fn find_in_each(text: &str, find: Find) -> Vec<Span> {
    // Colours are put on last, so they come off first.
    match Decoded::new(text, 0x1b, colour_code) {
        Some(plain) => plain.search(MOST_LAYERS, find).collect(),
        None => find_through(MOST_LAYERS, text, find),
    }
}

fn find_through(layers: usize, text: &str, find: Find) -> Vec<Span> {
    let mut found = Vec::new();
    find(text, &mut found);
    if layers > 0 {
        for decoded in ENCODINGS.into_iter().filter_map(|(mark, read)| Decoded::new(text, mark, read)) {
            found.extend(decoded.search(layers - 1, find));
        }
    }
    found
}

struct Decoded {
    text: String,
    /// Where each escape ends: in `text`, and in the original.
    escape_ends: Vec<(usize, usize)>,
}

impl Decoded {
    /// `None` if `original` has no such escape.
    fn new(original: &str, mark: u8, read: ReadEscape) -> Option<Self> {
        let mut decoded = Self { text: String::new(), escape_ends: Vec::new() };
        let mut copied = 0;
        for at in memchr::memchr_iter(mark, original.as_bytes()) {
            if at >= copied
                && let Some((length, character)) = read(&original[at..])
            {
                decoded.text.push_str(&original[copied..at]);
                decoded.text.extend(character);
                copied = at + length;
                decoded.escape_ends.push((decoded.text.len(), copied));
            }
        }
        (copied > 0).then(|| Self { text: decoded.text + &original[copied..], ..decoded })
    }

    /// Searches the decoded text, and gives the spans of the original.
    fn search(&self, layers: usize, find: Find) -> impl Iterator<Item = Span> {
        find_through(layers, &self.text, find).into_iter().map(|span| self.origin(span.start)..self.origin(span.end))
    }

    /// The place in the original that `at` in the decoded text comes from.
    fn origin(&self, at: usize) -> usize {
        let earlier = &self.escape_ends[..self.escape_ends.partition_point(|(end, _)| *end <= at)];
        earlier.last().map_or(at, |(end, original_end)| original_end + (at - end))
    }
}

fn colour_code(text: &str) -> Option<(usize, Option<char>)> {
    // No code is longer, and the search for one would go on to the end of the text.
    let start = &text[..text.floor_char_boundary(64)];
    let (code, is_code) = AnsiCodeIterator::new(start).next()?;
    is_code.then_some((code.len(), None))
}

/// One character, which takes an escape for each of its bytes, as `%C3%A9` does.
fn percent_escape(text: &str) -> Option<(usize, Option<char>)> {
    let mut bytes = [0; 4];
    for count in 1..=bytes.len() {
        let escape = text.get(3 * (count - 1)..3 * count)?.strip_prefix('%')?;
        bytes[count - 1] = u8::from_str_radix(escape, 16).ok()?;
        if let Ok(character) = str::from_utf8(&bytes[..count]) {
            return Some((3 * count, character.chars().next()));
        }
    }
    None
}

fn json_escape(text: &str) -> Option<(usize, Option<char>)> {
    let character = match text.as_bytes().get(1)? {
        quoted @ (b'"' | b'\\' | b'/') => char::from(*quoted),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        // `\u00e9`, or a character in two halves such as `\ud83d\ude00`.
        _ => {
            let half = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
            let character = char::decode_utf16([half(0)?].into_iter().chain(half(6))).next()?.ok()?;
            return Some((6 * character.len_utf16(), Some(character)));
        }
    };
    Some((2, Some(character)))
}
