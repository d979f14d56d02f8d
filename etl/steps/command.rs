//! `command`: runs a program or a shell script. Its exit code is the outcome.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::os::machine::FileVersion;
use crate::base::template::{self, Template};
use crate::base::{StepError, os, redact};
use crate::config::{self, ConfigTable, KeyError, Keys, declare_keys, key_type};
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "command", build, keys: &[key::ALL] };

declare_keys! {
    mod key {
        /// A string runs in bash; an array is executed directly. Exit code 99 means no data
        run: CommandLine;
        /// More variables
        env: Option<ConfigTable>;
        /// The working folder. Default: the config file's
        dir: Option<Template>;
        /// A file that must be new and not empty afterwards
        produces: Option<Template>;
    }
}

const NO_DATA: i32 = 99;

struct CommandStep {
    run: CommandLine,
    env: BTreeMap<String, Template>,
    dir: Option<Template>,
    produces: Option<Template>,
}

enum CommandLine {
    Script(String),
    Program(Vec<Template>),
}

key_type!(CommandLine, {"type": ["string", "array"], "items": {"type": "string"}}, CommandLine::read);

impl CommandLine {
    fn read(value: &serde_json::Value) -> Result<Self, String> {
        if value.is_array() {
            let words: Vec<Template> = config::deserialize(value)?;
            return if words.is_empty() {
                Err("is empty; name a program".to_owned())
            } else {
                Ok(Self::Program(words))
            };
        }
        let script = config::deserialize::<String>(value)?.replace("\r\n", "\n");
        if script.trim().is_empty() {
            return Err("is empty; write a command".to_owned());
        }
        if let Some(name) = template::first_known_placeholder(&script, &[]) {
            let variable = name.strip_prefix("env.").map_or_else(|| variable_for(name), str::to_owned);
            return Err(format!("a shell could take {{{{ {name} }}}} for code; write \"${variable}\" instead"));
        }
        Ok(Self::Script(script))
    }
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(CommandStep {
        run: keys.get(key::run)?,
        env: read_env(keys)?,
        dir: keys.get(key::dir)?,
        produces: keys.get(key::produces)?,
    }))
}

fn read_env(keys: &mut Keys) -> Result<BTreeMap<String, Template>, KeyError> {
    let mut env = BTreeMap::new();
    for (name, value) in keys.get(key::env)?.unwrap_or_default() {
        let template = Template::try_from(config::as_text(&value)).map_err(|cause| keys.error(key::env.name, cause))?;
        redact::register_variable(&name, &template.render(&|_| String::new()));
        env.insert(name, template);
    }
    Ok(env)
}

fn variable_for(name: &str) -> String {
    format!("ETLD_{}", name.to_uppercase())
}

#[async_trait::async_trait]
impl Step for CommandStep {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let dir = PathBuf::from(self.dir.as_ref().map_or(".".to_owned(), |dir| context.render(dir)));
        if !dir.is_dir() {
            return Err(StepError::Abort(format!("dir {} is not a folder", dir.display())));
        }
        let product =
            self.produces.as_ref().map(|path| dir.join(context.render(path)).components().collect::<PathBuf>());
        let before = product.as_deref().and_then(FileVersion::of);

        let mut command = self.command(context);
        let status = run_to_end(command.current_dir(dir))?;
        let ending = os::describe_end(status);
        match status.code() {
            Some(0) => product.map_or(Ok(()), |path| check_product(&path, before)),
            Some(NO_DATA) => Err(StepError::NoData(ending)),
            Some(126) => Err(StepError::Abort(format!("{ending}: a command is not executable"))),
            Some(127) => Err(StepError::Abort(format!("{ending}: a command was not found"))),
            _ => Err(StepError::Retryable(ending)),
        }
    }

    fn diagnose(&self, dir: &Path) -> Option<String> {
        // A word that depends on the run, or that a shell would expand, cannot be judged ahead of it.
        let fixed = |template: &Template| template.render(&|_| "$".to_owned());
        let is_plain = |word: &String| word.chars().all(|c| c.is_alphanumeric() || "_-./+".contains(c));
        let dir = dir.join(Some(self.dir.as_ref().map(fixed).unwrap_or_default()).filter(is_plain)?);
        let words: Vec<String> = match &self.run {
            CommandLine::Program(words) => words.iter().map(fixed).collect(),
            CommandLine::Script(script) => {
                script.lines().find(|line| !line.trim().is_empty())?.split_whitespace().map(String::from).collect()
            }
        };
        let program = words.first().filter(|word| is_plain(word))?;
        let script = words
            .get(1)
            .filter(|word| is_plain(word) && [".py", ".sh", ".js", ".rb", ".R"].iter().any(|end| word.ends_with(end)));
        let ask = shell("command -v -- \"$0\"");
        let shell_knows =
            || Command::new(&ask[0]).args(&ask[1..]).arg(program).output().is_ok_and(|answer| answer.status.success());
        if !dir.is_dir() {
            Some(format!("dir {} is not a folder; make it, or correct the key", dir.display()))
        } else if program.contains('/') && !os::is_executable(&dir.join(program)) {
            Some(format!("{program} is missing or not executable; check the path, and chmod +x it"))
        } else if !program.contains('/') && !shell_knows() {
            Some(format!("{program} is not on PATH; install it in the image, or give its path"))
        } else {
            script
                .filter(|script| !dir.join(script).exists())
                .map(|script| format!("{script} is not in {}; check the path and the mount", dir.display()))
        }
    }
}

impl CommandStep {
    fn command(&self, context: &Context) -> Command {
        let words = match &self.run {
            CommandLine::Program(words) => words.iter().map(|word| context.render(word)).collect(),
            CommandLine::Script(script) => shell(script),
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        // Python holds its output back when it writes to a pipe.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        command.envs(template::RUN_NAMES.map(|name| (variable_for(name), context.value(name).to_string())));
        let setup = context.setup();
        command.env("ETLD_STEP", context.step_name()).env("ETLD_ATTEMPT", setup.attempt.to_string());
        command
            .env("ETLD_DATABASE", setup.database.url())
            .envs(setup.database.file().map(|path| ("ETLD_DATABASE_PATH", path)));
        command.envs(self.env.iter().map(|(name, value)| (name, context.render(value))));
        command
    }
}

fn shell(script: &str) -> Vec<String> {
    match os::find_program("bash") {
        Some(_) => ["bash", "-e", "-o", "pipefail", "-c", script].map(String::from).into(),
        // Not every sh has pipefail, and asking one that lacks it ends the shell.
        None => ["sh", "-e", "-c", &format!("if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi; {script}")]
            .map(String::from)
            .into(),
    }
}

/// Waits for the command, reaping its orphans on the way. This blocks, as a worker has no other job.
fn run_to_end(command: &mut Command) -> Result<ExitStatus, StepError> {
    // The command gets SIGTERM as well, and the worker must outlive its clean-up.
    let stopped = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, stopped.clone())
        .map_err(|error| StepError::Retryable(error.to_string()))?;
    os::tie_to_this_thread(command);
    let pid = command.spawn().map_err(|error| cannot_start(command, &error))?.id();
    let mut ended = std::iter::from_fn(os::wait_for_any_child);
    let status = ended.find(|(child, _)| child.as_raw() as u32 == pid).map(|(_, status)| status);
    if stopped.load(Ordering::SeqCst) {
        ended.for_each(drop);
        // After SIGTERM, exit code 0 says that the clean-up went well, not that the work is done.
        return Err(StepError::Retryable("was stopped by SIGTERM".to_owned()));
    }
    status.ok_or_else(|| StepError::Retryable("its exit code was lost".to_owned()))
}

fn cannot_start(command: &Command, error: &std::io::Error) -> StepError {
    let program = command.get_program().to_string_lossy();
    let exists = command.get_current_dir().is_some_and(|dir| dir.join(&*program).is_file());
    StepError::Abort(match error.kind() {
        ErrorKind::NotFound if exists && !program.contains('/') => {
            format!("{program} was not found on PATH; write ./{program}")
        }
        ErrorKind::NotFound if exists => format!(
            "the interpreter on the #! line of {program} was not found; check it, and that lines do not end in CRLF"
        ),
        ErrorKind::NotFound => format!("{program} was not found"),
        ErrorKind::PermissionDenied => format!("{program} is not executable; chmod +x it"),
        _ if error.raw_os_error().is_some_and(|code| [nix::libc::EAGAIN, nix::libc::ENOMEM].contains(&code)) => {
            return StepError::Retryable(format!("{program} could not be started: {error}"));
        }
        _ => format!("{program} could not be started: {error}"),
    })
}

fn check_product(path: &Path, before: Option<FileVersion>) -> Result<(), StepError> {
    let fault = match FileVersion::of(path) {
        None => "was not made",
        after if after == before => "was not written again",
        Some(FileVersion { bytes: 0, .. }) => "is empty",
        Some(_) => return Ok(()),
    };
    Err(StepError::Retryable(format!("exited with code 0, but {} {fault}", path.display())))
}
