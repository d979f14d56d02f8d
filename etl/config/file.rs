//! Finds and parses `etld.toml`, and gives each mistake in it a line.

use std::io::Read;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::keys::{ConfigTable, KeyError, Keys};

const FILE_NAME: &str = "etld.toml";
pub const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

pub struct ConfigFile {
    path: PathBuf,
    dir: PathBuf,
    text: String,
    root: ConfigTable,
}

impl ConfigFile {
    /// The file that `-c` or `ETLD_CONFIG` stands for.
    pub fn locate(given: Option<&Path>) -> PathBuf {
        match given {
            Some(folder) if folder.is_dir() => folder.join(FILE_NAME),
            Some(file) => file.to_owned(),
            None => FILE_NAME.into(),
        }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = read_text(path).map_err(|error| {
            let hint = if path.exists() { "" } else { "; name the config with -c PATH" };
            ConfigError(format!("cannot read {}: {error}{hint}", path.display()))
        })?;
        let mut file = Self { path: path.to_owned(), dir: folder_of(path), text, root: ConfigTable::new() };
        let parsed = file.text.parse::<toml::Table>().map_err(|error| {
            let advice = match error.message() {
                cause if cause.contains("escape") => "put text with backslashes in 'single quotes'",
                cause if cause.contains("duplicate") => "keep one, or start a new [[pipeline.step]] above it",
                _ => "write key = \"value\", with straight quotes around text",
            };
            file.error_at(error.span().map(|span| span.start), &format!("{}; {advice}", error.message().trim()))
        })?;
        file.root = to_table(parsed);
        Ok(file)
    }

    /// Reads the top-level table with `read`.
    pub fn interpret<T>(&self, read: impl FnOnce(&mut Keys) -> Result<T, KeyError>) -> Result<T, ConfigError> {
        let keys = Keys::new(&self.root, &self.dir);
        keys.read_all(read).map_err(|error| self.placer()(&error))
    }

    /// Gives mistakes their file and line. The file is parsed once for all of them.
    pub fn placer(&self) -> impl Fn(&KeyError) -> ConfigError {
        let root = std::cell::LazyCell::new(|| Some(DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner())));
        move |error| self.error_at(root.as_ref().and_then(|root| offset_of(root, &error.place)), &error.to_string())
    }

    fn error_at(&self, offset: Option<usize>, cause: &str) -> ConfigError {
        let line = self.text.bytes().take(offset.unwrap_or(0)).filter(|byte| *byte == b'\n').count() + 1;
        ConfigError(format!("{}:{line}: {cause}", self.path.display()))
    }
}

pub(super) fn folder_of(path: &Path) -> PathBuf {
    std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned())).unwrap_or_default()
}

/// As much of a config as can be parsed, passing over the lines that are not TOML.
pub(super) fn read_despite_errors(path: &Path) -> Option<ConfigTable> {
    let bytes = read_bytes(path).ok()?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let (root, _errors) = DeTable::parse_recoverable(&text);
    serde::Deserialize::deserialize(toml::de::Deserializer::from(root)).ok().map(to_table)
}

/// Where the deepest part of `place` that exists is written.
fn offset_of(root: &DeValue, place: &[String]) -> Option<usize> {
    let (mut value, mut offset) = (root, None);
    for part in place {
        let by_position = part.parse::<usize>().ok().and_then(|index| value.get(index));
        let Some(next) = by_position.or_else(|| value.get(part.as_str())) else { break };
        (value, offset) = (next.get_ref(), Some(next.span().start));
    }
    offset
}

/// A file that the user wrote, in UTF-8 or in the encoding that its byte-order mark names.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    match encoding_rs::UTF_8.decode(&read_bytes(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(std::io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other("it is larger than the limit of 16 MiB"));
    }
    Ok(bytes)
}

/// A value from the command line: TOML, or else a string that needs no quotes.
pub fn parse_value(text: &str) -> serde_json::Value {
    text.parse().map_or_else(|_| text.into(), to_json)
}

/// JSON is the form in which a run stores its definition and a worker receives it.
fn to_table(table: toml::Table) -> ConfigTable {
    table.into_iter().map(|(key, value)| (key, to_json(value))).collect()
}

fn to_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => number.to_string().into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => to_table(table).into(),
    }
}
