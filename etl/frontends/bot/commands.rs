//! Chat commands and buttons: `engine::operations`, worded for a phone.
//!
//! An argument only ever chooses a pipeline, a run or a step. It never reaches a shell or SQL text.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::json;

use super::update::{Update, UpdateContent};
use super::{Bot, ChatHandler, Conversation, LOOK_AGAIN, MenuItem, refusal_if_stale, reply};
use crate::base::message::{Message, Style, Weight};
use crate::base::{clock, text};
use crate::config::{ConfigError, Settings};
use crate::engine::operations::launch::{self, Start};
use crate::engine::operations::{OperationError, Result, control, inspect};
use crate::engine::runner::{NotifyOverride, RunPlan};
use crate::ledger::{Queue, Run, StepStatus};
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::notices;
use crate::notify::summary::{self, Button};
use crate::step::pipeline::Project;

const QUEUE: Queue = Queue("commands");
const COMMANDS: [(ChatCommand, MenuItem); 8] = [
    (ChatCommand::Status, ("status", "each pipeline's last and next run")),
    (ChatCommand::History, ("history", "the latest runs")),
    (ChatCommand::Logs, ("logs", "what a run printed")),
    (ChatCommand::Run, ("run", "run a pipeline now")),
    (ChatCommand::Resume, ("resume", "go on with a run that failed")),
    (ChatCommand::Control(Control::Cancel), ("cancel", "stop the current run")),
    (ChatCommand::Control(Control::Pause), ("pause", "skip a pipeline's slots")),
    (ChatCommand::Control(Control::Unpause), ("unpause", "run it on schedule again")),
];
static MENU: LazyLock<[MenuItem; COMMANDS.len()]> = LazyLock::new(|| COMMANDS.map(|(_, item)| item));
/// A second press of the same button within this time is ignored.
const DOUBLE_PRESS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum ChatCommand {
    Status,
    History,
    Logs,
    Run,
    Resume,
    Control(Control),
}

/// The commands of `operations::control`.
#[derive(Clone, Copy)]
enum Control {
    Cancel,
    Pause,
    Unpause,
}

impl ChatCommand {
    fn named(name: &str) -> Option<Self> {
        COMMANDS.into_iter().find(|(_, (known, _))| *known == name).map(|(command, _)| command)
    }

    fn is_read_only(self) -> bool {
        matches!(self, Self::Status | Self::History | Self::Logs)
    }
}

/// One update from the inbox, while it is being handled.
struct CommandRequest<'a> {
    bot: &'a Bot,
    conversation: &'a Conversation,
    project: &'a Project,
    update_id: i64,
}

struct ButtonPress {
    data: String,
    at: Instant,
}

pub struct CommandHandler;

#[async_trait::async_trait(?Send)]
impl ChatHandler for CommandHandler {
    fn queue(&self) -> Queue {
        QUEUE
    }

    fn chat(&self, settings: &Settings) -> std::result::Result<Option<TelegramChat>, ConfigError> {
        if settings.telegram.commands { TelegramChat::from_environment() } else { Ok(None) }
    }

    fn commands(&self) -> &'static [MenuItem] {
        &*MENU
    }

    fn takes(&self, content: &UpdateContent) -> bool {
        matches!(content, UpdateContent::Press { .. })
    }

    fn hears_groups(&self) -> bool {
        true
    }

    async fn serve(&self, bot: &Bot, conversation: &Conversation) {
        let mut last_press = None;
        loop {
            let waiting = async { bot.daemon.ledger.read().await?.received::<Update>(QUEUE).await };
            for (update_id, _, update) in waiting.await.unwrap_or_default() {
                let request = CommandRequest { bot, conversation, project: &bot.daemon.project(), update_id };
                if let Err(error) = request.handle(&update, &mut last_press).await {
                    tracing::warn!("a chat command waits: {error}");
                    // The update stays in the inbox, and its retry must not be taken for a double press.
                    last_press = None;
                    break;
                }
            }
            conversation.wait_for_updates(LOOK_AGAIN).await;
        }
    }
}

/// Rewords advice for the command line, such as `etld resume 3`, as `/resume 3`.
fn in_chat(text: &str) -> String {
    MENU.iter()
        .fold(text.replace('`', ""), |text, (name, _)| text.replace(&format!("etld {name}"), &format!("/{name}")))
}

/// The argument of the command `name`, as `212` or `#212`.
fn parse_run_id(name: &str, argument: Option<&str>) -> Result<Option<i64>> {
    let id = argument.map(|word| word.trim_start_matches('#').parse()).transpose();
    id.map_err(|_| OperationError::Usage(format!("/{name} takes a run's number; /history lists them")))
}

impl CommandRequest<'_> {
    /// Fails only when the ledger does. Any other error is the user's answer.
    async fn handle(&self, update: &Update, last_press: &mut Option<ButtonPress>) -> Result<()> {
        let handled = match &update.body {
            UpdateContent::Command { name, arguments } => self.command(name, arguments, update).await,
            UpdateContent::Press { id, data } => {
                self.stop_spinner(id);
                let previous = last_press.replace(ButtonPress { data: data.clone(), at: Instant::now() });
                let is_double = previous.is_some_and(|press| press.data == *data && press.at.elapsed() < DOUBLE_PRESS);
                if is_double { self.ignore().await } else { self.press(data).await }
            }
            _ => self.ignore().await,
        };
        match handled {
            Err(OperationError::Usage(why) | OperationError::AlreadyRunning(why) | OperationError::Failed(why)) => {
                self.answer(reply(in_chat(&why))).await
            }
            handled => handled,
        }
    }

    /// Telegram shows a spinner on a button until its press is answered. Nothing else depends on
    /// that, so the call is not waited for.
    fn stop_spinner(&self, press_id: &str) {
        let api = self.conversation.telegram().bot.clone();
        let parameters = json!({"callback_query_id": press_id});
        tokio::task::spawn_local(async move { api.call("answerCallbackQuery", &parameters).await });
    }

    async fn command(&self, name: &str, arguments: &[String], update: &Update) -> Result<()> {
        let Some(command) = ChatCommand::named(name) else {
            return self.answer(self.bot.help(self.conversation, name)).await;
        };
        if !command.is_read_only() {
            if let Some(refusal) = refusal_if_stale(name, update, clock::now()) {
                return self.answer(refusal).await;
            }
            if arguments.len() > 1 {
                return Err(OperationError::Usage(format!("/{name} takes one word at most")));
            }
        }
        let ledger = &self.bot.daemon.ledger;
        let first = arguments.first().map(String::as_str);
        match command {
            ChatCommand::Status => self.answer(self.status().await?).await,
            ChatCommand::History => self.answer(history(&inspect::history(ledger, first, 10).await?)).await,
            ChatCommand::Logs => {
                let step = arguments.get(1).map(String::as_str);
                self.answer(self.logs(parse_run_id(name, first)?, step).await?).await
            }
            ChatCommand::Run => {
                self.start(Start::New { pipeline: self.project.choose(first)?.clone(), date: None, only: None }).await
            }
            ChatCommand::Resume => {
                self.start(launch::to_resume(ledger, self.project, parse_run_id(name, first)?).await?).await
            }
            ChatCommand::Control(action) => self.control(action, &self.project.choose(first)?.name).await,
        }
    }

    async fn press(&self, data: &str) -> Result<()> {
        match Button::parse(data) {
            Some(Button::Logs(id)) => self.answer(self.logs(Some(id), None).await?).await,
            Some(pressed @ Button::Resume(id, _)) => {
                if Button::resume(&inspect::find_run(&self.bot.daemon.ledger, Some(id)).await?) != pressed {
                    return Err(OperationError::Usage(format!(
                        "Run {id} has been resumed since that message; see /status"
                    )));
                }
                self.start(launch::to_resume(&self.bot.daemon.ledger, self.project, Some(id)).await?).await
            }
            None => self.ignore().await,
        }
    }

    async fn answer(&self, message: Message) -> Result<()> {
        self.mark_handled(Some(message)).await
    }

    async fn ignore(&self) -> Result<()> {
        self.mark_handled(None).await
    }

    async fn mark_handled(&self, message: Option<Message>) -> Result<()> {
        self.conversation.commit_answer(self.bot.daemon.ledger.write().await?, self.update_id, message, None).await?;
        Ok(())
    }

    /// The run is recorded in the transaction that marks the update handled, so it starts exactly once.
    async fn start(&self, start: Start) -> Result<()> {
        let ledger = &self.bot.daemon.ledger;
        let name = start.pipeline().name.clone();
        let lease = launch::acquire(ledger, &name).await?;
        let begun = async {
            if let Some(abandoned) = launch::open_run(ledger, &name).await? {
                return Err(OperationError::AlreadyRunning(format!(
                    "run {} of {name} is being recovered; try again in a moment",
                    abandoned.id
                )));
            }
            let mut session = ledger.write_under(&lease).await?;
            let plan = start.begin(&mut session).await?;
            let started = reply(format!("▶️ {name} is running, as run {}", plan.run.id));
            Ok(self.conversation.commit_answer(session, self.update_id, Some(started), None).await?.then_some(plan))
        };
        match begun.await {
            Ok(Some(plan)) => {
                self.bot.daemon.launch(RunPlan { notify_override: NotifyOverride::Always, ..plan }, lease)
            }
            other => {
                lease.release().await;
                other?;
            }
        }
        Ok(())
    }

    async fn control(&self, action: Control, name: &str) -> Result<()> {
        let mut session = self.bot.daemon.ledger.write().await?;
        let answer = match action {
            Control::Cancel => control::cancel(&mut session, name)
                .await?
                .map_or(format!("{name} is not running"), |run| format!("Stopping run {} of {name}", run.id)),
            Control::Pause => in_chat(&control::pause(&mut session, name).await?),
            Control::Unpause => in_chat(&control::unpause(&mut session, name).await?),
        };
        self.conversation.commit_answer(session, self.update_id, Some(reply(answer)), None).await?;
        Ok(())
    }

    async fn status(&self) -> Result<Message> {
        let status = inspect::status(self.project, &self.bot.daemon.ledger).await?;
        let now = clock::now();
        let mut message = reply(if status.problems.is_empty() {
            "etld is running"
        } else {
            "⚠️ etld is running, with a problem"
        });
        message.push_paragraph(Weight::Failure, status.problems);
        for (entry, pipeline) in status.pipelines.iter().zip(&self.project.pipelines) {
            let weight = if entry.last_run.as_ref().is_none_or(|run| run.status.is_good()) {
                Weight::Routine
            } else {
                Weight::Warning
            };
            message.push(
                weight,
                Style::Paragraph,
                format!(
                    "{}: {}\nnext: {}",
                    entry.name,
                    entry.describe_last_run(now),
                    entry.describe_next_run(&pipeline.schedule, now)
                ),
            );
        }
        Ok(message)
    }

    async fn logs(&self, id: Option<i64>, step: Option<&str>) -> Result<Message> {
        let run = inspect::find_run(&self.bot.daemon.ledger, id).await?;
        let mut message = Message {
            more: Some(format!("etld logs {}", run.id)),
            ..reply(format!("Run {}: {}", run.id, summary::of(&run).headline))
        };
        for log in inspect::logs(&self.bot.daemon.ledger, &run, step).await? {
            let weight = if matches!(log.status, StepStatus::Ok | StepStatus::NoData) {
                Weight::Routine
            } else {
                Weight::Evidence
            };
            let text: Vec<String> = [log.output, log.message]
                .into_iter()
                .flatten()
                .filter(|text| !text.is_empty())
                .map(|text| text.trim_end().to_owned())
                .collect();
            if !text.is_empty() {
                message.push(weight, Style::Paragraph, &log.name);
                message.push(weight, Style::Tail, text.join("\n"));
            }
        }
        if message.blocks.is_empty() {
            message.push(Weight::Routine, Style::Line, "No output is stored for it.");
        }
        Ok(message)
    }
}

fn history(runs: &[Run]) -> Message {
    let mut message = reply(if runs.is_empty() {
        "Nothing has run yet".to_owned()
    } else {
        format!("The last {}", text::count(runs.len(), "run"))
    });
    for run in runs {
        message.push(
            Weight::Notable,
            Style::Line,
            format!(
                "{} {} {} {} · {}",
                summary::mark(run),
                run.id,
                run.pipeline,
                run.status.name(),
                run.detail.values.run_date
            ),
        );
        message.push(Weight::Routine, Style::Detail, crate::base::redact::excerpt(&notices::cause(run), 160));
    }
    message
}
