//! The journal's table in `etld.toml`, and its variables.

use crate::base::zone::Zone;
use crate::config::{self, AppConfig, ConfigError, Keys, Settings, declare_keys};
use crate::notify::channels::telegram::{BotApi, TelegramChat};

const TOKEN_VARIABLES: [&str; 2] = ["JOURNAL_BOT_TOKEN", "JOURNAL_BOT_TOKEN_FILE"];

declare_keys! {
    mod top_level_key {
        /// Switches the health journal on
        journal: Option<key::InlineTable>;
    }
}

declare_keys! {
    mod key {
        /// An IANA name, such as America/Sao_Paulo
        timezone: Zone = "UTC";
    }
}

pub const CONFIG: AppConfig = AppConfig {
    table: &top_level_key::journal.spec(),
    check: |keys| keys.get(key::timezone).map(drop),
    private_variables: &TOKEN_VARIABLES,
};

/// The zone in which times are shown.
pub fn zone(settings: &Settings) -> Zone {
    let table = settings.app_tables.get(CONFIG.table.name).and_then(|table| table.as_object());
    table.and_then(|table| Keys::new(table, &settings.dir).get(key::timezone).ok()).unwrap_or_default()
}

/// The journal's own bot and chat, each where it has one, and else the main ones.
/// `None` if the journal is switched off.
pub fn chat(settings: &Settings) -> Result<Option<TelegramChat>, ConfigError> {
    if !settings.app_tables.contains_key(CONFIG.table.name) {
        return Ok(None);
    }
    let refuse = |cause: &str| ConfigError(format!("[journal] {cause}"));
    let bot = BotApi::from_variables(TOKEN_VARIABLES)?.or(BotApi::from_environment()?);
    let bot = bot.ok_or_else(|| refuse("needs a bot; set TELEGRAM_BOT_TOKEN, or JOURNAL_BOT_TOKEN"))?;
    match config::variable("JOURNAL_CHAT_ID").or_else(|| config::variable("TELEGRAM_CHAT_ID")) {
        // Only a private chat has a positive id.
        Some(chat) if chat.parse::<u64>().is_ok() => Ok(Some(TelegramChat::new(bot, chat, None))),
        _ => Err(refuse("is for a private chat only; set JOURNAL_CHAT_ID to yours")),
    }
}
