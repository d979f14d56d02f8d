//! Reads one table of the config. It remembers which keys were asked for, so that any other key is
//! an error with a suggestion, and every error knows its place.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::template::Template;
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
        T::deserialize(value).map(Some).map_err(|error| self.error(key, explain(&error.to_string(), value)))
    }

    /// The value of `key`, which must be there.
    pub fn required<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<T, KeyError> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    /// A length of time such as `"30s"` or `"1h 30m"`.
    pub fn duration(&mut self, key: &'static str) -> Result<Option<Duration>, KeyError> {
        const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
        let Some(value) = self.raw(key) else { return Ok(None) };
        let text = as_text(value).trim().to_owned();
        let cause = match humantime::parse_duration(&text.to_lowercase()) {
            Ok(_) if text.ends_with('M') => format!("\"{text}\" could mean minutes or months; spell the unit out"),
            Ok(length) if length <= LONGEST => return Ok(Some(length)),
            Ok(_) => format!("\"{text}\" is more than 100 years; use a shorter time"),
            Err(_) if text.parse::<u64>().is_ok() => {
                format!("{text} has no unit; add one, as in \"{text}s\" or \"{text}m\"")
            }
            Err(_) => format!("\"{text}\" is not a length of time; write one like \"30s\", \"5m\" or \"1h 30m\""),
        };
        Err(self.error(key, cause))
    }

    /// An error about the value of `key`. A good `cause` ends with how to put it right.
    pub fn error(&self, key: &str, cause: impl std::fmt::Display) -> KeyError {
        self.error_at(key, format!("{key}: {cause}"))
    }

    /// One value or an array of them.
    pub(crate) fn list<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<Vec<T>>, KeyError> {
        match self.table.get(key) {
            Some(Value::Array(_)) => self.optional(key),
            _ => Ok(self.optional(key)?.map(|one| vec![one])),
        }
    }

    /// A string outside a step, where only `{{ env.NAME }}` has a value.
    pub(crate) fn setting(&mut self, key: &'static str) -> Result<Option<String>, KeyError> {
        Ok(self.fixed_template(key)?.map(|template| template.render_url(&|_| String::new())))
    }

    pub(crate) fn url(&mut self, key: &'static str) -> Result<Option<url::Url>, KeyError> {
        let Some(text) = self.setting(key)? else { return Ok(None) };
        let url = url::Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Some).ok_or_else(|| self.error(key, "is not a URL; write one that starts with https://"))
    }

    /// Like `setting`, for a string that is never a URL.
    pub(crate) fn text(&mut self, key: &'static str) -> Result<Option<String>, KeyError> {
        Ok(self.fixed_template(key)?.map(|template| template.render(&|_| String::new())))
    }

    /// An array of words or numbers, or a string that lists them with commas, as a variable does.
    pub(crate) fn words(&mut self, key: &'static str) -> Result<Option<Vec<String>>, KeyError> {
        let mut words: Vec<String> = match self.raw(key) {
            None => return Ok(None),
            Some(Value::Array(items)) => items.iter().map(as_text).collect(),
            Some(_) => {
                self.text(key)?.unwrap_or_default().split([',', ';', '\n']).map(|word| word.trim().to_owned()).collect()
            }
        };
        let mut seen = std::collections::HashSet::new();
        words.retain(|word| !word.is_empty() && seen.insert(word.clone()));
        if words.is_empty() { Err(self.error(key, "is empty; list at least one")) } else { Ok(Some(words)) }
    }

    /// A cap such as `"5/s"` or `"100/10m"`, as the time from one event to the next.
    pub(crate) fn rate(&mut self, key: &'static str) -> Result<Option<Duration>, KeyError> {
        let Some(text) = self.raw(key).map(as_text) else { return Ok(None) };
        let gap = text.split_once('/').and_then(|(count, period)| {
            let period = period.trim().to_lowercase();
            let period =
                humantime::parse_duration(&period).or_else(|_| humantime::parse_duration(&format!("1{period}")));
            period.ok().filter(|period| period.as_secs() <= 86_400)?.checked_div(count.trim().parse().ok()?)
        });
        gap.map(Some)
            .ok_or_else(|| self.error(key, format!("{text} is not a rate; write one like \"5/s\" or \"60/m\"")))
    }

    fn fixed_template(&mut self, key: &'static str) -> Result<Option<Template>, KeyError> {
        let Some(source) = self.optional::<String>(key)? else { return Ok(None) };
        Template::parse(&source, &[]).map(Some).map_err(|cause| self.error(key, cause))
    }

    pub(crate) fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, KeyError> {
        Ok(self.setting(key)?.map(|path| self.dir.join(path)))
    }

    /// Reads the table under `key`, if there is one, with `read`.
    pub(crate) fn table<T>(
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

    /// Reads each table of the array under `key` with `read`.
    pub(crate) fn tables<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&mut Keys<'a>) -> Result<T, KeyError>,
    ) -> Result<Vec<T>, KeyError> {
        let Some(value) = self.raw(key) else { return Ok(Vec::new()) };
        let tables = value.as_array().and_then(|items| items.iter().map(Value::as_object).collect::<Option<Vec<_>>>());
        let tables =
            tables.ok_or_else(|| self.error(key, format!("needs double brackets; write [[{}]]", self.header(key))))?;
        let nested = tables
            .into_iter()
            .enumerate()
            .map(|(index, table)| self.nested(table, [key.to_owned(), index.to_string()]));
        nested.map(|keys| keys.read_all(&mut read)).collect()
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

/// Rewords serde's complaint for someone who is writing TOML.
fn explain(complaint: &str, value: &Value) -> String {
    if complaint.starts_with("unknown variant") || complaint.starts_with("unknown field") {
        let mut quoted = complaint.split('`').skip(1).step_by(2);
        let typed = quoted.next().unwrap_or_default();
        return format!("`{typed}` is not known; {}", text::suggest(typed, quoted));
    }
    let Some((_, expected)) = complaint.rsplit_once(", expected ").filter(|_| complaint.starts_with("invalid ")) else {
        return complaint.to_owned();
    };
    let expected = match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number from 0 up, without quotes",
        "i32" | "i64" | "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        "a string" | "string or map" => "text in quotes",
        "a sequence" => "an array, as in [\"a\", \"b\"]",
        "a map" => "a table, as in { name = \"value\" }",
        other => other,
    };
    format!("{} does not fit; write {expected}", crate::base::redact::excerpt(&value.to_string(), 80))
}
