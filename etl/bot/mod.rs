//! Telegram's other direction: commands and the health journal.
//!
//! A poller stores each update before Telegram is told that it arrived. A desk for each lane then
//! takes them in order, and marks one done in the transaction that holds its effect and its reply.

mod commands;
mod entries;
mod poller;
mod update;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::poller::Poller;
use self::update::{Body, Update};
use crate::config::{ConfigError, Settings};
use crate::db::Result;
use crate::ledger::{Lane, Lease, Ledger, Session};
use crate::message::{Attachment, Message, Style, Weight};
use crate::outbox::Outbox;
use crate::pipeline::Project;
use crate::runner::Plan;
use crate::telegram::Telegram;

/// How soon an update that another replica stored, or that met an error, is looked at.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// What the bot needs of the daemon.
pub trait Host {
    fn project(&self) -> Rc<Project>;
    fn launch(self: Rc<Self>, plan: Plan, lease: Lease);
    /// Called when [`Bot::problems`] has something new to say.
    fn health_changed(&self);
}

pub struct Bot {
    host: Rc<dyn Host>,
    ledger: Rc<Ledger>,
    alerts: Rc<Outbox>,
    commands: Option<Desk>,
    journal: Option<Desk>,
    pollers: Vec<Poller>,
}

/// One lane: whom it listens to, and where its replies go.
struct Desk {
    lane: Lane,
    replies: Outbox,
    wake: Notify,
    problem: RefCell<Option<String>>,
    has_warned_of_stranger: Cell<bool>,
}

/// The bot and chat of each lane that the settings switch on.
pub fn lines(settings: &Settings) -> std::result::Result<[Option<Telegram>; 2], ConfigError> {
    let commands = if settings.telegram.commands { Telegram::from_environment()? } else { None };
    Ok([commands, settings.journal.as_ref().map(|_| Telegram::for_journal()).transpose()?])
}

impl Bot {
    pub fn new(host: Rc<dyn Host>, ledger: Rc<Ledger>, alerts: Rc<Outbox>) -> Self {
        let settings = &host.project().settings;
        let [commands, journal] = lines(settings).unwrap_or_default();
        let desk = |lane, telegram: Telegram| {
            telegram.bot.rotate_every(settings.telegram.rotate_client);
            let replies = Outbox::for_replies(lane, telegram);
            replies.attach(ledger.clone());
            Desk {
                lane,
                replies,
                wake: Notify::new(),
                problem: RefCell::default(),
                has_warned_of_stranger: Cell::default(),
            }
        };
        let (commands, journal) =
            (commands.map(|line| desk(Lane::Commands, line)), journal.map(|line| desk(Lane::Journal, line)));
        let mut pollers: Vec<Poller> =
            commands.iter().chain(&journal).map(|desk| Poller::new(desk.telegram().bot.clone())).collect();
        pollers.dedup_by(|a, b| a.id() == b.id());
        Self { host, ledger, alerts, commands, journal, pollers }
    }

    /// Listens until `stop`, and sends for ever: a reply cut off in flight would be sent twice.
    pub async fn serve(&self, stop: &CancellationToken) {
        let polling = join_all(self.pollers.iter().map(|poller| poller.serve(self)));
        let sending = join_all(self.desks().map(|desk| desk.replies.serve()));
        let commands = OptionFuture::from(self.commands.as_ref().map(|desk| commands::serve(self, desk)));
        let entries = OptionFuture::from(self.journal.as_ref().map(|desk| entries::serve(self, desk)));
        let listening = stop.run_until_cancelled(async { tokio::join!(polling, commands, entries) });
        tokio::join!(listening, sending, std::future::pending::<()>());
    }

    /// Waits up to `limit` for the replies that are queued to go out.
    pub async fn drained(&self, limit: Duration) {
        join_all(self.desks().map(|desk| desk.replies.drained(limit, false))).await;
    }

    pub fn problems(&self) -> Vec<String> {
        self.pollers
            .iter()
            .filter_map(Poller::problem)
            .chain(self.desks().filter_map(|desk| desk.problem.borrow().clone()))
            .collect()
    }

    fn desks(&self) -> impl Iterator<Item = &Desk> {
        self.commands.iter().chain(&self.journal)
    }

    /// The desk for an update that `bot` received. A stranger's has none.
    fn route(&self, bot: &str, update: &Update, moved_to: Option<i64>) -> Option<&Desk> {
        let hears = |desk: &&Desk| {
            desk.telegram().bot.id() == bot
                && (desk.telegram().chat.parse() == Ok(update.chat)
                    || (desk.lane == Lane::Commands && moved_to == Some(update.chat)))
        };
        let journal = self.journal.as_ref().filter(hears).filter(|_| update.is_private);
        let commands = self.commands.as_ref().filter(hears).filter(|desk| {
            let is_allowed = update.is_private
                || update.user.is_some_and(|user| self.host.project().settings.telegram.allowed_users.contains(&user));
            if !is_allowed
                && matches!(update.body, Body::Command { .. } | Body::Press { .. })
                && !desk.has_warned_of_stranger.replace(true)
            {
                tracing::warn!("a command from the group is ignored, as its sender is not in allowed_users");
            }
            is_allowed
        });
        match &update.body {
            // An edit of a command would carry it out again.
            Body::Command { .. } if update.is_edit => None,
            Body::Command { name, .. } if entries::COMMANDS.iter().any(|(known, _)| known == name) => {
                journal.or(commands)
            }
            Body::Command { .. } => commands.or(journal),
            Body::Press { .. } => commands,
            _ => journal,
        }
    }

    /// The commands of those desks that `shows` lets through, each with what it does.
    fn menu(&self, shows: impl Fn(&Desk) -> bool) -> Vec<(&'static str, &'static str)> {
        let own =
            |desk: &Desk| if desk.lane == Lane::Commands { &commands::COMMANDS[..] } else { &entries::COMMANDS[..] };
        self.desks().filter(|desk| shows(desk)).flat_map(own).copied().chain([("help", "what this bot does")]).collect()
    }

    /// The reply to /help, and to a command that is not known.
    fn help(&self, asked: &Desk, name: &str) -> Message {
        let is_here = |desk: &Desk| {
            (desk.telegram().bot.id(), &desk.telegram().chat) == (asked.telegram().bot.id(), &asked.telegram().chat)
        };
        let mut help = reply(if matches!(name, "help" | "start") {
            "etld".to_owned()
        } else {
            format!("I do not know /{}", crate::redact::excerpt(name, 40))
        });
        if self.journal.as_ref().is_some_and(is_here) {
            help.push(Weight::Routine, Style::Line, entries::HELP);
        }
        help.push_paragraph(Weight::Routine, self.menu(is_here).iter().map(|(name, does)| format!("/{name}: {does}")));
        help
    }
}

impl Desk {
    fn telegram(&self) -> &Telegram {
        self.replies.telegram().expect("a desk has a bot")
    }

    async fn rest(&self, longest: Duration) {
        let _ = tokio::time::timeout(longest, self.wake.notified()).await;
    }

    /// Marks the update done and commits, with the answer. Returns false if it was done already.
    async fn settle(
        &self,
        mut session: Session<'_>,
        id: i64,
        message: Option<Message>,
        file: Option<Attachment>,
    ) -> Result<bool> {
        if !session.settle(id).await? {
            return Ok(false);
        }
        if let Some(file) = &file {
            session.enqueue_attachment(self.lane, file).await?;
        }
        self.replies.commit(session, message.into_iter().collect()).await.map(|()| true)
    }
}

fn reply(text: impl Into<String>) -> Message {
    Message::new(Weight::Routine, text)
}

/// The reply to a typed action that has waited so long that it may no longer be wanted.
fn too_old(name: &str, update: &Update, now: crate::clock::Instant) -> Option<Message> {
    let waited = crate::clock::between(update.sent_at, now);
    (waited > Duration::from_secs(600)).then(|| {
        reply(format!(
            "⏰ /{name} was sent {} ago, so I did not carry it out. Send it again if you still want it.",
            crate::words::duration(waited)
        ))
    })
}
