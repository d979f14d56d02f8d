//! Reads one table of the config. It remembers which keys were asked for, so that any other key is
//! an error with a suggestion, and every error knows its place.

use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::mismatch;
use crate::base::text;

pub type ConfigTable = serde_json::Map<String, Value>;

/// The keys of a table in `etld.toml`, such as one step.
pub struct Keys<'a> {
    table: &'a ConfigTable,
    dir: &'a Path,
    place: Vec<String>,
    asked: Vec<&'static str>,
}

/// A mistake in the config. It is shown with its file and line.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct KeyError {
    /// Keys and array positions, from the top of the file.
    pub(super) place: Vec<String>,
    cause: String,
}

impl<'a> Keys<'a> {
    pub(crate) fn new(table: &'a ConfigTable, dir: &'a Path) -> Self {
        Self { table, dir, place: Vec::new(), asked: Vec::new() }
    }

    /// The folder of the config file, which paths are relative to.
    pub fn dir(&self) -> &'a Path {
        self.dir
    }

    /// The value of `key`, if it is there.
    pub fn optional<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>, KeyError> {
        let Some(value) = self.raw(key) else { return Ok(None) };
        mismatch::deserialize(value).map(Some).map_err(|cause| self.error(key, cause))
    }

    /// The value of `key`, which must be there.
    pub fn required<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<T, KeyError> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    /// A length of time such as `"30s"` or `"1h 30m"`.
    pub fn duration(&mut self, key: &'static str) -> Result<Option<Duration>, KeyError> {
        self.raw(key).map(parse_duration).transpose().map_err(|cause| self.error(key, cause))
    }

    /// An error about the value of `key`. A good `cause` ends with how to put it right.
    pub fn error(&self, key: &str, cause: impl std::fmt::Display) -> KeyError {
        self.error_at(key, format!("{key}: {cause}"))
    }

    /// Reads the table under `key`, if there is one, with `read`. As in the step's own table, errors
    /// get their line, and a key that `read` does not ask for is refused.
    pub fn table<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Keys<'a>) -> Result<T, KeyError>,
    ) -> Result<Option<T>, KeyError> {
        match self.raw(key) {
            None => Ok(None),
            Some(Value::Object(table)) => self.nested(table, [key.to_owned()]).read_all(read).map(Some),
            Some(_) => {
                Err(self.error(key, format!("must be a table; write [{}] or {key} = {{ … }}", self.header(key))))
            }
        }
    }

    /// Reads each table of the array under `key` in the same way. There are none if `key` is left out.
    pub fn tables<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&mut Keys<'a>) -> Result<T, KeyError>,
    ) -> Result<Vec<T>, KeyError> {
        self.each_table(key)?.into_iter().map(|keys| keys.read_all(&mut read)).collect()
    }

    /// The tables of the array under `key`, for a caller that goes on after a mistake in one.
    pub(crate) fn each_table(&mut self, key: &'static str) -> Result<Vec<Self>, KeyError> {
        let Some(value) = self.raw(key) else { return Ok(Vec::new()) };
        let tables = value.as_array().and_then(|items| items.iter().map(Value::as_object).collect::<Option<Vec<_>>>());
        let tables =
            tables.ok_or_else(|| self.error(key, format!("needs double brackets; write [[{}]]", self.header(key))))?;
        let nested = tables
            .into_iter()
            .enumerate()
            .map(|(index, table)| self.nested(table, [key.to_owned(), index.to_string()]));
        Ok(nested.collect())
    }

    /// Reads each table under `key`, as in `[key.NAME]`, with its name.
    pub(crate) fn named_tables<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&str, &mut Keys<'a>) -> Result<T, KeyError>,
    ) -> Result<Vec<T>, KeyError> {
        let Some(value) = self.raw(key) else { return Ok(Vec::new()) };
        let unnamed = || self.error(key, format!("each needs a name; write [{}.NAME]", self.header(key)));
        let read_one = |(name, table): (&String, &'a Value)| {
            let keys = self.nested(table.as_object().ok_or_else(unnamed)?, [key.to_owned(), name.clone()]);
            keys.read_all(|keys| read(name, keys))
        };
        value.as_object().ok_or_else(unnamed)?.iter().map(read_one).collect()
    }

    /// Runs `read`, and refuses any key that it did not ask for.
    pub(crate) fn read_all<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T, KeyError>) -> Result<T, KeyError> {
        let result = read(&mut self)?;
        match self.unread().next() {
            None => Ok(result),
            Some(key) => {
                Err(self
                    .error_at(key, format!("unknown key `{key}`; {}", text::suggest(key, self.asked.iter().copied()))))
            }
        }
    }

    /// The keys that nothing has asked for so far, with their values.
    pub(crate) fn rest(&self) -> ConfigTable {
        self.unread().map(|key| (key.to_owned(), self.table[key].clone())).collect()
    }

    /// The error for a `key` that must be there. It points at a misspelling of it, if there is one.
    pub(crate) fn missing(&self, key: &str) -> KeyError {
        self.missing_line(key, &format!("{key} = …"))
    }

    /// The same for an array of tables that may not be empty.
    pub(crate) fn missing_table(&self, key: &str) -> KeyError {
        self.missing_line(key, &format!("[[{}]]", self.header(key)))
    }

    fn missing_line(&self, key: &str, line: &str) -> KeyError {
        match text::closest(key, self.unread()) {
            Some(typed) => self.error_at(typed, format!("unknown key `{typed}`; did you mean `{key}`?")),
            None => self.error_at(key, format!("`{key}` is missing; add a line `{line}`")),
        }
    }

    /// Lets `key` be there without reading it.
    pub(crate) fn skip(&mut self, key: &'static str) {
        self.raw(key);
    }

    /// The value as it was written, for a key that takes several shapes.
    pub(crate) fn raw(&mut self, key: &'static str) -> Option<&'a Value> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        self.table.get(key)
    }

    fn unread(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let unread = self.table.keys().map(String::as_str).filter(|key| !self.asked.contains(key));
        unread.collect::<Vec<_>>().into_iter()
    }

    fn nested(&self, table: &'a ConfigTable, below: impl IntoIterator<Item = String>) -> Self {
        Self { place: self.place.iter().cloned().chain(below).collect(), ..Self::new(table, self.dir) }
    }

    fn header(&self, key: &str) -> String {
        let names = self.place.iter().map(String::as_str).filter(|part| part.parse::<usize>().is_err());
        names.chain([key]).collect::<Vec<_>>().join(".")
    }

    fn error_at(&self, key: &str, cause: String) -> KeyError {
        KeyError { place: self.place.iter().cloned().chain([key.to_owned()]).collect(), cause }
    }
}

/// A string without its quotes, or any other value as it is written.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn parse_duration(value: &Value) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
    let text = as_text(value).trim().to_owned();
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(_) if text.ends_with('M') => Err(format!("\"{text}\" could mean minutes or months; spell the unit out")),
        Ok(length) if length <= LONGEST => Ok(length),
        Ok(_) => Err(format!("\"{text}\" is more than 100 years; use a shorter time")),
        Err(_) if text.parse::<u64>().is_ok() => {
            Err(format!("{text} has no unit; add one, as in \"{text}s\" or \"{text}m\""))
        }
        Err(_) => Err(format!("\"{text}\" is not a length of time; write one like \"30s\", \"5m\" or \"1h 30m\"")),
    }
}
