//! Walks a document of any size to the array of records, and checks all that lies round it.

use super::input::Input;
use super::scan::{Fault, Scanner, minify};
use crate::formats::MAX_DEPTH;
use crate::formats::error::{Result, quote, refuse};

/// How many arrays a message offers.
const OFFERED: usize = 8;

struct Level {
    close: u8,
    items: usize,
    /// The length of the dotted path to this object or array.
    path_len: usize,
    holds_records: bool,
}

#[derive(Default)]
pub struct Walk {
    /// The dotted path to the records; empty for the document itself.
    wanted: String,
    levels: Vec<Level>,
    path: String,
    document: Document,
}

/// What was met in the current document.
#[derive(Default)]
struct Document {
    start: String,
    arrays: Vec<String>,
    has_array: bool,
    has_records: bool,
    /// A member that reports a failure, as written, and whether it is a list of them.
    failure: Option<(String, bool)>,
}

impl Walk {
    pub fn to(wanted: &str) -> Self {
        Self { wanted: wanted.to_owned(), ..Self::default() }
    }

    /// Moves to the start of the next record, or returns false at the end of the input.
    pub fn next(&mut self, input: &mut Input) -> Result<bool> {
        loop {
            let more = input.peek()?.is_some();
            let Some(level) = self.levels.last_mut() else {
                if !more {
                    return Ok(false);
                }
                self.document = Document { start: input.excerpt(0), ..Document::default() };
                self.path.clear();
                self.enter(input)?;
                continue;
            };
            if !input.take(|scanner| scanner.has_next(level.close, level.items == 0))? {
                self.levels.pop();
                self.judge(input)?;
                continue;
            }
            level.items += 1;
            if level.holds_records {
                self.document.has_records = true;
                return input.peek().map(|_| true);
            }
            self.path.truncate(level.path_len);
            self.path.extend((level.path_len > 0).then_some('.'));
            self.path += &if level.close == b']' { (level.items - 1).to_string() } else { input.take(read_key)? };
            self.enter(input)?;
        }
    }

    /// Steps into the value at `path`, or over it if it has no parts.
    fn enter(&mut self, input: &mut Input) -> Result<()> {
        let opening = input.peek()?;
        if self.levels.len() == 1 {
            self.note_failure(input)?;
        }
        let close = match opening {
            Some(b'[') => b']',
            Some(b'{') => b'}',
            _ => return input.take(|scanner| scanner.value(0)).and_then(|_| self.judge(input)),
        };
        if self.levels.len() == MAX_DEPTH {
            return Err(input.error(Fault::TooDeep));
        }
        let holds_records = close == b']' && self.path == self.wanted;
        self.document.has_array |= holds_records;
        let in_later_item = self.levels.iter().any(|level| level.close == b']' && level.items > 2);
        if close == b']' && !self.path.is_empty() && !in_later_item && self.document.arrays.len() < OFFERED {
            self.document.arrays.push(quote(&self.path));
        }
        input.window.start += 1;
        self.levels.push(Level { close, items: 0, path_len: self.path.len(), holds_records });
        Ok(())
    }

    fn note_failure(&mut self, input: &mut Input) -> Result<()> {
        let key = self.path.to_lowercase();
        if self.path == self.wanted || !["error", "errors", "success", "ok", "status"].contains(&key.as_str()) {
            return Ok(());
        }
        let Ok((_, length)) = input.look(|scanner| scanner.value(0))? else { return Ok(()) };
        let mut value = String::new();
        minify(&String::from_utf8_lossy(&input.window.rest()[..length]), &mut value);
        let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value.trim_matches('"')));
        let failed = match key.as_str() {
            "success" | "ok" => is_one_of(&["false"]),
            "status" => is_one_of(&["error", "fail", "failed", "failure"]),
            _ => !is_one_of(&["null", "false", "0", "", "[]", "{}", "none", "ok"]),
        };
        if failed && (self.document.failure.is_none() || key.starts_with("error")) {
            self.document.failure = Some((quote(&format!("{key}: {value}")), value.starts_with('[')));
        }
        Ok(())
    }

    /// At a document's end: it had records, or an empty array and no word of a failure.
    fn judge(&self, input: &Input) -> Result<()> {
        let (name, wanted) = (&input.name, &self.wanted);
        let Document { start, arrays, has_array, has_records, failure } = &self.document;
        match failure {
            _ if !self.levels.is_empty() => return Ok(()),
            Some((failure, is_list)) if *is_list || !has_records => refuse!("{name} reports an error: {failure}"),
            _ if *has_array => return Ok(()),
            _ => {}
        }
        let arrays = arrays.join(", ");
        match (wanted.is_empty(), arrays.is_empty()) {
            (true, true) => {
                refuse!("{name} has no array of records: {start}; if that is one record, set records = \".\"")
            }
            (true, false) => refuse!("{name} is a JSON object; set `records` to the array to load, one of: {arrays}"),
            (false, true) => refuse!("{name} has no array at `records` ({wanted}), or anywhere: {start}"),
            (false, false) => refuse!("{name} has no array at `records` ({wanted}); it has one at: {arrays}"),
        }
    }
}

fn read_key(scanner: &mut Scanner) -> std::result::Result<String, Fault> {
    let key = scanner.key()?;
    serde_json::from_slice(&scanner.bytes[key.clone()]).map_err(|_| Fault::Expected("a key in UTF-8", key.start))
}
