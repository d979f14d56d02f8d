//! Tries the whole set-up, and gives each problem its fix.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::unistd::{AccessFlags, Uid, access};
use serde_json::json;

use crate::base::message::{Markup, Message, Weight};
use crate::base::os::Role;
use crate::base::os::machine::{self, Mount};
use crate::base::{Location, text};
use crate::config::{self, Keys, Settings};
use crate::db::{self, Database, DatabaseError};
use crate::ledger::Ledger;
use crate::notify::channels::telegram::{BotApi, TelegramError};
use crate::step::Registry;
use crate::step::pipeline::Project;

const LOW_SPACE_BYTES: u64 = 200_000_000;
const PATIENCE: Duration = Duration::from_secs(5);
const PROBE: &str = "_etld_doctor";

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Works, but is worth knowing.
    Note,
    Problem,
}

#[derive(serde::Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub subject: String,
    pub text: String,
    pub fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, subject: &str, text: impl ToString) {
        self.0.push(Finding { verdict: Verdict::Ok, subject: subject.to_owned(), text: text.to_string(), fix: None });
    }

    fn add(&mut self, verdict: Verdict, subject: &str, text: impl ToString, fix: impl ToString) {
        let text = crate::base::redact::scrub(&text.to_string()).into_owned();
        self.0.push(Finding { verdict, subject: subject.to_owned(), text, fix: Some(fix.to_string()) });
    }

    fn problem(&mut self, subject: &str, text: impl ToString, fix: impl ToString) {
        self.add(Verdict::Problem, subject, text, fix);
    }

    /// For an error that ends with its own fix.
    fn explained(&mut self, subject: &str, error: impl ToString) {
        let error = error.to_string();
        let (text, fix) = error.rsplit_once("; ").unwrap_or((&error, "put that right, and run `etld doctor` again"));
        self.problem(subject, text, fix);
    }
}

pub async fn examine(path: &Path, registry: &Registry) -> Vec<Finding> {
    let mut findings = Findings::default();
    let project = Project::load(path, registry);
    match &project {
        Ok(project) => findings
            .ok("config", format!("{} has {}", path.display(), text::count(project.pipelines.len(), "pipeline"))),
        Err(error) => findings.explained("config", error),
    }
    if let Ok(settings) = Settings::load(path, registry.apps()) {
        storage(&mut findings, &settings);
        for (subject, location) in [("ledger", &settings.ledger), ("database", &settings.database)] {
            database(&mut findings, subject, location, path).await;
        }
    }
    if let Ok(project) = &project {
        steps(&mut findings, project, registry);
    }
    telegram(&mut findings).await;
    findings.0
}

fn storage(findings: &mut Findings, settings: &Settings) {
    let files = [&settings.ledger, &settings.database].map(Location::file);
    let mut folders: Vec<&Path> = files.into_iter().flatten().filter_map(Path::parent).collect();
    folders.dedup();
    for folder in folders {
        let (name, existing) = (folder.display(), folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder));
        match Mount::of(folder) {
            Some(mount) if mount.is_throwaway() => findings.problem(
                "mount",
                format!("{name} is lost when the container is recreated"),
                "mount a named volume on it",
            ),
            Some(mount) if mount.is_shared() => findings.add(
                Verdict::Note,
                "mount",
                format!("{name} is a shared mount ({}), so SQLite uses its slower, safe journal", mount.kind),
                "use a named volume",
            ),
            Some(mount) => findings.ok("mount", format!("{name} is on {}", mount.kind)),
            None => {}
        }
        if let Ok(space) = nix::sys::statvfs::statvfs(existing) {
            let free = space.blocks_available() * space.fragment_size();
            let text = format!("{} free in {name}", indicatif::DecimalBytes(free));
            if free < LOW_SPACE_BYTES {
                findings.problem("space", text, "free some, or move the data to a larger disk")
            } else {
                findings.ok("space", text)
            }
        }
        let contents = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let own = contents.filter(|path| {
            files
                .iter()
                .flatten()
                .any(|file| path.as_os_str().as_encoded_bytes().starts_with(file.as_os_str().as_encoded_bytes()))
        });
        let user = Uid::effective();
        match std::iter::once(existing.to_owned()).chain(own).find(|path| access(path, AccessFlags::W_OK).is_err()) {
            None => findings.ok("ownership", format!("user {user} can write to {name}")),
            Some(path) => {
                let text = format!(
                    "user {user} cannot write to {}, which user {} owns",
                    path.display(),
                    path.metadata().map_or(0, |file| file.uid())
                );
                findings.problem(
                    "ownership",
                    text,
                    format!("as root, run: chown -R {user} {name}; and check that it is not mounted read-only"),
                );
            }
        }
    }
}

async fn database(findings: &mut Findings, subject: &str, location: &Location, config: &Path) {
    if subject == "database" && location.file().is_some_and(|file| !file.exists()) {
        return findings.ok(subject, format!("{location} is made by the first step that uses it"));
    }
    let token = uuid::Uuid::new_v4().to_string();
    let probed = async {
        if subject == "ledger" {
            Ledger::new(location.clone()).read().await?;
        }
        let mut database = Database::open(location, PATIENCE).await?;
        database.begin().await?;
        database.ensure_table(PROBE, "token TEXT").await?;
        database.execute(&format!("INSERT INTO {PROBE} VALUES ($1)"), &[(&token).into()]).await?;
        database.commit().await?;
        let mut reader = Role::Entry.command();
        let read = reader.arg("-c").arg(config).args(["doctor", "--read-back", subject]).output();
        database.batch(&format!("DROP TABLE {PROBE}")).await?;
        database.close().await;
        Ok::<_, DatabaseError>(read.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(&token)))
    };
    let is_loopback = ["//localhost:", "//127.", "//[::1]"].iter().any(|host| location.to_string().contains(host));
    match probed.await {
        Ok(true) => findings.ok(subject, format!("{location} kept a write, and a fresh process read it back")),
        Ok(false) => findings.problem(
            subject,
            format!("a fresh process did not see a write to {location}"),
            "move it to a named volume or a local disk",
        ),
        Err(error) => {
            let fix = match location {
                Location::Sqlite(_) if error.is_transient() => "a step is writing to it; try again when that has ended",
                Location::Sqlite(_) => {
                    "check the folder's owner and free space, and that the file is a SQLite database"
                }
                Location::Postgres(_) if !error.is_transient() => {
                    "check the user, password and database in the URL, and that the user may create tables"
                }
                Location::Postgres(_) if is_loopback && machine::in_container() => {
                    "in a container, localhost is the container itself; name the database's Compose service, or host.docker.internal"
                }
                Location::Postgres(_) => "check the host and port in the URL, and that the server is running",
            };
            findings.problem(subject, error, fix);
        }
    }
}

/// The fresh process's half of the test of a database.
pub async fn read_back(settings: &Settings, subject: &str) -> db::Result<String> {
    let location = if subject == "ledger" { &settings.ledger } else { &settings.database };
    let tokens = Database::open(location, PATIENCE).await?.query(&format!("SELECT token FROM {PROBE}"), &[]).await?;
    Ok(tokens.iter().flatten().map(ToString::to_string).collect())
}

fn steps(findings: &mut Findings, project: &Project, registry: &Registry) {
    let (dir, before) = (&project.settings.dir, findings.0.len());
    for pipeline in &project.pipelines {
        for definition in &pipeline.steps {
            let problem =
                registry.build(&mut Keys::new(&definition.keys, dir)).ok().and_then(|step| step.diagnose(dir));
            if let Some(problem) = problem {
                findings.explained(&format!("step {}/{}", pipeline.name, definition.name), problem);
            }
        }
    }
    if findings.0.len() == before {
        findings.ok("steps", "the program that each command starts with is there");
    }
}

async fn telegram(findings: &mut Findings) {
    let bot = match BotApi::from_environment() {
        Ok(Some(bot)) => bot,
        Ok(None) => {
            return findings.add(
                Verdict::Note,
                "telegram",
                "there is no token, so summaries go to the log only",
                "get one from @BotFather, and set TELEGRAM_BOT_TOKEN",
            );
        }
        Err(error) => return findings.explained("telegram", error),
    };
    let tried = async {
        let name = format!("@{}", bot.call("getMe", &json!({})).await?["username"].as_str().unwrap_or_default());
        findings.ok("token", format!("the bot is {name}"));
        let Some(chat) = config::variable("TELEGRAM_CHAT_ID") else {
            let fix = match recent_chats(&bot).await? {
                chats if chats.is_empty() => format!("send {name} /start, and run `etld doctor` again to see the id"),
                chats => format!("these chats have written to {name}; set one: {}", chats.join(", ")),
            };
            findings.problem("chat", "TELEGRAM_CHAT_ID is not set", fix);
            return Ok(());
        };
        bot.send(&chat, &Message::new(Weight::Routine, "✅ etld doctor: messages reach this chat"), Markup::Html)
            .await?;
        findings.ok("chat", format!("a test message was sent to {chat}"));
        Ok(())
    };
    match tried.await {
        Ok(()) => {}
        Err(error @ TelegramError::Chat { .. }) => findings.explained("telegram", error),
        Err(error @ TelegramError::Migrated(chat)) => {
            findings.add(Verdict::Note, "chat", error, format!("set TELEGRAM_CHAT_ID={chat}"))
        }
        Err(error) => findings.problem("telegram", error, "check this machine's network and any proxy, and try again"),
    }
}

/// With no offset this confirms no update, so it takes none from another program.
async fn recent_chats(bot: &BotApi) -> Result<Vec<String>, TelegramError> {
    let updates = bot.call("getUpdates", &json!({})).await?;
    let payloads = updates
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|update| update.as_object())
        .flat_map(|update| update.values());
    let chats = payloads.filter_map(|payload| {
        let chat = &payload["chat"];
        let title = chat["title"].as_str().or(chat["first_name"].as_str()).unwrap_or("no name");
        Some(format!("TELEGRAM_CHAT_ID={} ({})", chat["id"].as_i64()?, title.replace(char::is_control, " ")))
    });
    Ok(chats.collect::<std::collections::BTreeSet<_>>().into_iter().collect())
}
