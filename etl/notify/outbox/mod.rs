//! Gets every message to its channels.
//!
//! A message is stored in the transaction that it is about, once for each of its channels, and leaves a
//! queue only after that channel has accepted it. A crash in between repeats it; that is the price of
//! never losing one. Each channel has its own `sender`, so one that is down delays no other.

mod fallback;
mod files;
mod item;
mod ledger_alarm;
#[cfg(test)]
mod model_test;
mod pacing;
mod plan;
mod route;
mod sender;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::files::FileSender;
pub use self::ledger_alarm::WatchedWrite;
use self::pacing::Pacer;
pub use self::pacing::backoff;
use self::route::Route;
use self::sender::Sender;
use super::channels::telegram::TelegramChat;
use super::channels::{self, Channel};
use crate::base::clock;
use crate::base::message::{Message, Style, Weight};
use crate::config::{self, ChannelSettings, DEFAULT_CHANNEL, Settings};
use crate::db::Result;
use crate::ledger::{Ledger, Queue, Session};

/// How soon a message that another process queued is noticed.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// Steps do not inherit the bot's token. This tells an `etld run` in a step which ledger's queues are being sent from.
const OUTER_LEDGER_VARIABLE: &str = "ETLD_OUTER_LEDGER";

pub struct Outbox {
    /// There is none while the config cannot be read.
    ledger: RefCell<Option<Rc<Ledger>>>,
    telegram: Option<Rc<TelegramChat>>,
    routes: RefCell<Vec<Rc<Route>>>,
    /// Whether messages are logged as well. A command prints its own.
    logs: bool,
    routes_changed: Notify,
    look_for_held_messages: Notify,
    ledger_alarm: ledger_alarm::LedgerAlarm,
}

/// When [`Outbox::flush`] stops waiting for a channel before its time is up.
#[derive(Clone, Copy, PartialEq)]
pub enum GiveUp {
    /// Only when nothing can get through until a person acts.
    WhenBlocked,
    /// For a process that is stopping, and has no time for a retry.
    OnAnyFailure,
}

impl Outbox {
    /// For a command, which prints its own summary. It has only the default chat until [`set_channels`](Self::set_channels).
    pub fn new(telegram: Option<TelegramChat>) -> Self {
        let telegram = telegram.map(Rc::new);
        let default_route = telegram.clone().map(|chat| {
            let pacer = Some(Rc::new(Pacer::new(chat.rate_limit())));
            Rc::new(Route { pacer, ..Route::new(DEFAULT_CHANNEL, Queue::ALERTS, Some(chat)) })
        });
        Self {
            ledger: RefCell::default(),
            telegram,
            routes: RefCell::new(default_route.into_iter().collect()),
            logs: false,
            routes_changed: Notify::new(),
            look_for_held_messages: Notify::new(),
            ledger_alarm: Default::default(),
        }
    }

    /// For the daemon, whose log shows each message too.
    pub fn with_logging(telegram: Option<TelegramChat>) -> Self {
        Self { logs: true, ..Self::new(telegram) }
    }

    /// For a conversation's replies, which are never logged, joined or sent anywhere else.
    pub fn for_replies(queue: Queue, telegram: TelegramChat) -> Self {
        let telegram = Rc::new(telegram);
        let route = Route::new(DEFAULT_CHANNEL, queue, Some(telegram.clone()));
        Self { telegram: Some(telegram), routes: RefCell::new(vec![Rc::new(route)]), ..Self::new(None) }
    }

    pub fn attach(&self, ledger: Rc<Ledger>) {
        self.ledger.replace(Some(ledger));
    }

    /// Adopts the config's channels. One whose settings have not changed goes on as it was.
    pub fn set_channels(&self, settings: &Settings) {
        let is_nested = config::variable(OUTER_LEDGER_VARIABLE) == Some(settings.ledger.to_string());
        let old = self.routes();
        let mut routes: Vec<Rc<Route>> = old.iter().filter(|route| route.settings.is_none()).cloned().collect();
        if routes.is_empty() && is_nested {
            routes.push(Rc::new(Route::new(DEFAULT_CHANNEL, Queue::ALERTS, None)));
        }
        for wanted in &settings.channels {
            let unchanged = old.iter().find(|route| route.settings.as_ref() == Some(wanted)).cloned();
            let route = unchanged.unwrap_or_else(|| Rc::new(self.open_route(wanted, &routes)));
            if route.channel.is_some() || is_nested {
                routes.push(route);
            }
        }
        let is_same = routes.len() == old.len() && routes.iter().zip(&old).all(|(new, old)| Rc::ptr_eq(new, old));
        if !is_same {
            self.routes.replace(routes);
            self.routes_changed.notify_waiters();
        }
    }

    fn open_route(&self, settings: &ChannelSettings, others: &[Rc<Route>]) -> Route {
        let channel = channels::open(&settings.service, self.telegram().map(|chat| &chat.bot));
        let pacer = channel.as_ref().map(|channel| {
            let limit = channel.rate_limit();
            let shared = others.iter().filter_map(|route| route.pacer.clone()).find(|pacer| pacer.limit == limit);
            shared.unwrap_or_else(|| Rc::new(Pacer::new(limit)))
        });
        let route = Route::new(&settings.name, Queue::of_channel(&settings.name), channel);
        Route { settings: Some(settings.clone()), pacer, ..route }
    }

    pub fn telegram(&self) -> Option<&TelegramChat> {
        self.telegram.as_deref()
    }

    pub fn is_logging(&self) -> bool {
        self.logs
    }

    /// What a step's environment needs, so that an `etld run` in it queues its messages for this process to send.
    pub fn variable_for_nested_runs(&self, settings: &Settings) -> Option<(&'static str, String)> {
        self.telegram.is_some().then(|| (OUTER_LEDGER_VARIABLE, settings.ledger.to_string()))
    }

    /// Whether this is an `etld run` in a step, whose messages have no way out: it has no token, and
    /// a ledger that the etld around it does not send from.
    pub fn is_cut_off(&self) -> bool {
        self.routes.borrow().is_empty() && config::variable(OUTER_LEDGER_VARIABLE).is_some()
    }

    /// Where messages about etld itself go: to Telegram; without it, to the fallbacks; without those, everywhere.
    pub fn own_channels(&self) -> Vec<String> {
        let routes = self.routes.borrow();
        let names = |wanted: fn(&Route) -> bool| -> Vec<String> {
            routes.iter().filter(|route| wanted(route)).map(|route| route.name.clone()).collect()
        };
        let choices =
            [names(|route| route.settings.is_none()), names(|route| route.fallback_after().is_some()), names(|_| true)];
        choices.into_iter().find(|names| !names.is_empty()).unwrap_or_default()
    }

    /// The queues of those of `channels` that can be sent to, each with whether it takes files.
    pub fn queues_of(&self, channels: &[String]) -> Vec<ChannelQueue> {
        let routes = self.routes.borrow();
        let named = routes.iter().filter(|route| channels.contains(&route.name));
        named
            .map(|route| ChannelQueue {
                name: route.name.clone(),
                queue: route.queue,
                takes_files: route.takes_files(),
            })
            .collect()
    }

    /// Commits the transaction with `messages` in it. Nothing is queued for a channel that is not set up.
    pub async fn commit(&self, mut session: Session<'_>, messages: Vec<Message>) -> Result<()> {
        let messages: Vec<Message> = messages.into_iter().map(Message::scrubbed).collect();
        for message in &messages {
            let copies = self.copies_of(message);
            // When the ledger is lost together with the data, no receipt is left to raise the lost-data
            // alarm. This line is then the only sign.
            let is_first = !copies.is_empty() && session.take_new_ledger_mark().await?;
            for (route, mut copy) in copies {
                if is_first {
                    let notice = "🆕 This is the first message from a new ledger. If etld has run here before, its data folder was lost.";
                    copy.push(Weight::Failure, Style::Paragraph, notice);
                }
                item::enqueue(&mut session, route.queue, copy).await?;
            }
        }
        session.commit().await?;
        messages.iter().for_each(|message| self.log(message));
        // A conversation's reply may be only a file, which the caller has queued in this session.
        for route in self.routes.borrow().iter().filter(|route| !messages.is_empty() || route.pacer.is_none()) {
            route.has_messages.notify_one();
        }
        Ok(())
    }

    /// Queues a message on its own, or failing that sends it directly.
    pub async fn post(&self, message: Message) {
        if let Some(ledger) = self.ledger()
            && let Ok(session) = ledger.write().await
            && self.commit(session, vec![message.clone()]).await.is_ok()
        {
            return;
        }
        self.post_directly(message);
    }

    /// Sends without the ledger. The message is tried for as long as this process lives.
    pub fn post_directly(&self, message: Message) {
        let message = message.scrubbed();
        self.log(&message);
        for (route, copy) in self.copies_of(&message).into_iter().filter(|(route, _)| route.channel.is_some()) {
            route.push_direct(clock::now(), copy);
        }
    }

    /// Rescues the bad news that waits for a channel which has left the config.
    pub async fn adopt_orphans(&self, settings: &Settings) -> Result<()> {
        let configured: Vec<String> = settings.channel_names().map(String::from).collect();
        match self.ledger() {
            Some(ledger) => fallback::adopt_orphans(self, &ledger, &configured).await,
            None => Ok(()),
        }
    }

    /// Sends for ever.
    pub async fn serve(&self) {
        loop {
            let routes_changed = self.routes_changed.notified();
            let routes = self.routes();
            let with_channel = routes.iter().filter_map(|route| Some((route, route.channel.as_deref()?)));
            let senders = join_all(with_channel.map(async |(route, channel): (&Rc<Route>, &dyn Channel)| {
                tokio::join!(Sender::new(self, route, channel).serve(), FileSender::new(self, route, channel).serve())
            }));
            tokio::select! {
                _ = async { tokio::join!(senders, self.watch_held_messages()) } => {}
                () = routes_changed => {}
            }
        }
    }

    /// Waits up to `limit` for [`serve`](Self::serve) to send everything, and returns whether it did.
    pub async fn flush(&self, limit: Duration, give_up: GiveUp) -> bool {
        let drain = async {
            while self.flush_states(give_up).await.contains(&FlushState::Sending) {
                sleep(Duration::from_millis(5)).await;
            }
            // A channel may just have refused something that a fallback is to get.
            self.relay().await;
            loop {
                let states = self.flush_states(give_up).await;
                if !states.contains(&FlushState::Sending) {
                    return !states.contains(&FlushState::GivenUp);
                }
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(limit, drain).await.unwrap_or(false)
    }

    async fn flush_states(&self, give_up: GiveUp) -> Vec<FlushState> {
        let mut states = Vec::new();
        for route in self.routes().iter().filter(|route| route.channel.is_some()) {
            // A ledger that cannot be read has nothing to wait for.
            let queued = async { self.ledger()?.read().await.ok()?.queue_length(route.queue).await.ok() }.await;
            states.push(if route.progress.attempts_open.get() > 0 {
                FlushState::Sending
            } else if queued.is_none_or(|(count, _)| count == 0) && route.direct.borrow().is_empty() {
                FlushState::Empty
            } else if route.is_blocked() || (give_up == GiveUp::OnAnyFailure && route.is_failing()) {
                FlushState::GivenUp
            } else {
                FlushState::Sending
            });
        }
        states
    }

    async fn watch_held_messages(&self) {
        if self.routes.borrow().len() < 2 {
            return std::future::pending().await;
        }
        loop {
            self.relay().await;
            let _ = timeout(IDLE_POLL, self.look_for_held_messages.notified()).await;
        }
    }

    async fn relay(&self) {
        if let Err(error) = fallback::pass(self, self.ledger().as_deref()).await {
            tracing::debug!("the fallback channels wait for the ledger: {error}");
        }
    }

    /// Each route that gets the message, with its copy. Bad news for a channel that is not set up
    /// goes to the fallbacks. If nobody else would get it, it goes to etld's own channels.
    fn copies_of(&self, message: &Message) -> Vec<(Rc<Route>, Message)> {
        let mut message = message.clone();
        let own_channels = self.own_channels();
        if message.send_to.is_empty() {
            message.send_to = own_channels.clone();
        }
        let routes = self.routes();
        let absent = message.send_to.iter().find(|name| routes.iter().all(|route| route.name != **name));
        let has_no_route = routes.iter().all(|route| !message.send_to.contains(&route.name));
        let stands_in =
            |route: &Route| route.fallback_after().is_some() || (has_no_route && own_channels.contains(&route.name));
        let copy_for = |route: &Rc<Route>| match absent {
            _ if message.send_to.contains(&route.name) => Some(message.clone()),
            Some(name) if stands_in(route) => fallback::copy_for(
                &route.name,
                &message,
                &format!("This is for the channel {name}, which is not set up"),
            ),
            _ => None,
        };
        routes.iter().filter_map(|route| Some((route.clone(), copy_for(route)?))).collect()
    }

    fn ledger(&self) -> Option<Rc<Ledger>> {
        self.ledger.borrow().clone()
    }

    fn routes(&self) -> Vec<Rc<Route>> {
        self.routes.borrow().clone()
    }

    fn log(&self, message: &Message) {
        if self.logs && message.is_bad_news() {
            tracing::warn!("{}", message.to_text());
        } else if self.logs {
            tracing::info!("{}", message.to_text());
        }
    }
}

pub struct ChannelQueue {
    pub name: String,
    pub queue: Queue,
    pub takes_files: bool,
}

#[derive(PartialEq)]
enum FlushState {
    Empty,
    Sending,
    GivenUp,
}
