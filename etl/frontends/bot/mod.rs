//! Receives and answers what users send to the Telegram bot.
//!
//! A `poller` stores each update in the ledger's inbox before Telegram is told that it arrived. A
//! [`ChatHandler`] then takes the updates of its queue in order, and marks each one handled in the
//! transaction that holds its effect and its reply. `commands` is one handler; an application may add its own.

mod commands;
mod conversation;
mod poller;
pub mod update;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

pub use self::conversation::{Conversation, refusal_if_stale, reply};
use self::poller::Poller;
use self::update::{Update, UpdateContent};
use crate::base::message::{Message, Style, Weight};
use crate::base::redact;
use crate::config::{ConfigError, Settings};
use crate::engine::daemon::{Daemon, Frontend};
use crate::ledger::Queue;
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::outbox::GiveUp;

/// How soon an update that another replica stored, or that met an error, is looked at.
pub const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// A command's name, and what the menu says that it does.
pub type MenuItem = (&'static str, &'static str);

const HELP: &str = "help";
/// Telegram sends this command when a user first opens the chat.
const START: &str = "start";

/// Acts on one kind of message from the chat.
#[async_trait::async_trait(?Send)]
pub trait ChatHandler {
    /// Holds its updates in the inbox, and its replies in the outbox.
    fn queue(&self) -> Queue;

    /// The bot and chat that it listens to; `None` if the settings leave it switched off.
    fn chat(&self, settings: &Settings) -> Result<Option<TelegramChat>, ConfigError>;

    fn commands(&self) -> &'static [MenuItem];

    /// What /help says of it, above the commands.
    fn introduction(&self) -> Option<&'static str> {
        None
    }

    /// Whether it wants this content, which is not a command.
    fn takes(&self, content: &UpdateContent) -> bool;

    /// Whether it also hears the `allowed_users` of a group, and not only a private chat.
    fn hears_groups(&self) -> bool;

    /// Handles the updates of its queue, for ever.
    async fn serve(&self, bot: &Bot, conversation: &Conversation);
}

pub struct BotFrontend {
    handlers: Vec<Rc<dyn ChatHandler>>,
    /// Made anew whenever its settings change.
    bot: RefCell<Option<Rc<Bot>>>,
}

impl BotFrontend {
    /// The bot with its chat commands, and with the handlers of the applications.
    pub fn new(app_handlers: Vec<Rc<dyn ChatHandler>>) -> Self {
        let mut handlers: Vec<Rc<dyn ChatHandler>> = vec![Rc::new(commands::CommandHandler)];
        handlers.extend(app_handlers);
        Self { handlers, bot: RefCell::default() }
    }

    fn enabled_handlers(&self, settings: &Settings) -> impl Iterator<Item = (&Rc<dyn ChatHandler>, TelegramChat)> {
        self.handlers.iter().filter_map(|handler| Some((handler, handler.chat(settings).ok()??)))
    }
}

#[async_trait::async_trait(?Send)]
impl Frontend for BotFrontend {
    fn name(&self) -> &'static str {
        "bot"
    }

    async fn serve(&self, daemon: &Rc<Daemon>) {
        daemon.ready().await;
        let project = daemon.project();
        let conversations: Vec<Conversation> = self
            .enabled_handlers(&project.settings)
            .map(|(handler, chat)| Conversation::new(handler.clone(), chat, daemon))
            .collect();
        let mut pollers: Vec<Poller> = Vec::new();
        for conversation in &conversations {
            let api = &conversation.telegram().bot;
            if pollers.iter().all(|poller| poller.id() != api.id()) {
                pollers.push(Poller::new(api.clone()));
            }
        }
        let bot = Rc::new(Bot { daemon: daemon.clone(), conversations, pollers });
        self.bot.replace(Some(bot.clone()));
        bot.serve().await;
    }

    fn needs_restart(&self, old: &Settings, new: &Settings) -> bool {
        old.telegram != new.telegram || old.app_tables != new.app_tables
    }

    fn check(&self, settings: &Settings) -> Result<(), ConfigError> {
        self.handlers.iter().try_for_each(|handler| handler.chat(settings).map(drop))
    }

    fn problems(&self) -> Vec<String> {
        let Some(bot) = &*self.bot.borrow() else { return Vec::new() };
        let of_handlers = bot.conversations.iter().filter_map(|conversation| conversation.problem.borrow().clone());
        bot.pollers.iter().filter_map(Poller::problem).chain(of_handlers).collect()
    }

    fn queues(&self, settings: &Settings) -> Vec<Queue> {
        self.enabled_handlers(settings).map(|(handler, _)| handler.queue()).collect()
    }

    async fn drain(&self, limit: Duration) {
        let Some(bot) = self.bot.borrow().clone() else { return };
        join_all(bot.conversations.iter().map(|conversation| conversation.replies.flush(limit, GiveUp::OnAnyFailure)))
            .await;
    }
}

/// The running bot: a conversation for each handler that is switched on, and a poller for each token.
pub struct Bot {
    pub daemon: Rc<Daemon>,
    conversations: Vec<Conversation>,
    pollers: Vec<Poller>,
}

impl Bot {
    /// Polls and handles updates until the daemon stops. Sending goes on after that, because a reply
    /// that was cut off in flight would be sent again at the next start.
    async fn serve(&self) {
        let polling = join_all(self.pollers.iter().map(|poller| poller.serve(self)));
        let handling =
            join_all(self.conversations.iter().map(|conversation| conversation.handler.serve(self, conversation)));
        let sending = join_all(self.conversations.iter().map(|conversation| conversation.replies.serve()));
        let listening = self.daemon.stop.run_until_cancelled(async { tokio::join!(polling, handling) });
        tokio::join!(listening, sending, std::future::pending::<()>());
    }

    /// The conversations of the bot with this id.
    fn conversations_of(&self, bot_id: &str) -> impl Iterator<Item = &Conversation> {
        self.conversations.iter().filter(move |conversation| conversation.telegram().bot.id() == bot_id)
    }

    /// Which of the conversations that may hear `update` is to handle it.
    fn route<'a>(listeners: &[&'a Conversation], update: &Update) -> Option<&'a Conversation> {
        let first_that = |wants: &dyn Fn(&dyn ChatHandler) -> bool| {
            listeners.iter().copied().find(|conversation| wants(&*conversation.handler))
        };
        match &update.body {
            // An edited command is ignored, as it was carried out when it was first sent.
            UpdateContent::Command { .. } if update.is_edit => None,
            UpdateContent::Command { name, .. } => {
                let owner = first_that(&|handler| handler.commands().iter().any(|(known, _)| known == name));
                // Any handler answers a command that it does not know with the help.
                owner.or(listeners.first().copied())
            }
            content => first_that(&|handler| handler.takes(content)),
        }
    }

    /// The reply to /help, and to a command that is not known.
    pub fn help(&self, asked: &Conversation, command: &str) -> Message {
        let in_this_chat = || {
            let of_this_bot = self.conversations_of(asked.telegram().bot.id());
            of_this_bot.filter(|conversation| conversation.telegram().chat == asked.telegram().chat)
        };
        let mut help = match command {
            HELP | START => reply("etld"),
            _ => reply(format!("I do not know /{}", redact::excerpt(command, 40))),
        };
        for introduction in in_this_chat().filter_map(|conversation| conversation.handler.introduction()) {
            help.push(Weight::Routine, Style::Line, introduction);
        }
        help.push_paragraph(
            Weight::Routine,
            menu(in_this_chat()).iter().map(|(name, description)| format!("/{name}: {description}")),
        );
        help
    }
}

fn menu<'a>(conversations: impl Iterator<Item = &'a Conversation>) -> Vec<MenuItem> {
    let commands = conversations.flat_map(|conversation| conversation.handler.commands());
    commands.copied().chain([(HELP, "what this bot does")]).collect()
}
