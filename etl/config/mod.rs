//! `etld.toml` and the environment: finding and parsing the file, reading and declaring keys, and
//! the settings outside the pipelines.

mod channels;
pub mod declaration;
mod environment;
mod file;
mod keys;
mod mismatch;
mod settings;
pub mod values;

pub use channels::{ChannelService, ChannelSettings, DEFAULT_CHANNEL, parse_topic};
pub(crate) use declaration::declare_keys;
pub use environment::variable;
pub use file::{ConfigError, ConfigFile, MAX_BYTES, parse_value, read_text};
pub use keys::{ConfigTable, KeyError, Keys, as_text, parse_duration};
pub use mismatch::{deserialize, not_a_choice, variant_names};
pub use settings::{AppConfig, DaemonSettings, Settings, TOKEN_VARIABLES, TOP_LEVEL_KEYS, TelegramSettings};
pub(crate) use values::{choice_type, key_type};
