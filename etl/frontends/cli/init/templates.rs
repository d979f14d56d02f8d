//! What a new project is made of. The built-in templates' texts are in `files/`; applications add their own.

use super::crontab::Converted;

pub struct NewProject {
    pub config: String,
    /// The files beside the config, by path.
    pub files: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
    /// The commands that start the project.
    pub next_commands: Vec<String>,
}

/// A choice of `etld init --template`.
#[derive(Clone, Copy)]
pub struct ProjectTemplate<'a> {
    pub name: &'static str,
    /// What `--help` says of it.
    pub about: &'static str,
    /// The text of `etld.toml`.
    pub config: &'a str,
    /// The files beside the config: each one's path and text.
    pub files: &'a [(&'static str, &'a str)],
    /// Lines for `.env.example`.
    pub variables: &'a str,
    /// What the user has to put in `.env`.
    pub fill_in: &'a str,
    /// For a project whose steps need tools that etld's own image lacks.
    pub image: Option<ProjectImage<'a>>,
    pub has_backup_folder: bool,
    pub notes: &'a [&'a str],
}

#[derive(Clone, Copy)]
pub struct ProjectImage<'a> {
    base: &'a str,
    /// The Dockerfile's lines that install more tools.
    tools: &'a str,
}

/// The first is the default.
pub const BUILT_IN: [ProjectTemplate; 4] = [
    ProjectTemplate {
        name: "script",
        about: "A Python script, with a check that its data stays fresh",
        config: include_str!("files/script/etld.toml"),
        files: &[("fetch.py", include_str!("files/script/fetch.py"))],
        fill_in: "your Telegram bot, if you have one",
        image: Some(ProjectImage { base: "python:3.13-slim", tools: "#RUN pip install --no-cache-dir requests" }),
        notes: &["Put your script in place of fetch.py, and name its table in etld.toml."],
        ..ProjectTemplate::EMPTY
    },
    ProjectTemplate {
        name: "api",
        about: "An HTTP API, loaded into a table",
        config: include_str!("files/api/etld.toml"),
        variables: "# A URL that answers with JSON or CSV.\n#API_URL=https://api.example.com/orders\n#API_TOKEN=\n",
        fill_in: "API_URL",
        ..ProjectTemplate::EMPTY
    },
    ProjectTemplate {
        name: "sync",
        about: "A nightly mirror of a PostgreSQL, MySQL, MariaDB or SQLite database",
        config: include_str!("files/sync/etld.toml"),
        variables: "# The database to mirror: postgres://…, mysql://… or sqlite:PATH. A user that may only read is enough.\n\
                    # In a container, localhost is the container itself.\n\
                    #SOURCE_URL=postgres://user:password@host/database\n",
        fill_in: "SOURCE_URL",
        ..ProjectTemplate::EMPTY
    },
    ProjectTemplate {
        name: "backup",
        about: "pg_dump to a folder on the host",
        config: include_str!("files/backup/etld.toml"),
        files: &[("backup.sh", include_str!("files/backup/backup.sh"))],
        variables: "# The database to back up. In a container, localhost is the container itself.\n\
                    #DATABASE_URL=postgres://user:password@host/database\n",
        fill_in: "DATABASE_URL",
        image: Some(ProjectImage {
            base: "postgres:18-bookworm",
            tools: "# pg_dump is there. It must be no older than the server.",
        }),
        has_backup_folder: true,
        ..ProjectTemplate::EMPTY
    },
];

impl NewProject {
    pub fn for_crontab(crontab: Converted) -> Self {
        let tools = "#RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl";
        let template = ProjectTemplate {
            config: &crontab.config,
            variables: &crontab.variables,
            fill_in: "Telegram, and any variable named above",
            image: Some(ProjectImage { base: "debian:bookworm-slim", tools }),
            ..ProjectTemplate::EMPTY
        };
        Self { notes: crontab.notes, ..template.new_project() }
    }
}

impl ProjectTemplate<'_> {
    pub const EMPTY: Self = Self {
        name: "",
        about: "",
        config: "",
        files: &[],
        variables: "",
        fill_in: "",
        image: None,
        has_backup_folder: false,
        notes: &[],
    };

    pub fn new_project(&self) -> NewProject {
        let mut compose = include_str!("files/compose.yml").to_owned();
        let mut files: Vec<_> = self.files.iter().map(|&(name, text)| (name, text.to_owned())).collect();
        let mut next_commands = vec![format!("cp .env.example .env    # and fill in {}", self.fill_in)];
        if let Some(ProjectImage { base, tools }) = self.image {
            compose = compose.replace("image: etld", "build: .");
            let dockerfile = include_str!("files/Dockerfile").replace("@BASE@", base).replace("@TOOLS@", tools);
            let ignored = "# The project is mounted, not copied, and .env must stay out of the image.\n*\n";
            files.extend([("Dockerfile", dockerfile), (".dockerignore", ignored.to_owned())]);
        }
        if self.has_backup_folder {
            let mount = "      - data:/data\n      - ./backup:/backup\n    environment:\n      BACKUP_DIR: /backup\n";
            compose = compose.replace("      - data:/data\n", mount);
            next_commands.push("mkdir backup && sudo chown 10001 backup    # Docker Desktop needs no chown".to_owned());
        }
        next_commands.extend(["docker compose up -d", "docker compose logs -f"].map(String::from));
        files.extend([
            ("docker-compose.yml", compose),
            (".env.example", format!("{}\n{}", include_str!("files/env"), self.variables).trim_end().to_owned() + "\n"),
            (".gitignore", ".env\n/data\n/backup\n".to_owned()),
        ]);
        NewProject {
            config: self.config.to_owned(),
            files,
            notes: self.notes.iter().map(|&note| note.to_owned()).collect(),
            next_commands,
        }
    }
}
