//! A `load` step's identity, from its keys as they are written.

use serde_json::Value;

use crate::base::redact::identity::without_secrets;
use crate::base::template;
use crate::config::{ConfigTable, KeyError, Keys, as_text};
use crate::load::Identity;

const SOURCE_KEYS: [&str; 3] = ["from", "query", "body"];
const PART_KEYS: [&str; 3] = ["member", "sheet", "records"];
const PLACING_KEYS: [&str; 8] = ["paginate", "key", "mode", "columns", "rename", "select", "partial", "each_column"];

/// Call it once the keys have been read, which registers the secrets in them.
pub fn read(written: &ConfigTable) -> Identity {
    let text_of = |key: &str| written.get(key).map(as_text).unwrap_or_default();
    // Laying a query out anew does not change it.
    let source = SOURCE_KEYS.map(|key| without_secrets(&text_of(key)).split_whitespace().collect::<Vec<_>>().join(" "));
    let parts = PART_KEYS.iter().filter(|key| written.contains_key(**key)).map(|key| format!("{key}={}", text_of(key)));
    let settings = PLACING_KEYS
        .iter()
        .chain(&Identity::DECODING_KEYS)
        .filter_map(|&key| Some((key.to_owned(), in_one_form(key, written.get(key)?))));
    let cursor = written.get("cursor").into_iter().flat_map(|cursor| {
        [("cursor".to_owned(), cursor["column"].clone()), ("cursor.start".to_owned(), cursor["start"].clone())]
    });
    Identity {
        source: blake3::hash(source.join("\n").as_bytes()).to_hex()[..16].to_owned(),
        part: parts.collect::<Vec<_>>().join(" "),
        settings: settings.chain(cursor).collect(),
    }
}

/// A lone word may stand for a list of one, and a choice may be in any letter case.
fn in_one_form(key: &str, value: &Value) -> Value {
    match (key, value) {
        ("key" | "select" | "names" | "nulls" | "date_format", Value::String(_)) => vec![value.clone()].into(),
        ("mode" | "format" | "encoding" | "date_order", Value::String(choice)) => choice.to_lowercase().into(),
        _ => value.clone(),
    }
}

/// Refuses a placeholder in a key that would keep its braces.
pub fn check_no_placeholders(keys: &Keys, written: &ConfigTable) -> Result<(), KeyError> {
    let plain_keys = PART_KEYS
        .iter()
        .chain(&PLACING_KEYS)
        .chain(&Identity::DECODING_KEYS)
        .chain(&["cursor"])
        .filter(|key| **key != "timezone");
    for (key, value) in plain_keys.filter_map(|&key| Some((key, written.get(key)?))) {
        if let Some(name) = template::first_known_placeholder(&value.to_string(), &["item", "cursor"]) {
            return Err(keys.error(key, format!("{{{{ {name} }}}} is not filled in here; write the value itself")));
        }
    }
    Ok(())
}
