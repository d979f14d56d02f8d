//! `etld init --template journal`: a copy of `examples/journal`.

use crate::frontends::cli::ProjectTemplate;

pub const TEMPLATE: ProjectTemplate = ProjectTemplate {
    name: "journal",
    about: "Blood pressure and meal photos, through the bot",
    config: include_str!("../../../examples/journal/etld.toml"),
    files: &[
        ("backup.sh", include_str!("../../../examples/journal/backup.sh")),
        ("restore.sh", include_str!("../../../examples/journal/restore.sh")),
    ],
    variables: "# For a journal with a bot or a private chat of its own.\n#JOURNAL_BOT_TOKEN=\n#JOURNAL_CHAT_ID=\n",
    fill_in: "your Telegram bot",
    has_backup_folder: true,
    notes: &["Set each timezone in etld.toml to your own."],
    ..ProjectTemplate::EMPTY
};
