//! Walks a document of any size to the array of records, and checks and collects what lies round it.

use super::envelope::{Envelope, FieldKind, is_one_of, plain};
use super::error_reply::{has_only_error_keys, reported_failure, reports_success};
use super::input::JsonInput;
use super::scan::{Fault, Scanner};
use crate::formats::MAX_DEPTH;
use crate::formats::error::{Result, quote, refuse};

/// How many arrays a message offers.
const OFFERED: usize = 8;
/// Arrays that are about a reply, and arrays that are nearly always its records.
const NOT_RECORDS: &str = "errors warnings messages links";
const USUAL_NAMES: &str = "data results result items records rows value values features";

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
    /// The user has not said where the records are, so the only array of objects is taken.
    is_searching: bool,
    levels: Vec<Level>,
    path: String,
    document: Document,
    check_errors: bool,
    pub envelope: Envelope,
    /// The walk failed because the document reports a failure.
    pub met_error_reply: bool,
}

/// What was met in the current document.
#[derive(Default)]
struct Document {
    start: String,
    arrays: Vec<String>,
    has_array: bool,
    has_records: bool,
    /// The arrays that could be the records: those of objects, and the empty ones.
    arrays_of_objects: usize,
    empty_arrays: usize,
}

impl Walk {
    pub fn to(path: Option<&str>, check_errors: bool) -> Self {
        let (wanted, is_searching) = (path.unwrap_or_default(), path.is_none());
        Self {
            wanted: wanted.to_owned(),
            is_searching,
            check_errors,
            envelope: Envelope::round(wanted),
            ..Self::default()
        }
    }

    /// Where it found the records by itself.
    pub fn found_path(&self) -> Option<&str> {
        (self.is_searching && !self.wanted.is_empty()).then_some(&self.wanted)
    }

    /// Considers the array at `path`, whose first item starts with `first`.
    fn search(&mut self, first: Option<u8>) {
        let name = plain(self.path.rsplit('.').next().unwrap_or_default());
        if self.path.is_empty() || self.levels.iter().any(|level| level.close == b']') || is_one_of(&name, NOT_RECORDS)
        {
            return;
        }
        let document = &mut self.document;
        let is_better = match first {
            Some(b'{') => {
                document.arrays_of_objects += 1;
                document.arrays_of_objects == 1
            }
            Some(b']') => {
                document.empty_arrays += 1;
                self.wanted.is_empty()
            }
            _ => false,
        };
        if is_better && self.envelope.documents == 1 {
            self.wanted.clone_from(&self.path);
            self.envelope.move_records_to(&self.wanted);
        }
    }

    /// Whether the array that was taken has a rival. An empty one may have records on another day.
    fn is_in_doubt(&self) -> bool {
        let Document { arrays_of_objects, empty_arrays, .. } = self.document;
        let is_usual = is_one_of(&plain(self.wanted.rsplit('.').next().unwrap_or_default()), USUAL_NAMES);
        arrays_of_objects > 1 || (!is_usual && arrays_of_objects + empty_arrays > 1)
    }

    /// The envelope of an object that is itself the record. The value at `kept` is sure to be in it.
    pub fn envelope_of_record(name: &str, record: &str, kept: &str) -> Result<Envelope> {
        let mut walk = Self::default();
        walk.envelope.is_record = true;
        walk.envelope.wanted = kept.to_owned();
        walk.next(&mut JsonInput::new(name, Box::new(std::io::Cursor::new(record.to_owned()))))?;
        Ok(walk.envelope)
    }

    /// Moves to the start of the next record, or returns false at the end of the input.
    pub fn next(&mut self, input: &mut JsonInput) -> Result<bool> {
        loop {
            let more = input.peek()?.is_some();
            let Some(level) = self.levels.last_mut() else {
                if !more {
                    return Ok(false);
                }
                self.document = Document { start: input.excerpt(0), ..Document::default() };
                self.envelope.start_document();
                self.path.clear();
                self.enter(input)?;
                continue;
            };
            if !input.take(|scanner| scanner.has_next(level.close, level.items == 0))? {
                // Others leave the array out of an object that then has nothing in it.
                let parent = self.wanted.rsplit_once('.').map(|(parent, _)| parent);
                self.document.has_array |= level.items == 0 && level.close == b'}' && parent == Some(&self.path);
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
    fn enter(&mut self, input: &mut JsonInput) -> Result<()> {
        let opening = input.peek()?;
        let close = match opening {
            Some(b'[') => b']',
            Some(b'{') => b'}',
            _ => {
                input.window.start += self.collect(input)?;
                return self.judge(input);
            }
        };
        // The token for the next page may be a whole object or array.
        if !self.path.is_empty() && self.path == self.envelope.wanted && self.path != self.wanted {
            self.collect(input)?;
        }
        if self.levels.len() == MAX_DEPTH {
            return Err(input.error(Fault::TooDeep));
        }
        input.window.start += 1;
        if self.is_searching && close == b']' {
            self.search(input.peek()?);
        }
        let holds_records = close == b']' && self.path == self.wanted;
        self.document.has_array |= holds_records;
        let in_later_item = self.levels.iter().any(|level| level.close == b']' && level.items > 2);
        if close == b']' && !self.path.is_empty() && !in_later_item && self.document.arrays.len() < OFFERED {
            self.document.arrays.push(quote(&self.path));
        }
        self.levels.push(Level { close, items: 0, path_len: self.path.len(), holds_records });
        Ok(())
    }

    /// Offers the value at `path` to the envelope, and returns its length. None of it is used up.
    fn collect(&mut self, input: &mut JsonInput) -> Result<usize> {
        let (kind, length) = input.look(|scanner| scanner.value(0))?.map_err(|fault| input.error(fault))?;
        self.envelope.offer(&self.path, self.levels.len(), kind, &input.window.rest()[..length]);
        Ok(length)
    }

    /// What the document that has just ended says went wrong, with the way out if it may be data after all.
    fn failure(&self) -> Option<String> {
        let Document { start, arrays, has_records, .. } = &self.document;
        let paths = self.envelope.fields.iter().map(|field| field.path.as_str());
        let failure = reported_failure(&self.envelope, *has_records)
            .or_else(|| (arrays.is_empty() && has_only_error_keys(paths)).then(|| start.clone()))?;
        let way_out = if *has_records {
            "; if the records are good all the same, set check_errors = false"
        } else if self.wanted.is_empty() && arrays.is_empty() {
            "; if that is one record, set records = \".\""
        } else {
            ""
        };
        Some(failure + way_out)
    }

    /// At a document's end: it has the array of records, and no word of a failure.
    fn judge(&mut self, input: &JsonInput) -> Result<()> {
        if !self.levels.is_empty() || self.envelope.is_record {
            return Ok(());
        }
        let (name, wanted) = (&input.name, &self.wanted);
        if self.check_errors
            && let Some(failure) = self.failure()
        {
            self.met_error_reply = true;
            refuse!("{name} reports an error: {failure}");
        }
        let Document { start, arrays, has_array, .. } = &self.document;
        let is_null = self.envelope.field(wanted).is_some_and(|field| field.kind == FieldKind::Null);
        if self.is_in_doubt() {
            refuse!("{name} is a JSON object; set `records` to the array to load, one of: {}", arrays.join(", "));
        } else if *has_array || (is_null && reports_success(&self.envelope)) {
            return Ok(());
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
