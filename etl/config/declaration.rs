//! A built-in key is declared once, with [`declare_keys!`]. How it is read, its default and its
//! part of the JSON Schema all come from that declaration.

use std::marker::PhantomData;

use serde_json::{Value, json};

use super::keys::{ConfigTable, KeyError, Keys};

/// Makes a module with a constant for each key of a table, and `ALL`, which lists them for the schema.
///
/// ```text
/// declare_keys! {
///     mod key {
///         /// What an editor shows for the key
///         path: String;                // required
///         /// …
///         timeout: Duration = "1h";    // with a default, spelled as in the config
///         /// …
///         title: Option<String>;       // optional
///     }
/// }
/// let timeout: Duration = keys.get(key::timeout)?;
/// ```
///
/// The module's `InlineTable` is the type of a key whose value is such a table; see [`Keys::get_table`].
macro_rules! declare_keys {
    ($visibility:vis mod $module:ident {$(
        $(#[doc = $help:literal])+
        $name:ident: $type:ty $(= $default:expr)?;
    )+}) => {
        #[allow(non_upper_case_globals, unused_imports, dead_code)]
        $visibility mod $module {
            use super::*;
            use $crate::config::declaration::{Key, KeySpec, NestedTable};

            $(pub(super) const $name: Key<$type> =
                Key::new(stringify!($name), concat!($($help),+))$(.with_default(|| $default.into()))?;)+

            pub const ALL: &[KeySpec] = &[$($name.spec()),+];

            pub struct InlineTable;

            impl NestedTable for InlineTable {
                const KEYS: &[KeySpec] = ALL;
            }
        }
    };
}
pub(crate) use declare_keys;

/// The JSON Schema of a key's type. Every such type has one; all but the tables are a [`KeyValue`] too.
pub trait KeyShape {
    const IS_OPTIONAL: bool = false;

    fn schema() -> Value;
}

/// A type that a key's value can be read as.
pub trait KeyValue: KeyShape + Sized {
    /// Reads `value`, which `key` has in `keys`.
    fn read(keys: &Keys, key: &str, value: &Value) -> Result<Self, KeyError>;

    /// The value of a key that is left out and has no default. `None` makes that an error.
    fn when_absent() -> Option<Self> {
        None
    }
}

/// A table under a key, with declared keys of its own.
pub trait NestedTable {
    const KEYS: &[KeySpec];
}

/// A declared key whose value is a `T`.
pub struct Key<T> {
    pub name: &'static str,
    help: &'static str,
    default: Option<fn() -> Value>,
    value: PhantomData<T>,
}

/// A declared key without its type, so that a table's keys fit in one list.
pub struct KeySpec {
    pub name: &'static str,
    help: &'static str,
    default: Option<fn() -> Value>,
    is_required: bool,
    schema: fn() -> Value,
}

impl<T: KeyShape> Key<T> {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        // A key that is a Rust keyword is declared as a raw identifier, such as `r#type`.
        let name = if let [b'r', b'#', ..] = name.as_bytes() { name.split_at(2).1 } else { name };
        Self { name, help, default: None, value: PhantomData }
    }

    pub const fn with_default(self, default: fn() -> Value) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn spec(self) -> KeySpec {
        let Self { name, help, default, .. } = self;
        KeySpec { name, help, default, is_required: default.is_none() && !T::IS_OPTIONAL, schema: T::schema }
    }
}

impl<'a> Keys<'a> {
    /// The key's value, or else its default.
    pub(crate) fn get<T: KeyValue>(&mut self, key: Key<T>) -> Result<T, KeyError> {
        match (self.raw(key.name), key.default) {
            (Some(value), _) => T::read(self, key.name, value),
            (None, Some(default)) => T::read(self, key.name, &default()),
            (None, None) => T::when_absent().ok_or_else(|| self.missing(key.name)),
        }
    }

    /// The value of an optional key that the other keys have made necessary.
    pub(crate) fn require<T: KeyValue>(&mut self, key: Key<Option<T>>) -> Result<T, KeyError> {
        let name = key.name;
        self.get(key)?.ok_or_else(|| self.missing(name))
    }

    /// Reads the table under `key`, if there is one, with `read`.
    pub(crate) fn get_table<T>(
        &mut self,
        key: Key<Option<impl NestedTable>>,
        read: impl FnOnce(&mut Keys<'a>) -> Result<T, KeyError>,
    ) -> Result<Option<T>, KeyError> {
        self.table(key.name, read)
    }
}

impl<T: KeyShape> KeyShape for Option<T> {
    const IS_OPTIONAL: bool = true;

    fn schema() -> Value {
        T::schema()
    }
}

impl<T: KeyValue> KeyValue for Option<T> {
    fn read(keys: &Keys, key: &str, value: &Value) -> Result<Self, KeyError> {
        T::read(keys, key, value).map(Some)
    }

    fn when_absent() -> Option<Self> {
        Some(None)
    }
}

impl<T: NestedTable> KeyShape for T {
    fn schema() -> Value {
        table_schema(T::KEYS)
    }
}

/// The JSON Schema of a table that has these keys and no others.
pub fn table_schema<'a>(keys: impl IntoIterator<Item = &'a KeySpec>) -> Value {
    let mut properties = ConfigTable::new();
    let mut required = Vec::new();
    for key in keys {
        let mut schema = (key.schema)();
        let help = key.help.trim();
        schema["description"] = help.into();
        if let Some(default) = key.default.map(|default| default()) {
            schema["description"] = format!("{help}. Default: {}", super::keys::as_text(&default)).into();
            schema["default"] = default;
        }
        if schema.get("properties").is_some() {
            schema["title"] = key.name.into();
        }
        if schema.pointer("/additionalProperties/properties").is_some() {
            schema["additionalProperties"]["title"] = key.name.into();
        }
        if key.is_required {
            required.push(key.name);
        }
        properties.insert(key.name.to_owned(), schema);
    }
    json!({"type": "object", "required": required, "additionalProperties": false, "properties": properties})
}
