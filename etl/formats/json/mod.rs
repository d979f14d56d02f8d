//! JSON and NDJSON, as records: one at a time, whatever the document's size.

pub mod envelope;
mod error_reply;
mod input;
mod keys;
mod scan;
mod walk;

use std::ops::Range;

use self::envelope::Envelope;
use self::error_reply::{has_only_error_keys, reported_failure};
use self::input::JsonInput;
use self::keys::{JsonKeys, ROOT};
use self::scan::{Entry, Fault, Kind, Scanned, Scanner};
use self::walk::Walk;
use super::error::{Result, quote, refuse};
use super::text::{NOT_TEXT, Text};
use super::{ReadingRemark, Records, string_cell};
use crate::data::cell::Cell;
use crate::data::names::tidy;
use crate::data::types::number_cell;

/// The `records` setting for a document that is itself the record, or the array of them.
const WHOLE: &str = ".";

pub struct Json {
    pub records: Option<String>,
    /// The column names of records that are arrays.
    pub names: Option<Vec<String>>,
    /// As in `AnyFormat`.
    pub whole_keys: Vec<String>,
    /// Said to be NDJSON.
    pub by_line: bool,
    /// A server's report of a failure fails the load.
    pub check_errors: bool,
}

impl Json {
    pub fn decode(self, name: &str, text: Text) -> Result<Box<dyn Records>> {
        let mut input = JsonInput::new(name, text.into_reader());
        let path = self.records.as_deref().map(|path| if path == WHOLE { "" } else { path });
        let by_line = match (path, input.peek()?) {
            (Some(""), first) => first == Some(b'{'),
            (Some(_), _) => false,
            (None, Some(b'[')) => self.by_line && self.names.is_some(),
            (None, Some(b'{')) if self.by_line => true,
            (None, Some(b'{')) => input.look(|scanner| scanner.value(0).and_then(|_| scanner.peek()))?.is_ok(),
            (None, Some(_)) => refuse!("{name} is not JSON records: it starts with {}", input.excerpt(0)),
            (None, None) => false,
        };
        Ok(Box::new(JsonRecords {
            input,
            walk: (!by_line).then(|| Walk::to(path, self.check_errors)),
            vouched_for: path.is_some(),
            check_errors: self.check_errors,
            is_lone_error: false,
            kept_path: None,
            lone_envelope: None,
            names: self.names,
            keys: JsonKeys::new(self.whole_keys),
            count: 0,
            record: Record::default(),
        }))
    }
}

struct JsonRecords {
    input: JsonInput,
    /// `None` where the records simply follow one another.
    walk: Option<Walk>,
    /// The user has said where the records are.
    vouched_for: bool,
    check_errors: bool,
    /// The only record turned out to be an error message.
    is_lone_error: bool,
    /// What `keep_in_envelope` asked for, where there is no walk to tell.
    kept_path: Option<String>,
    /// The envelope of a document that is itself the one record.
    lone_envelope: Option<Envelope>,
    names: Option<Vec<String>>,
    keys: JsonKeys,
    count: u64,
    record: Record,
}

#[derive(Default)]
struct Record {
    raw: String,
    /// Where it starts in the input's window.
    offset: usize,
    entries: Vec<Entry>,
    /// By column. The range is in `rewritten` for an escaped string or an array, else in `raw`.
    /// Any value that stays JSON counts as an array.
    values: Vec<Option<(Kind, Range<usize>)>>,
    rewritten: String,
    /// The keys of the objects that enclose the entry being placed.
    parents: Vec<usize>,
    flaw: Option<String>,
}

impl JsonRecords {
    /// Takes the next record's text. `None` if it is a line that is not JSON.
    fn scan(&mut self) -> Result<Option<Kind>> {
        let Self { input, record, .. } = self;
        let (kind, length) = match input.look(|scanner| scanner.record(&mut record.entries))? {
            Ok((kind, length)) => (Some(kind), length),
            Err(fault @ Fault::Expected(..)) if self.walk.is_none() => {
                record.flaw = Some(fault.to_string());
                let line_end = |scanner: &mut Scanner| memchr::memchr(b'\n', scanner.bytes).ok_or(Fault::Short);
                let Ok((length, _)) = input.look(line_end)? else { return Err(input.error(fault)) };
                (None, length)
            }
            Err(fault) => return Err(input.error(fault)),
        };
        record.offset = input.window.start;
        let Ok(text) = str::from_utf8(&input.window.rest()[..length]) else {
            refuse!("{} line {}: {NOT_TEXT}", input.name, input.line_at(record.offset));
        };
        record.raw.clear();
        record.raw.push_str(text);
        input.window.start += length;
        Ok(kind)
    }

    /// At the end of an input with one record, which may be an error message or its own envelope.
    fn finish_lone_record(&mut self) -> Result<()> {
        if self.vouched_for {
            if let (Some(kept), None) = (&self.kept_path, &self.record.flaw) {
                let envelope =
                    self.lone_envelope.insert(Walk::envelope_of_record(&self.input.name, &self.record.raw, kept)?);
                let filled =
                    envelope.fields.iter().filter(|field| !field.text.is_empty()).map(|field| field.path.as_str());
                let has_records = false;
                if let Some(failure) =
                    reported_failure(envelope, has_records).filter(|_| self.check_errors && has_only_error_keys(filled))
                {
                    self.is_lone_error = true;
                    refuse!(
                        "{} reports an error: {failure}; if that is data, set check_errors = false",
                        self.input.name
                    );
                }
            }
        } else if self.check_errors && has_only_error_keys(self.keys.columns.iter().map(String::as_str)) {
            self.is_lone_error = true;
            let (name, raw) = (&self.input.name, quote(self.raw()));
            refuse!("{name} holds what looks like an error: {raw}; if it is data, set records = \"{WHOLE}\"");
        }
        Ok(())
    }
}

impl Record {
    /// Puts each entry in its column. `names` stand for the keys of a record that is an array.
    fn place(&mut self, keys: &mut JsonKeys, names: &[String]) -> Scanned<()> {
        let (mut previous, mut names) = (ROOT, names.iter());
        self.parents.clear();
        for entry in &self.entries {
            if entry.depth > self.parents.len() {
                // It lies in an object that is kept whole.
                continue;
            }
            self.parents.truncate(entry.depth);
            let parent = self.parents.last().copied().unwrap_or(ROOT);
            let written = match &self.raw[entry.key.clone()] {
                "" => names.next().map_or("", String::as_str),
                written => written,
            };
            previous = keys.find(parent, previous, written)?;
            let is_whole = keys.is_whole(previous) && entry.kind != Kind::Null;
            if entry.kind == Kind::Object && !is_whole {
                self.parents.push(previous);
                continue;
            }
            let column = keys.column(previous)?;
            let (mut range, start) = (entry.value.clone(), self.rewritten.len());
            let kind = if is_whole { Kind::Array } else { entry.kind };
            if matches!(kind, Kind::Array | Kind::Escaped) {
                if kind == Kind::Array {
                    scan::minify(&self.raw[range], &mut self.rewritten);
                } else if let Err(why) = unescape(&self.raw[range], &mut self.rewritten) {
                    self.flaw = Some(format!("{} {why}", keys.columns[column]));
                }
                range = start..self.rewritten.len();
            }
            if self.values.len() <= column {
                self.values.resize(column + 1, None);
            }
            if self.values[column].replace((kind, range)).is_some() {
                self.flaw = Some(format!("the record has the key {} twice", quote(&keys.columns[column])));
            }
        }
        Ok(())
    }
}

/// Whether an array holds the columns' names, as the first of a list of arrays often does.
fn is_header(array: &str, names: &[String]) -> bool {
    let written = serde_json::from_str::<Vec<String>>(array).unwrap_or_default();
    written.iter().map(|name| tidy(name)).eq(names.iter().map(|name| tidy(name)))
}

/// Appends a string without its quotes and escapes.
fn unescape(json: &str, out: &mut String) -> std::result::Result<(), &'static str> {
    let text: String = serde_json::from_str(json).map_err(|_| "has a \\u escape that is no character")?;
    out.push_str(&text);
    if text.contains('\0') { Err("has \\u0000, which a text column cannot hold") } else { Ok(()) }
}

impl Records for JsonRecords {
    fn is_nested(&self) -> bool {
        true
    }

    fn advance(&mut self) -> Result<bool> {
        let more = match &mut self.walk {
            Some(walk) => walk.next(&mut self.input)?,
            None => self.input.peek()?.is_some(),
        };
        if !more {
            if let (Some(flaw), []) = (self.flaw(), self.columns()) {
                refuse!("{} has no records; at its end, {flaw}", self.input.name);
            }
            if self.count == 1 {
                self.finish_lone_record()?;
            }
            return Ok(false);
        }
        self.count += 1;
        self.record.flaw = None;
        self.record.values.fill(None);
        self.record.rewritten.clear();
        let names: Vec<_> = match (self.scan()?, &self.names) {
            (None, _) => return Ok(true),
            (Some(Kind::Object), _) => Vec::new(),
            (Some(Kind::Array), Some(names)) if self.count == 1 && is_header(&self.record.raw, names) => {
                return self.advance();
            }
            (Some(Kind::Array), Some(names))
                if names.len() == self.record.entries.iter().filter(|entry| entry.depth == 0).count() =>
            {
                names.iter().map(|name| serde_json::Value::from(name.as_str()).to_string()).collect()
            }
            (Some(kind), _) => {
                let hint =
                    if kind == Kind::Array { "; to load an array, list each of its items in `names`" } else { "" };
                self.record.flaw = Some(format!("{} is not a JSON object{hint}", quote(self.raw())));
                return Ok(true);
            }
        };
        match self.record.place(&mut self.keys, &names) {
            Ok(()) => Ok(true),
            Err(fault) => refuse!("{} {}: {fault}", self.input.name, self.place()),
        }
    }

    fn columns(&self) -> &[String] {
        &self.keys.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        let Record { raw, rewritten, values, .. } = &self.record;
        let Some(Some((kind, range))) = values.get(column).cloned() else { return Cell::Null };
        match kind {
            Kind::Null | Kind::Object => Cell::Null,
            Kind::True | Kind::False => Cell::Boolean(kind == Kind::True),
            Kind::Whole => raw[range.clone()].parse().map_or_else(|_| Cell::Decimal(&raw[range]), Cell::Integer),
            Kind::Fraction => number_cell(&raw[range]),
            Kind::Word => Cell::Untyped(&raw[range]),
            Kind::String => string_cell(&raw[range.start + 1..range.end - 1]),
            Kind::Escaped => string_cell(&rewritten[range]),
            Kind::Array => Cell::Text(&rewritten[range]),
        }
    }

    fn cell_as_written(&self, column: usize) -> Cell<'_> {
        match self.record.values.get(column) {
            Some(Some((Kind::Whole | Kind::Fraction, range))) => Cell::Text(&self.record.raw[range.clone()]),
            _ => self.cell(column),
        }
    }

    fn has(&self, column: usize) -> bool {
        self.record.values.get(column).is_some_and(Option::is_some)
    }

    fn place(&self) -> String {
        let line = self.input.line_at(self.record.offset);
        if self.walk.is_some() { format!("line {line}, record {}", self.count) } else { format!("line {line}") }
    }

    fn raw(&self) -> &str {
        &self.record.raw
    }

    fn flaw(&self) -> Option<String> {
        self.record.flaw.clone()
    }

    fn keep_in_envelope(&mut self, path: &str) {
        match &mut self.walk {
            Some(walk) => walk.envelope.wanted = path.to_owned(),
            None => self.kept_path = Some(path.to_owned()),
        }
    }

    fn envelope(&self) -> Option<&Envelope> {
        self.walk.as_ref().map(|walk| &walk.envelope).or(self.lone_envelope.as_ref())
    }

    fn remarks(&self) -> Vec<ReadingRemark> {
        let path = self.walk.as_ref().and_then(Walk::found_path);
        let note =
            |path| ReadingRemark::note("records", format!("{}: read the records in {}", self.input.name, quote(path)));
        path.map(note).into_iter().collect()
    }

    fn is_error_reply(&self) -> bool {
        self.is_lone_error || self.walk.as_ref().is_some_and(|walk| walk.met_error_reply)
    }
}
