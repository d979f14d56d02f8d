//! What each kind of new project is made of. The texts are in `files/`, and in `examples/`.

use super::crontab::Converted;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Template {
    /// A Python script, with a check that its data stays fresh
    Script,
    /// An HTTP API, loaded into a table
    Api,
    /// pg_dump to a folder on the host
    Backup,
    /// Daily share prices, indicators and a chart
    Equities,
    /// Blood pressure and meal photos, through the bot
    Journal,
}

pub struct Plan {
    pub config: String,
    /// The files beside the config, by path.
    pub files: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
    /// The commands that start the project.
    pub next: Vec<String>,
}

/// The files of those names in a folder, which is given relative to this file.
macro_rules! embed {
    ($folder:literal: $($name:literal),+) => {
        [$(($name, include_str!(concat!($folder, "/", $name)))),+]
    };
}

/// What goes around a config.
#[derive(Default)]
struct Parts<'a> {
    files: &'a [(&'static str, &'a str)],
    /// Lines for `.env.example`.
    variables: &'a str,
    /// What the user has to put in `.env`.
    fill_in: &'a str,
    /// For an image of the project's own: its base, and the Dockerfile's lines for more tools.
    image: Option<(&'a str, &'a str)>,
    has_backup_folder: bool,
    notes: &'a [&'a str],
}

impl Template {
    pub fn plan(self) -> Plan {
        match self {
            Self::Script => Parts {
                files: &embed!("files/script": "fetch.py"),
                fill_in: "your Telegram bot, if you have one",
                image: Some(("python:3.13-slim", "#RUN pip install --no-cache-dir requests")),
                notes: &["Put your script in place of fetch.py, and name its table in etld.toml."],
                ..Parts::default()
            }
            .around(include_str!("files/script/etld.toml")),
            Self::Api => Parts {
                variables: "# A URL that answers with JSON or CSV.\n#API_URL=https://api.example.com/orders\n#API_TOKEN=\n",
                fill_in: "API_URL",
                ..Parts::default()
            }
            .around(include_str!("files/api/etld.toml")),
            Self::Backup => Parts {
                files: &embed!("files/backup": "backup.sh"),
                variables: "# The database to back up. In a container, localhost is the container itself.\n\
                            #DATABASE_URL=postgres://user:password@host/database\n",
                fill_in: "DATABASE_URL",
                image: Some(("postgres:18-bookworm", "# pg_dump is there. It must be no older than the server.")),
                has_backup_folder: true,
                ..Parts::default()
            }
            .around(include_str!("files/backup/etld.toml")),
            Self::Equities => Parts {
                files: &embed!("../../../examples/equities": "example-holdings.csv", "sql/crossings.sql", "sql/gaps.sql",
                    "sql/impossible.sql", "sql/indicators.sql", "sql/movers.sql", "sql/portfolio.sql", "sql/stale.sql",
                    "sql/trend.sql", "sql/unpriced.sql"),
                variables: "TICKERS=AAPL,MSFT,PETR4.SA\n",
                fill_in: "your TICKERS",
                notes: &["For a portfolio, copy example-holdings.csv to holdings.csv."],
                ..Parts::default()
            }
            .around(include_str!("../../../examples/equities/etld.toml")),
            Self::Journal => Parts {
                files: &embed!("../../../examples/journal": "backup.sh", "restore.sh"),
                variables: "# For a journal with a bot or a private chat of its own.\n\
                            #JOURNAL_BOT_TOKEN=\n#JOURNAL_CHAT_ID=\n",
                fill_in: "your Telegram bot",
                has_backup_folder: true,
                notes: &["Set each timezone in etld.toml to your own."],
                ..Parts::default()
            }
            .around(include_str!("../../../examples/journal/etld.toml")),
        }
    }
}

impl Plan {
    pub fn for_crontab(crontab: Converted) -> Self {
        let tools = "#RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl";
        let parts = Parts {
            variables: &crontab.variables,
            fill_in: "Telegram, and any variable named above",
            image: Some(("debian:bookworm-slim", tools)),
            ..Parts::default()
        };
        Self { notes: crontab.notes, ..parts.around(&crontab.config) }
    }
}

impl Parts<'_> {
    fn around(&self, config: &str) -> Plan {
        let mut compose = include_str!("files/compose.yml").to_owned();
        let mut files: Vec<_> = self.files.iter().map(|&(name, text)| (name, text.to_owned())).collect();
        let mut next = vec![format!("cp .env.example .env    # and fill in {}", self.fill_in)];
        if let Some((base, tools)) = self.image {
            compose = compose.replace("image: etld", "build: .");
            let dockerfile = include_str!("files/Dockerfile").replace("@BASE@", base).replace("@TOOLS@", tools);
            let ignored = "# The project is mounted, not copied, and .env must stay out of the image.\n*\n";
            files.extend([("Dockerfile", dockerfile), (".dockerignore", ignored.to_owned())]);
        }
        if self.has_backup_folder {
            let mount = "      - data:/data\n      - ./backup:/backup\n    environment:\n      BACKUP_DIR: /backup\n";
            compose = compose.replace("      - data:/data\n", mount);
            next.push("mkdir backup && sudo chown 10001 backup    # Docker Desktop needs no chown".to_owned());
        }
        next.extend(["docker compose up -d", "docker compose logs -f"].map(String::from));
        files.extend([
            ("docker-compose.yml", compose),
            (".env.example", format!("{}\n{}", include_str!("files/env"), self.variables).trim_end().to_owned() + "\n"),
            (".gitignore", ".env\n/data\n/backup\n".to_owned()),
        ]);
        Plan { config: config.to_owned(), files, notes: self.notes.iter().map(|&note| note.to_owned()).collect(), next }
    }
}
