//! Says why a config value does not fit a Rust type, in words for someone who is writing TOML.
//!
//! serde's own errors are sentences about Rust, such as "expected u32". So a value that does not
//! fit is read again by a deserializer whose errors are data.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::Value;

use crate::base::{redact, text};

/// Reads `value` as a `T`. The error ends with what to write instead.
pub fn deserialize<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| {
        let does_not_fit =
            |wanted: &str| format!("{} does not fit; write {wanted}", redact::excerpt(&value.to_string(), 80));
        match T::deserialize(Explainer(value)) {
            Err(Mismatch::Wanted(wanted)) => does_not_fit(wanted),
            Err(Mismatch::WantedByVisitor(wanted)) => does_not_fit(&wanted),
            Err(Mismatch::NotAChoice { typed, choices }) => not_a_choice(&typed, choices.iter().copied()),
            Err(Mismatch::Other) | Ok(_) => error.to_string(),
        }
    })
}

pub fn not_a_choice<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    format!("`{typed}` is not known; {}", text::suggest(typed, choices))
}

/// The names of an enum's variants, which serde lists when it is given a name that is none of them.
pub fn variant_names<T: DeserializeOwned>() -> &'static [&'static str] {
    match T::deserialize(Explainer(&Value::from(""))) {
        Err(Mismatch::NotAChoice { choices, .. }) => choices,
        _ => &[],
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the value does not fit")]
enum Mismatch {
    /// What to write, in TOML's terms.
    Wanted(&'static str),
    /// The same in the words of the type itself, for one that takes several shapes.
    WantedByVisitor(String),
    NotAChoice {
        typed: String,
        choices: &'static [&'static str],
    },
    /// The type's own message says it best.
    Other,
}

impl de::Error for Mismatch {
    fn custom<T: std::fmt::Display>(_: T) -> Self {
        Self::Other
    }

    fn invalid_type(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::WantedByVisitor(expected.to_string())
    }

    fn invalid_value(_: de::Unexpected, expected: &dyn de::Expected) -> Self {
        Self::WantedByVisitor(expected.to_string())
    }

    fn unknown_variant(typed: &str, choices: &'static [&'static str]) -> Self {
        Self::NotAChoice { typed: typed.to_owned(), choices }
    }

    fn unknown_field(typed: &str, choices: &'static [&'static str]) -> Self {
        Self::NotAChoice { typed: typed.to_owned(), choices }
    }
}

struct Explainer<'a>(&'a Value);

impl<'a> IntoDeserializer<'a, Mismatch> for Explainer<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Implements each `deserialize_…` method so that a value of another shape is told what to write.
macro_rules! wanting {
    ($($wanted:literal => $($method:ident)+;)+) => {$($(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            self.deserialize_any(visitor).map_err(|mismatch| match mismatch {
                Mismatch::WantedByVisitor(_) => Mismatch::Wanted($wanted),
                already_worded => already_worded,
            })
        }
    )+)+};
}

impl<'a> Deserializer<'a> for Explainer<'a> {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) if let Some(whole) = number.as_i64() => visitor.visit_i64(whole),
            Value::Number(number) => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Explainer))),
            Value::Object(table) => visitor.visit_map(entries(table)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mismatch> {
        match self.0 {
            Value::String(name) => visitor.visit_enum(name.as_str().into_deserializer()),
            Value::Object(table) => visitor.visit_enum(MapAccessDeserializer::new(entries(table))),
            _ => Err(Mismatch::Wanted("text in quotes")),
        }
    }

    wanting! {
        "a whole number from 0 up, without quotes" => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        "a number, without quotes" => deserialize_i32 deserialize_i64 deserialize_f64;
        "true or false, without quotes" => deserialize_bool;
        "text in quotes" => deserialize_str deserialize_string;
        "an array, as in [\"a\", \"b\"]" => deserialize_seq;
        "a table, as in { name = \"value\" }" => deserialize_map;
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

fn entries(table: &serde_json::Map<String, Value>) -> impl de::MapAccess<'_, Error = Mismatch> {
    MapDeserializer::new(table.iter().map(|(name, value)| (name.as_str(), Explainer(value))))
}
