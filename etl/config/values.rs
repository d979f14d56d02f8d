//! The types that built-in keys are declared with: how each is read, and its JSON Schema.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::declaration::{KeyShape, KeyValue};
use super::keys::{ConfigTable, KeyError, Keys, as_text, parse_duration};
use super::mismatch;
use crate::base::template::Template;
use crate::base::text;
use crate::base::zone::Zone;

/// Lets keys be declared with `$type`, given its JSON Schema and how a value is read.
/// The reader's error is the cause, to which the key's name and line are added.
macro_rules! key_type {
    ($type:ty, $schema:tt, $read:expr) => {
        impl $crate::config::declaration::KeyShape for $type {
            fn schema() -> serde_json::Value {
                serde_json::json!($schema)
            }
        }

        impl $crate::config::declaration::KeyValue for $type {
            fn read(
                keys: &$crate::config::Keys,
                key: &str,
                value: &serde_json::Value,
            ) -> Result<Self, $crate::config::KeyError> {
                let read: fn(&serde_json::Value) -> Result<Self, String> = $read;
                read(value).map_err(|cause| keys.error(key, cause))
            }
        }
    };
}
pub(crate) use key_type;

/// Lets keys be declared with an enum. Its choices are serde's names of its variants, or
/// else the pairs of a name and a value in `$names`, which match in any letter case.
macro_rules! choice_type {
    ($type:ty) => {
        $crate::config::key_type!($type, {"enum": $crate::config::variant_names::<$type>()}, $crate::config::deserialize);
    };
    ($type:ty, $names:expr) => {
        $crate::config::key_type!($type, {"enum": ($names.map(|(name, _)| name))}, |value| {
            $crate::config::values::choose(value, &$names)
        });
    };
}
pub(crate) use choice_type;

pub fn choose<T: Clone>(value: &Value, choices: &[(&str, T)]) -> Result<T, String> {
    let typed: String = mismatch::deserialize(value)?;
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&typed)) {
        Some((_, choice)) => Ok(choice.clone()),
        None => Err(mismatch::not_a_choice(&typed, choices.iter().map(|(name, _)| *name))),
    }
}

key_type!(bool, {"type": "boolean"}, mismatch::deserialize);
key_type!(u32, {"type": "integer", "minimum": 0}, mismatch::deserialize);
key_type!(u64, {"type": "integer", "minimum": 0}, mismatch::deserialize);
key_type!(usize, {"type": "integer", "minimum": 0}, mismatch::deserialize);
key_type!(i64, {"type": "integer"}, mismatch::deserialize);
key_type!(String, {"type": "string"}, mismatch::deserialize);
key_type!(PathBuf, {"type": "string"}, mismatch::deserialize);
key_type!(Template, {"type": "string"}, mismatch::deserialize);
key_type!(ConfigTable, {"type": "object"}, mismatch::deserialize);
key_type!(Value, {}, mismatch::deserialize);
key_type!(Duration, {"type": "string", "pattern": "[0-9] *[A-Za-zµ]", "examples": ["30s", "5m", "1h 30m"]}, parse_duration);
key_type!(Zone, {"type": "string"}, |value| Zone::parse(&expand_text(value)?));
key_type!(Url, {"type": "string"}, |value| match Url::parse(&expand_url(value)?) {
    Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
    _ => Err("is not a URL; write one that starts with https://".to_owned()),
});

/// Text in which `{{ env.NAME }}` has been filled in. A run's values are not known yet.
pub struct EnvText(pub String);
key_type!(EnvText, {"type": "string"}, |value| expand_text(value).map(Self));

/// The same for a path or a URL. In a URL, what is filled in is percent-encoded.
pub struct EnvAddress(pub String);
key_type!(EnvAddress, {"type": "string"}, |value| expand_url(value).map(Self));

fn env_template(value: &Value) -> Result<Template, String> {
    Template::parse(&mismatch::deserialize::<String>(value)?, &[])
}

pub(super) fn expand_text(value: &Value) -> Result<String, String> {
    Ok(env_template(value)?.render(&|_| String::new()))
}

fn expand_url(value: &Value) -> Result<String, String> {
    Ok(env_template(value)?.render_url(&|_| String::new()))
}

/// An array of words or numbers, or a string that lists them with commas, as a variable does.
/// It has each word once, and at least one.
pub struct Words(pub Vec<String>);
key_type!(Words, {"type": ["string", "array"]}, |value| {
    let mut words: Vec<String> = match value {
        Value::Array(items) => items.iter().map(|item| expand_text(&as_text(item).into())).collect::<Result<_, _>>()?,
        _ => expand_text(value)?.split([',', ';', '\n']).map(|word| word.trim().to_owned()).collect(),
    };
    let mut seen = HashSet::new();
    words.retain(|word| !word.is_empty() && seen.insert(word.clone()));
    if words.is_empty() { Err("is empty; list at least one".to_owned()) } else { Ok(Self(words)) }
});

/// A cap such as `"5/s"` or `"100/10m"`.
pub struct Rate {
    /// The time from one request to the next.
    pub gap: Duration,
}
key_type!(Rate, {"type": "string"}, |value| {
    let text = as_text(value);
    let gap = parse_rate(&text).ok_or_else(|| format!("{text} is not a rate; write one like \"5/s\" or \"60/m\""))?;
    Ok(Self { gap })
});

fn parse_rate(text: &str) -> Option<Duration> {
    let (count, period) = text.split_once('/')?;
    let period = period.trim().to_lowercase();
    let period = humantime::parse_duration(&period).or_else(|_| humantime::parse_duration(&format!("1{period}")));
    period.ok().filter(|period| period.as_secs() <= 86_400)?.checked_div(count.trim().parse().ok()?)
}

/// A length of time that makes no sense below `MILLISECONDS`.
pub struct AtLeast<const MILLISECONDS: u64>(pub Duration);

impl<const MILLISECONDS: u64> KeyShape for AtLeast<MILLISECONDS> {
    fn schema() -> Value {
        Duration::schema()
    }
}

impl<const MILLISECONDS: u64> KeyValue for AtLeast<MILLISECONDS> {
    fn read(keys: &Keys, key: &str, value: &Value) -> Result<Self, KeyError> {
        let shortest = Duration::from_millis(MILLISECONDS);
        match Duration::read(keys, key, value)? {
            length if length >= shortest => Ok(Self(length)),
            _ => Err(keys.error(key, format!("is too short; use {} or more", text::duration(shortest)))),
        }
    }
}

/// One value, or an array of them.
impl<T: KeyShape> KeyShape for Vec<T> {
    fn schema() -> Value {
        json!({"anyOf": [T::schema(), {"type": "array", "items": T::schema()}]})
    }
}

impl<T: KeyValue> KeyValue for Vec<T> {
    fn read(keys: &Keys, key: &str, value: &Value) -> Result<Self, KeyError> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().map(|item| T::read(keys, key, item)).collect()
    }
}

/// A table whose keys are names that the user chooses, in the order written.
pub struct Named<T>(pub Vec<(String, T)>);

impl<T: KeyShape> KeyShape for Named<T> {
    fn schema() -> Value {
        json!({"type": "object", "additionalProperties": T::schema()})
    }
}

impl<T: KeyValue> KeyValue for Named<T> {
    fn read(keys: &Keys, key: &str, value: &Value) -> Result<Self, KeyError> {
        let entries = ConfigTable::read(keys, key, value)?.into_iter();
        entries.map(|(name, item)| Ok((name, T::read(keys, key, &item)?))).collect::<Result<_, _>>().map(Self)
    }
}

/// An array of tables such as `[[pipeline]]`, which is read with [`Keys::tables`].
/// What its tables hold depends on the registered kinds, so the schema's builder adds that.
pub struct TableArray;

impl KeyShape for TableArray {
    fn schema() -> Value {
        json!({"type": "array"})
    }
}
