//! Tries the whole set-up, and gives each problem its fix.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, Uid, access};
use serde_json::json;

use super::heartbeat_check::{self, HeartbeatCheck};
use crate::base::message::{Message, Severity};
use crate::base::os::Role;
use crate::base::os::machine::{self, Mount};
use crate::base::{Location, http, text};
use crate::config::{self, Keys, Settings};
use crate::db::{self, Database, DatabaseError};
use crate::ledger::Ledger;
use crate::notify::channels::telegram::{BotApi, TelegramChat, TelegramError};
use crate::notify::channels::{self, Channel, Refusal};
use crate::step::Registry;
use crate::step::pipeline::Project;

const LOW_SPACE_BYTES: u64 = 200_000_000;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_TABLE: &str = "_etld_doctor";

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

/// One of the two databases of a project.
#[derive(Clone, Copy, PartialEq)]
pub enum DatabaseRole {
    Ledger,
    /// The one that steps write to.
    Data,
}

impl DatabaseRole {
    const ALL: [Self; 2] = [Self::Ledger, Self::Data];

    /// What findings and `--read-back` call it.
    fn name(self) -> &'static str {
        match self {
            Self::Ledger => "ledger",
            Self::Data => "database",
        }
    }

    fn location(self, settings: &Settings) -> &Location {
        match self {
            Self::Ledger => &settings.ledger,
            Self::Data => &settings.database,
        }
    }
}

impl std::str::FromStr for DatabaseRole {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|role| role.name() == name);
        found.ok_or_else(|| text::suggest(name, Self::ALL.map(Self::name)))
    }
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

    /// For a config error or a result of `Step::diagnose`, which are plain text of the form `problem; fix`.
    fn split_problem_and_fix(&mut self, subject: &str, error: impl ToString) {
        let error = error.to_string();
        let (text, fix) = error.rsplit_once("; ").unwrap_or((&error, "put that right, and run `etld doctor` again"));
        self.problem(subject, text, fix);
    }
}

pub async fn examine(path: &Path, registry: &Registry) -> Vec<Finding> {
    let mut findings = Findings::default();
    http::proxy::problems().iter().for_each(|problem| findings.split_problem_and_fix("proxy", problem));
    let project = Project::load(path, registry);
    match &project {
        Ok(project) => findings
            .ok("config", format!("{} has {}", path.display(), text::count(project.pipelines.len(), "pipeline"))),
        Err(error) => findings.split_problem_and_fix("config", error),
    }
    let settings = Settings::load(path, registry.apps());
    if let Ok(settings) = &settings {
        check_storage(&mut findings, settings);
        for role in DatabaseRole::ALL {
            check_database(&mut findings, role, role.location(settings), path).await;
        }
    }
    if let Ok(project) = &project {
        check_steps(&mut findings, project, registry);
        for (subject, check) in heartbeat_check::check_all(project).await {
            match check {
                HeartbeatCheck::Understood(text) => findings.ok(&subject, text),
                HeartbeatCheck::UnknownService(remark) => {
                    findings.add(Verdict::Note, &subject, remark.text, remark.fix)
                }
                HeartbeatCheck::Unreachable(remark) => findings.problem(&subject, remark.text, remark.fix),
            }
        }
    }
    check_telegram(&mut findings).await;
    if let Ok(settings) = &settings {
        check_channels(&mut findings, settings).await;
    }
    findings.0
}

/// Checks each folder that holds a SQLite file.
fn check_storage(findings: &mut Findings, settings: &Settings) {
    let files: Vec<&Path> = DatabaseRole::ALL.iter().filter_map(|role| role.location(settings).file()).collect();
    let mut folders: Vec<&Path> = files.iter().filter_map(|file| file.parent()).collect();
    folders.dedup();
    for folder in folders {
        check_mount(findings, folder);
        check_space(findings, folder);
        check_ownership(findings, folder, &files);
    }
}

/// `folder`, or if that is yet to be made, the nearest folder around it.
fn nearest_existing(folder: &Path) -> &Path {
    folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder)
}

fn check_mount(findings: &mut Findings, folder: &Path) {
    let Some(mount) = Mount::of(folder) else { return };
    let name = folder.display();
    if mount.is_throwaway() {
        let text = format!("{name} is lost when the container is recreated");
        findings.problem("mount", text, "mount a named volume on it");
    } else if mount.is_shared() {
        let text = format!("{name} is a shared mount ({}), so SQLite uses its slower, safe journal", mount.kind);
        findings.add(Verdict::Note, "mount", text, "use a named volume");
    } else {
        findings.ok("mount", format!("{name} is on {}", mount.kind));
    }
}

fn check_space(findings: &mut Findings, folder: &Path) {
    let Ok(space) = nix::sys::statvfs::statvfs(nearest_existing(folder)) else { return };
    let free = space.blocks_available() * space.fragment_size();
    let text = format!("{} free in {}", indicatif::DecimalBytes(free), folder.display());
    if free < LOW_SPACE_BYTES {
        findings.problem("space", text, "free some, or move the data to a larger disk");
    } else {
        findings.ok("space", text);
    }
}

fn check_ownership(findings: &mut Findings, folder: &Path, databases: &[&Path]) {
    // By prefix, so that SQLite's `-wal` and `-shm` files count too.
    let is_database_file = |path: &PathBuf| {
        databases.iter().any(|file| path.as_os_str().as_bytes().starts_with(file.as_os_str().as_bytes()))
    };
    let contents = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut needed = std::iter::once(nearest_existing(folder).to_owned()).chain(contents.filter(is_database_file));
    let name = folder.display();
    let user = Uid::effective();
    match needed.find(|path| access(path, AccessFlags::W_OK).is_err()) {
        None => findings.ok("ownership", format!("user {user} can write to {name}")),
        Some(path) => {
            let owner = path.metadata().map_or(0, |file| file.uid());
            findings.problem(
                "ownership",
                format!("user {user} cannot write to {}, which user {owner} owns", path.display()),
                format!("as root, run: chown -R {user} {name}; and check that it is not mounted read-only"),
            );
        }
    }
}

async fn check_database(findings: &mut Findings, role: DatabaseRole, location: &Location, config: &Path) {
    let subject = role.name();
    if role == DatabaseRole::Data && location.file().is_some_and(|file| !file.exists()) {
        return findings.ok(subject, format!("{location} is made by the first step that uses it"));
    }
    match keeps_a_write(role, location, config).await {
        Ok(true) => findings.ok(subject, format!("{location} kept a write, and a fresh process read it back")),
        Ok(false) => findings.problem(
            subject,
            format!("a fresh process did not see a write to {location}"),
            "move it to a named volume or a local disk",
        ),
        Err(mut error) => {
            let fix = error.take_remedy().unwrap_or_else(|| database_fix(location, &error).to_owned());
            findings.problem(subject, &error, fix);
        }
    }
}

/// Commits a random token, and says whether another process can then read it.
async fn keeps_a_write(role: DatabaseRole, location: &Location, config: &Path) -> db::Result<bool> {
    if role == DatabaseRole::Ledger {
        Ledger::new(location.clone()).read().await?;
    }
    let token = uuid::Uuid::new_v4().to_string();
    let mut database = Database::open(location, LOCK_TIMEOUT).await?;
    database.begin().await?;
    let table = match role {
        DatabaseRole::Data => database.ensure_state_table(PROBE_TABLE, "token TEXT").await?,
        DatabaseRole::Ledger => {
            let table = probe_table(role, location);
            database.ensure_table(&table, "token TEXT").await.map(|()| table)?
        }
    };
    database.execute(&format!("INSERT INTO {table} VALUES ($1)"), &[(&token).into()]).await?;
    database.commit().await?;
    let read = Role::Entry.command().arg("-c").arg(config).args(["doctor", "--read-back", role.name()]).output();
    database.batch(&format!("DROP TABLE {table}")).await?;
    database.close().await;
    Ok(read.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(&token)))
}

/// What the other process of `keeps_a_write` does: it returns the tokens that it can see.
pub async fn read_back(settings: &Settings, role: DatabaseRole) -> db::Result<String> {
    let mut database = Database::open(role.location(settings), LOCK_TIMEOUT).await?;
    let found = if role == DatabaseRole::Data { database.find_state_table(PROBE_TABLE).await? } else { None };
    let table = found.unwrap_or_else(|| probe_table(role, role.location(settings)));
    let tokens = database.query(&format!("SELECT token FROM {table}"), &[]).await?;
    Ok(tokens.iter().flatten().map(ToString::to_string).collect())
}

/// The ledger's role may have no other schema to write in than the ledger's.
fn probe_table(role: DatabaseRole, location: &Location) -> String {
    match role {
        DatabaseRole::Ledger if location.is_postgres() => format!("{}.{PROBE_TABLE}", crate::ledger::POSTGRES_SCHEMA),
        _ => PROBE_TABLE.to_owned(),
    }
}

/// The likely remedy for an error that brings none of its own.
fn database_fix(location: &Location, error: &DatabaseError) -> &'static str {
    let is_loopback = ["//localhost:", "//127.", "//[::1]"].iter().any(|host| location.to_string().contains(host));
    match location {
        Location::Sqlite(_) if error.is_transient() => "a step is writing to it; try again when that has ended",
        Location::Sqlite(_) => "check the folder's owner and free space, and that the file is a SQLite database",
        Location::Postgres(_) if !error.is_transient() => {
            "check the user, password and database in the URL, and that the user may create tables"
        }
        Location::Postgres(_) if is_loopback && machine::in_container() => {
            "in a container, localhost is the container itself; name the database's Compose service, or host.docker.internal"
        }
        Location::Postgres(_) => "check the host and port in the URL, and that the server is running",
    }
}

fn check_steps(findings: &mut Findings, project: &Project, registry: &Registry) {
    let dir = &project.settings.dir;
    let before = findings.0.len();
    for pipeline in &project.pipelines {
        for definition in &pipeline.steps {
            let problem =
                registry.build(&mut Keys::new(&definition.keys, dir)).ok().and_then(|step| step.diagnose(dir));
            if let Some(problem) = problem {
                findings.split_problem_and_fix(&format!("step {}/{}", pipeline.name, definition.name), problem);
            }
        }
    }
    if findings.0.len() == before {
        findings.ok("steps", "the program that each command starts with is there");
    }
}

async fn check_telegram(findings: &mut Findings) {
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
        Err(error) => return findings.split_problem_and_fix("telegram", error),
    };
    if let Err(error) = check_bot(findings, &bot).await {
        report_refusal(findings, "telegram", error.into());
    }
}

async fn check_bot(findings: &mut Findings, bot: &BotApi) -> Result<(), TelegramError> {
    let name = format!("@{}", bot.call("getMe", &json!({})).await?["username"].as_str().unwrap_or_default());
    findings.ok("token", format!("the bot is {name}"));
    if config::variable("TELEGRAM_CHAT_ID").is_none() {
        let fix = match recent_chats(bot).await? {
            chats if chats.is_empty() => format!("send {name} /start, and run `etld doctor` again to see the id"),
            chats => format!("these chats have written to {name}; set one: {}", chats.join(", ")),
        };
        findings.problem("chat", "TELEGRAM_CHAT_ID is not set", fix);
        return Ok(());
    }
    match TelegramChat::from_environment() {
        Ok(Some(chat)) => match (chat.send(&test_message("chat")).await, chat.supergroup.new_id.get()) {
            (Err(refusal), _) => report_refusal(findings, "telegram", refusal),
            (Ok(()), Some(id)) => {
                findings.add(Verdict::Note, "chat", TelegramError::Migrated(id), format!("set TELEGRAM_CHAT_ID={id}"))
            }
            (Ok(()), None) => findings.ok("chat", format!("a test message was sent to {}", chat.chat)),
        },
        Ok(None) => {}
        Err(error) => findings.split_problem_and_fix("telegram", error),
    }
    Ok(())
}

async fn check_channels(findings: &mut Findings, settings: &Settings) {
    let bot = BotApi::from_environment().unwrap_or_default();
    for settings in &settings.channels {
        let subject = format!("channel {}", settings.name);
        let Some(channel) = channels::open(&settings.service, bot.as_ref()) else {
            findings.problem(&subject, "there is no bot to send with", "set TELEGRAM_BOT_TOKEN");
            continue;
        };
        match channel.send(&test_message("channel")).await {
            Ok(()) => findings.ok(&subject, "a test message was accepted"),
            Err(refusal) => report_refusal(findings, &subject, refusal),
        }
    }
}

fn test_message(place: &str) -> Message {
    Message::new(Severity::Info, format!("✅ etld doctor: messages reach this {place}"))
}

fn report_refusal(findings: &mut Findings, subject: &str, refusal: Refusal) {
    match refusal {
        Refusal::Blocked { cause, fix } => findings.problem(subject, cause, fix),
        Refusal::Content(cause) => findings.problem(subject, cause, "check the channel's `type` and address"),
        other => findings.problem(subject, other, "check this machine's network and any proxy, and try again"),
    }
}

/// The chats that have written to the bot. `getUpdates` with no offset confirms no update, so a
/// program that is polling the bot still gets them all.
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
