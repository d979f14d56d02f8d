//! Chat commands and buttons: `operations`, worded for a phone. Their text only ever picks a pipeline or a run.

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
const COMMANDS: [MenuItem; 8] = [
    ("status", "each pipeline's last and next run"),
    ("history", "the latest runs"),
    ("logs", "what a run printed"),
    ("run", "run a pipeline now"),
    ("resume", "go on with a run that failed"),
    ("cancel", "stop the current run"),
    ("pause", "skip a pipeline's slots"),
    ("unpause", "run it on schedule again"),
];
const DOUBLE_PRESS: Duration = Duration::from_secs(5);

struct CommandRequest<'a> {
    bot: &'a Bot,
    conversation: &'a Conversation,
    project: &'a Project,
    id: i64,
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
        &COMMANDS
    }

    fn takes(&self, content: &UpdateContent) -> bool {
        matches!(content, UpdateContent::Press { .. })
    }

    fn hears_groups(&self) -> bool {
        true
    }

    async fn serve(&self, bot: &Bot, conversation: &Conversation) {
        serve(bot, conversation).await;
    }
}

async fn serve(bot: &Bot, conversation: &Conversation) {
    let mut last_press = None::<(String, Instant)>;
    loop {
        let waiting = async { bot.daemon.ledger.read().await?.received::<Update>(QUEUE).await };
        for (id, _, update) in waiting.await.unwrap_or_default() {
            let request = CommandRequest { bot, conversation, project: &bot.daemon.project(), id };
            let done = match &update.body {
                UpdateContent::Command { name, arguments } => request.command(name, arguments, &update).await,
                UpdateContent::Press { id, data } => {
                    // This only stops the button's spinner, so it is not waited for.
                    let (telegram, answer) = (conversation.telegram().bot.clone(), json!({"callback_query_id": id}));
                    tokio::task::spawn_local(async move { telegram.call("answerCallbackQuery", &answer).await });
                    let repeats = last_press
                        .replace((data.clone(), Instant::now()))
                        .is_some_and(|(last, at)| last == *data && at.elapsed() < DOUBLE_PRESS);
                    if repeats { request.answer(None).await } else { request.press(data).await }
                }
                _ => request.answer(None).await,
            };
            let done = match done {
                Err(OperationError::Usage(why) | OperationError::AlreadyRunning(why) | OperationError::Failed(why)) => {
                    request.answer(Some(reply(in_chat(&why)))).await
                }
                done => done,
            };
            if let Err(error) = done {
                tracing::warn!("a chat command waits: {error}");
                last_press = None;
                break;
            }
        }
        conversation.wait_for_updates(LOOK_AGAIN).await;
    }
}

/// Advice for a shell, as advice for a chat.
fn in_chat(text: &str) -> String {
    COMMANDS
        .iter()
        .fold(text.replace('`', ""), |text, (name, _)| text.replace(&format!("etld {name}"), &format!("/{name}")))
}

impl CommandRequest<'_> {
    async fn command(&self, name: &str, arguments: &[String], update: &Update) -> Result<()> {
        let (ledger, first) = (&self.bot.daemon.ledger, arguments.first().map(String::as_str));
        let run_id = || {
            first
                .map(|word| {
                    word.trim_start_matches('#').parse().map_err(|_| {
                        OperationError::Usage(format!("/{name} takes a run's number; /history lists them"))
                    })
                })
                .transpose()
        };
        let acts = matches!(name, "run" | "resume" | "cancel" | "pause" | "unpause");
        if acts && let Some(refusal) = refusal_if_stale(name, update, clock::now()) {
            return self.answer(Some(refusal)).await;
        }
        if acts && arguments.len() > 1 {
            return Err(OperationError::Usage(format!("/{name} takes one word at most")));
        }
        let message = match name {
            "status" => self.status().await?,
            "history" => history(&inspect::history(ledger, first, 10).await?),
            "logs" => self.logs(run_id()?, arguments.get(1).map(String::as_str)).await?,
            "run" => {
                return self
                    .start(Start::New { pipeline: self.project.choose(first)?.clone(), date: None, only: None })
                    .await;
            }
            "resume" => return self.start(launch::to_resume(ledger, self.project, run_id()?).await?).await,
            "cancel" | "pause" | "unpause" => return self.control(name, &self.project.choose(first)?.name).await,
            _ => self.bot.help(self.conversation, name),
        };
        self.answer(Some(message)).await
    }

    async fn press(&self, data: &str) -> Result<()> {
        match Button::parse(data) {
            Some(Button::Logs(id)) => self.answer(Some(self.logs(Some(id), None).await?)).await,
            Some(pressed @ Button::Resume(id, _)) => {
                if Button::resume(&inspect::find_run(&self.bot.daemon.ledger, Some(id)).await?) != pressed {
                    return Err(OperationError::Usage(format!(
                        "Run {id} has been resumed since that message; see /status"
                    )));
                }
                self.start(launch::to_resume(&self.bot.daemon.ledger, self.project, Some(id)).await?).await
            }
            None => self.answer(None).await,
        }
    }

    async fn answer(&self, message: Option<Message>) -> Result<()> {
        self.conversation.commit_answer(self.bot.daemon.ledger.write().await?, self.id, message, None).await?;
        Ok(())
    }

    /// The run is recorded in the transaction that settles the update, so it starts exactly once.
    async fn start(&self, start: Start) -> Result<()> {
        let (ledger, name) = (&self.bot.daemon.ledger, start.pipeline().name.clone());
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
            let told = reply(format!("▶️ {name} is running, as run {}", plan.run.id));
            Ok(self.conversation.commit_answer(session, self.id, Some(told), None).await?.then_some(plan))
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

    async fn control(&self, action: &str, name: &str) -> Result<()> {
        let mut session = self.bot.daemon.ledger.write().await?;
        let said = match action {
            "cancel" => control::cancel(&mut session, name)
                .await?
                .map_or(format!("{name} is not running"), |run| format!("Stopping run {} of {name}", run.id)),
            "pause" => in_chat(&control::pause(&mut session, name).await?),
            _ => in_chat(&control::unpause(&mut session, name).await?),
        };
        self.conversation.commit_answer(session, self.id, Some(reply(said)), None).await?;
        Ok(())
    }

    async fn status(&self) -> Result<Message> {
        let (status, now) = (inspect::status(self.project, &self.bot.daemon.ledger).await?, clock::now());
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
                format!("{}: {}\nnext: {}", entry.name, entry.last(now), entry.next(&pipeline.schedule, now)),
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
                summary::mark(run.status),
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
