//! What a JSON reply says around its records: the next page, a total, an error.
//! Arrays are only counted, so a reply of any size is read in bounded memory.

use std::io::{BufReader, Read};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

const MAX_FIELDS: usize = 500;

#[derive(Default)]
pub struct Envelope {
    /// Dotted paths with their values. An array stands as an array of its length alone.
    fields: Vec<(String, Value)>,
}

impl Envelope {
    /// Empty for anything but one JSON object with an array in it.
    pub fn read(reader: impl Read) -> Self {
        let mut envelope = Self::default();
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
        let read = json
            .deserialize_map(Collector { path: String::new(), fields: &mut envelope.fields })
            .and_then(|()| json.end());
        if read.is_ok() && envelope.fields.iter().any(|(_, value)| value.is_array()) {
            envelope
        } else {
            Self::default()
        }
    }

    /// The value at `path` as text, unless it is missing, null, false or empty.
    pub fn text(&self, path: &str) -> Option<String> {
        filled(&self.fields.iter().find(|(known, _)| known == path)?.1)
    }

    /// The path of a field that holds a next page's link or token, and whether it is filled.
    pub fn next(&self) -> Option<(&str, bool)> {
        let endings = [
            "",
            "url",
            "uri",
            "link",
            "href",
            "page",
            "pageurl",
            "pageuri",
            "pagetoken",
            "token",
            "cursor",
            "offset",
            "recordsurl",
        ];
        let is_next = |path: &str, value: &Value| {
            let by_name = plain(path).rsplit_once("next").is_some_and(|(_, ending)| endings.contains(&ending));
            // Airtable's token.
            by_name || (path == "offset" && value.as_str().is_some_and(|token| token.parse::<u64>().is_err()))
        };
        let found = self.fields.iter().filter(|(path, value)| !value.is_boolean() && is_next(path, value));
        found.map(|(path, value)| (path.as_str(), filled(value).is_some())).max_by_key(|(_, filled)| *filled)
    }

    /// Whether there are pages after the `pages` that were read, where the reply says so outright.
    pub fn has_more(&self, pages: u64) -> Option<(&str, bool)> {
        let more = self
            .named(&["more", "hasmore", "hasnext", "hasnextpage"])
            .find_map(|(path, value)| Some((path, value.as_bool()?)));
        let done = || self.named(&["done", "islast"]).find_map(|(path, value)| Some((path, !value.as_bool()?)));
        let count = || {
            self.named(&["totalpages", "lastpage", "pagecount"])
                .find_map(|(path, value)| Some((path, value.as_u64()? > pages)))
        };
        more.or_else(done).or_else(count)
    }

    /// The path of a count of records that is more than this reply holds.
    pub fn larger_total(&self) -> Option<&str> {
        let held = self.fields.iter().filter_map(|(_, value)| value[0].as_u64()).max()?;
        let names = [
            "total",
            "count",
            "totalcount",
            "totalsize",
            "totalresults",
            "totalrecords",
            "totalitems",
            "totalelements",
        ];
        self.named(&names).find(|(_, total)| total.as_u64().is_some_and(|total| total > held)).map(|(path, _)| path)
    }

    /// A filled field that `path`, which the reply lacks, is probably a slip for.
    pub fn instead_of(&self, path: &str) -> Option<&str> {
        let others = self.fields.iter().filter(|(_, value)| value.is_string() && filled(value).is_some());
        let is_missing = self.fields.iter().all(|(known, _)| known != path);
        others
            .map(|(known, _)| known.as_str())
            .find(|known| is_missing && strsim::damerau_levenshtein(known, path) <= 2)
    }

    /// What the reply says went wrong, if it does.
    pub fn error(&self) -> Option<String> {
        let complaint = self.fields.iter().find(|(path, value)| {
            let name = plain(path);
            match (
                name.strip_prefix("meta")
                    .or(name.strip_prefix("status").filter(|rest| !rest.is_empty()))
                    .unwrap_or(&name),
                value,
            ) {
                ("success" | "ok", Value::Bool(flag)) => !flag,
                ("status", Value::String(status)) => {
                    ["error", "fail", "failed"].contains(&status.to_lowercase().as_str())
                }
                ("errors", Value::Array(length)) => length[0] != 0,
                ("error" | "errormessage" | "errormsg" | "errordescription" | "errorcode", _) => {
                    filled(value).is_some_and(|said| said != "0")
                }
                _ => false,
            }
        });
        let said = complaint.map(|(path, value)| {
            if value.is_array() { format!("{path} is not empty") } else { format!("{path} is {value}") }
        })?;
        let message = self
            .named(&["message", "errormessage"])
            .find_map(|(_, value)| filled(value))
            .filter(|message| !said.contains(message));
        Some(message.map_or(said.clone(), |message| format!("{said}: {message}")))
    }

    /// The fields, at any depth, whose own name is one of `names`.
    fn named<'a>(&'a self, names: &[&str]) -> impl Iterator<Item = (&'a str, &'a Value)> {
        let fields = self.fields.iter().map(|(path, value)| (path.as_str(), value));
        fields.filter(|(path, _)| names.contains(&plain(path.rsplit('.').next().unwrap_or_default()).as_str()))
    }
}

/// The same for `next_page`, `nextPage` and `next.page`.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

fn filled(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Null | Value::Bool(false) | Value::Array(_) => None,
        other => Some(other.to_string()),
    }
}

struct Collector<'a> {
    path: String,
    fields: &'a mut Vec<(String, Value)>,
}

impl Collector<'_> {
    fn keep<E>(self, value: impl Into<Value>) -> Result<(), E> {
        if self.fields.len() < MAX_FIELDS {
            self.fields.push((self.path, value.into()));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Collector<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

macro_rules! keep_scalars {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<(), E> {
            self.keep(value)
        }
    )*};
}

impl<'de> Visitor<'de> for Collector<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    keep_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<(), E> {
        self.keep(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut length = 0;
        while items.next_element::<IgnoredAny>()?.is_some() {
            length += 1;
        }
        self.keep(vec![length])
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            let path = if self.path.is_empty() { key } else { format!("{}.{key}", self.path) };
            entries.next_value_seed(Collector { path, fields: self.fields })?;
        }
        Ok(())
    }
}
