//! Turns a crontab into a config: a pipeline for each job, whose command runs as cron ran it.
//!
//! A line that cannot be converted is named in the notes, and stays in the config as a comment.

mod line;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use self::line::{Line, first_word};
use crate::base::schedule::Schedule;
use crate::base::template::{self, Template};
use crate::base::zone::Zone;
use crate::base::{os, redact, text};
use crate::config::{self, AppConfig};
use crate::engine::operations::{OperationError, Result};

/// Accounts that jobs often run as, and that nobody would mean as a program.
const USERS: [&str; 7] = ["root", "www-data", "nobody", "postgres", "ubuntu", "ec2-user", "pi"];
/// Words that stand before the program that a job is about.
const WRAPPERS: [&str; 16] = [
    "cd", "test", "sleep", "command", "source", "export", "exec", "if", "for", "env", "nice", "ionice", "flock",
    "timeout", "sudo", "umask",
];

#[derive(Default)]
pub struct Converted {
    pub config: String,
    /// Lines for `.env.example`.
    pub variables: String,
    pub notes: Vec<String>,
}

/// Whether each job names a user before its command, as in /etc/crontab.
#[derive(Clone, Copy, PartialEq)]
pub enum UserColumn {
    Present,
    /// Judge by the file's path and its jobs.
    Detect,
}

pub fn read(path: &Path, user_column: UserColumn, apps: &[AppConfig]) -> Result<Converted> {
    let text = config::read_text(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
        .map_err(|error| OperationError::Usage(format!("cannot read {}: {error}", path.display())))?;
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    let has_users = user_column == UserColumn::Present
        || path.ends_with("etc/crontab")
        || path.parent().is_some_and(|folder| folder.ends_with("cron.d"))
        || lines
            .iter()
            .any(|line| matches!(Line::parse(line), Line::Job { rest, .. } if USERS.contains(&first_word(rest).0)));

    // An application's variables start with the name of its table.
    let owners = apps.iter().map(|app| app.table.name).chain(["telegram"]);
    let reserved_prefixes = owners.map(|owner| format!("{}_", owner.to_uppercase())).collect();
    let mut converter = Converter { has_users, reserved_prefixes, local_zone: local_zone(), ..Converter::default() };
    for (index, line) in lines.into_iter().enumerate() {
        converter.line_number = index + 1;
        converter.convert(line);
        // Each job repeats the variables above it, so the config can outgrow the crontab many times over.
        if converter.converted.config.len() as u64 > config::MAX_BYTES {
            return Err(OperationError::Usage(format!(
                "{} makes a config over the limit of 16 MiB; split it",
                path.display()
            )));
        }
    }
    converter.finish(path)
}

/// The zone that cron keeps to, if it runs on this machine.
fn local_zone() -> Zone {
    let name = config::variable("TZ").or_else(|| iana_time_zone::get_timezone().ok());
    name.and_then(|name| Zone::parse(&name).ok()).unwrap_or_default()
}

#[derive(Default)]
struct Converter {
    converted: Converted,
    has_users: bool,
    /// How the names of the variables that etld itself reads from `.env` begin.
    reserved_prefixes: Vec<String>,
    local_zone: Zone,
    used_local_zone: bool,
    line_number: usize,
    /// The variables set so far, as the config is to spell them.
    env: BTreeMap<String, String>,
    cron_zone: Option<String>,
    /// The variables whose values the user is told to put in `.env`.
    moved_to_env_file: HashSet<String>,
    /// How many pipelines are named after each program.
    names: HashMap<String, usize>,
}

impl Converter {
    fn convert(&mut self, line: &str) {
        match Line::parse(line) {
            Line::Blank => {}
            Line::Comment => self.comment(line),
            Line::Variable { name, value } => self.set(name, value),
            Line::Job { schedule, rest } => {
                if let Err(cause) = self.add_job(&schedule, rest) {
                    self.note(&format!("NOT CONVERTED: {cause}"));
                    self.comment(&format!("# {line}"));
                }
            }
        }
    }

    fn set(&mut self, name: &str, value: &str) {
        match name {
            "CRON_TZ" => {
                self.cron_zone = if value.is_empty() { None } else { Some(value.to_owned()) };
                return self.note(
                    "CRON_TZ sets the `timezone` of the jobs below, as under cronie; \
                     Debian's and Ubuntu's cron ignore it, and ran them in the machine's zone",
                );
            }
            "MAILTO" | "MAILFROM" | "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                return self.note(&format!("{name} is not used: etld sends no mail, and reports on Telegram"));
            }
            "RANDOM_DELAY" => return self.note("RANDOM_DELAY is not used: jobs start on time"),
            "TZ" => self.note("TZ reaches the commands, and does not move their schedules; `timezone` does that"),
            _ => {}
        }
        let spelling = if redact::holds_secret(name, value) || has_placeholder(value) {
            // In `.env`, a name that etld itself reads, or that the crontab has set before, would clash.
            let is_taken = self.reserved_prefixes.iter().any(|prefix| name.starts_with(prefix))
                || self.moved_to_env_file.contains(name);
            let variable = if is_taken { format!("{name}_{}", self.line_number) } else { name.to_owned() };
            self.note(&format!("the value of {name} does not belong in etld.toml; put it in .env as {variable}"));
            self.converted.variables += &format!("# From line {} of the crontab.\n#{variable}=\n", self.line_number);
            self.moved_to_env_file.insert(name.to_owned());
            format!("{{{{ env.{variable} }}}}")
        } else {
            value.to_owned()
        };
        self.env.insert(name.to_owned(), spelling);
    }

    fn add_job(&mut self, schedule: &str, rest: &str) -> std::result::Result<(), String> {
        let zone = self.cron_zone.as_deref().map_or(Ok(self.local_zone), Zone::parse);
        let zone = zone.map_err(|cause| format!("CRON_TZ {cause}"))?;
        let at_boot = schedule == "@reboot";
        let schedule = if at_boot { "manual" } else { schedule };
        let (user, command) = if self.has_users { first_word(rest) } else { ("", rest) };
        if command.is_empty() {
            return Err(format!(
                "a job needs a schedule, {}and a command",
                if self.has_users { "a user " } else { "" }
            ));
        }
        if line::is_schedule_field(first_word(rest).0) {
            return Err("the schedule has more than cron's five fields, and crons disagree on whether \
                        it starts with seconds or ends with a year; in etld.toml, six fields start with seconds"
                .to_owned());
        }
        let ambiguities = Schedule::parse(schedule, zone)?.ambiguities();
        if user.contains(['/', '=']) {
            return Err("it names no user, where the other jobs do".to_owned());
        }
        let script = line::script(command)?;
        if has_placeholder(&script) {
            return Err("etld would take its {{ … }} for a placeholder; move the command into a script".to_owned());
        }

        let name = self.name_for(command);
        self.note_user(&name, user, command);
        ambiguities.iter().for_each(|ambiguity| self.note(ambiguity));
        if schedule.contains('+') {
            self.note(
                "the + makes the day and the weekday both have to match, as under Debian's cron and cronie; \
                 without it either is enough, as under some other crons",
            );
        }
        if command.contains(r"\\") {
            self.note(r"\\ in the command has become \, as under Debian's cron; cronie and BusyBox keep both");
        }
        if script.contains('\n') {
            self.note("what follows the first % is the command's input, as under cron; a percent sign is written \\%");
        }
        if at_boot {
            self.note(&format!("@reboot is NOT CONVERTED: {name} runs only when you ask, with `etld run {name}`"));
        }
        self.used_local_zone |= self.cron_zone.is_none();
        self.write_pipeline(&name, schedule, zone, &script);
        Ok(())
    }

    /// Notes that a job's user is dropped, or that its first word may be a user that was taken for a program.
    fn note_user(&mut self, name: &str, user: &str, command: &str) {
        let (program, arguments) = first_word(command);
        if !user.is_empty() {
            self.note(&format!("{name} ran as {user}, and now runs as the user that etld runs as"));
        } else if program.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            && !arguments.is_empty()
            && !WRAPPERS.contains(&program)
            && os::find_program(program).is_none()
        {
            self.note(&format!("{program} is not a program here; if it is a user, convert again with --user-column"));
        }
    }

    fn write_pipeline(&mut self, name: &str, schedule: &str, zone: Zone, script: &str) {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        // `run` is written as an array: etld runs a string under -e and pipefail, and cron sets neither.
        let shell = quoted(self.env.get("SHELL").map_or("/bin/sh", String::as_str));
        let mut text = format!(
            "\n[[pipeline]]\nname = \"{name}\"\nschedule = {}\ntimezone = \"{zone}\"\n\n\
             [[pipeline.step]]\nname = \"run\"\nkind = \"command\"\nrun = [{shell}, \"-c\", {}]\n",
            quoted(schedule),
            quoted(script)
        );
        if let Some(home) = self.env.get("HOME") {
            text += &format!("dir = {}\n", quoted(home));
        }
        text.extend(self.env.iter().map(|(name, value)| format!("env.{name} = {}\n", quoted(value))));
        self.converted.config += &(text + "\n");
    }

    /// Names a job after its script or program, as `backup` for `cd /srv && python3 backup.py`.
    fn name_for(&mut self, command: &str) -> String {
        let scripts = [".sh", ".py", ".php", ".rb", ".js", ".pl", ".R"];
        let script = command.split_whitespace().find(|word| scripts.iter().any(|ending| word.ends_with(ending)));
        let programs = command
            .split([';', '&', '|', '('])
            .flat_map(|part| part.split_whitespace().find(|word| !word.contains('=')));
        let mut programs = programs.filter(|word| !WRAPPERS.contains(word) && word.contains(char::is_alphabetic));
        let stem = script.or_else(|| programs.next()).and_then(|word| Path::new(word).file_stem()?.to_str());
        let parts =
            stem.unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let mut name = parts.collect::<Vec<_>>().join("_");
        name.truncate(40);
        if name.is_empty() {
            name.push_str("job");
        }
        match self.names.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name,
            count => format!("{name}-{count}"),
        }
    }

    fn note(&mut self, text: &str) {
        let note = format!("line {}: {text}", self.line_number);
        self.comment(&format!("# {note}"));
        self.converted.notes.push(note);
    }

    fn comment(&mut self, line: &str) {
        self.converted.config += &(line.replace(char::is_control, " ") + "\n");
    }

    fn finish(self, path: &Path) -> Result<Converted> {
        let Converted { config, variables, mut notes } = self.converted;
        let jobs: usize = self.names.values().sum();
        if jobs == 0 {
            notes.insert(0, format!("{} has no job that can be converted", path.display()));
            return Err(OperationError::Usage(notes.join("\n")));
        }
        notes.insert(0, format!("Made {}.", text::count(jobs, "pipeline")));
        if self.used_local_zone {
            let zone = self.local_zone;
            notes.push(format!(
                "Schedules are in {zone}, the zone here. If cron's was another, correct each `timezone`."
            ));
        }
        let differences = [
            "Unlike under cron, a job is stopped after 1 h (`timeout`), and runs late if etld was down (`catch_up`).",
            "It starts in the project's folder unless HOME was set (`dir`). In Docker, mount or install what it uses.",
            "Take the jobs out of the crontab when etld has them, or they will run twice.",
        ];
        notes.extend(differences.map(String::from));
        Ok(Converted { config: format!("# Converted from a crontab.\n\n{}\n", config.trim()), variables, notes })
    }
}

fn has_placeholder(text: &str) -> bool {
    template::first_known_placeholder(text, &[]).is_some() || Template::parse(text, &[]).is_err()
}
