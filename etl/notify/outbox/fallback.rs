//! The second way out: bad news that one channel holds up also goes to each fallback channel.
//!
//! The message stays in its own queue as well. For each pair of a channel and a fallback, the ledger
//! keeps the id up to which the queue has been gone through, so no message is relayed twice.

use std::time::Duration;

use super::Outbox;
use super::item::{self, Waiting};
use super::route::Route;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Severity, Style, Weight};
use crate::base::text;
use crate::db::Result;
use crate::ledger::{Ledger, Queue, SendTrouble, Session};

/// The other channels are told that one is down after this long, even if it holds only good news.
const ANNOUNCE_OUTAGE_AFTER: Duration = Duration::from_secs(15 * 60);
const BATCH: u32 = 500;

/// Relays what is due, and tells of a channel that has gone down or come back.
pub async fn pass(outbox: &Outbox, ledger: Option<&Ledger>) -> Result<()> {
    let routes = outbox.routes();
    for source in &routes {
        for fallback in fallbacks_of(outbox, source) {
            relay_direct(source, &fallback);
        }
    }
    let Some(ledger) = ledger else { return Ok(()) };
    for source in &routes {
        for fallback in fallbacks_of(outbox, source) {
            relay_queued(ledger, source, &fallback).await?;
        }
        announce_outage(outbox, ledger, source).await?;
    }
    Ok(())
}

/// How many of the oldest of `queue` a fallback is owed, if it takes what has waited for `after`.
pub fn count_due(queue: &[Waiting], trouble: Option<&SendTrouble>, after: Duration, now: Timestamp) -> usize {
    let is_refused = trouble.is_some_and(|trouble| trouble.held);
    // Joined repeats stand in the place of the latest, so a row can be older than those before it.
    queue
        .iter()
        .rposition(|waiting| is_refused || clock::between(waiting.first_at, now) >= after)
        .map_or(0, |last| last + 1)
}

/// What the channel `fallback` gets of a message: only bad news that it has not had, and no report.
pub fn copy_for(fallback: &str, message: &Message, why: &str) -> Option<Message> {
    if !message.is_bad_news() || message.is_relayed || message.send_to.iter().any(|channel| channel == fallback) {
        return None;
    }
    let mut copy = Message { buttons: Vec::new(), is_relayed: true, ..message.clone() };
    copy.blocks.retain(|block| block.weight >= Weight::Warning);
    copy.push(Weight::Essential, Style::Paragraph, format!("↪️ {why}"));
    Some(copy)
}

/// For a message whose content `source` has refused: the fallbacks get its bad news, and etld's own channels are told.
pub async fn relay_refused(
    outbox: &Outbox,
    session: &mut Session<'_>,
    source: &Route,
    message: &Message,
) -> Result<()> {
    for fallback in fallbacks_of(outbox, source) {
        if let Some(copy) = copy_for(&fallback.name, message, &format!("{} refused this message", source.title())) {
            item::enqueue(session, fallback.queue, copy).await?;
            fallback.has_messages.notify_one();
        }
    }
    // A refusal of such a notice is not told in turn, or two channels could go on for ever.
    if !message.is_relayed {
        let explanation = format!("It got at most the first line of: {}", message.headline);
        let notice = Message {
            is_relayed: true,
            ..Message::alert(format!("⚠️ {} refused a message", source.title()), explanation)
        };
        let own_channels = outbox.own_channels();
        for route in
            outbox.routes().iter().filter(|route| route.name != source.name && own_channels.contains(&route.name))
        {
            item::enqueue(session, route.queue, notice.clone()).await?;
            route.has_messages.notify_one();
        }
    }
    Ok(())
}

/// Moves what waits for channels that the config no longer has to etld's own channels.
pub async fn adopt_orphans(outbox: &Outbox, ledger: &Ledger, configured: &[String]) -> Result<()> {
    let mut orphaned = ledger.read().await?.channels_with_queued().await?;
    orphaned.retain(|name| !configured.contains(name));
    for name in orphaned {
        let queue = Queue::of_channel(&name);
        let mut session = ledger.write().await?;
        let waiting = item::read(&mut session, queue, 0, u32::MAX).await?;
        let files = session.clear_attachments(queue).await?;
        session.set_send_trouble(queue, None).await?;
        for waiting in &waiting {
            session.dequeue(waiting.last_id()).await?;
        }
        if waiting.is_empty() && files == 0 {
            // Another replica has been quicker.
            continue;
        }
        // A report was meant for that channel's readers, and may not be for these.
        let why = format!("This was for the channel {name}");
        let copies = waiting.iter().filter_map(|waiting| copy_for("", &waiting.message, &why));
        let mut messages: Vec<Message> = copies.map(|copy| Message { send_to: Vec::new(), ..copy }).collect();
        let explanation = format!(
            "{} and {} were still waiting for it. Any failure or warning among them is sent here; the rest is dropped.",
            text::count(waiting.len(), "message"),
            text::count(files, "file")
        );
        messages.insert(0, Message::alert(format!("⚠️ the channel {name} has left the config"), explanation));
        outbox.commit(session, messages).await?;
    }
    Ok(())
}

fn fallbacks_of(outbox: &Outbox, source: &Route) -> Vec<std::rc::Rc<Route>> {
    let mut fallbacks = outbox.routes();
    fallbacks.retain(|route| route.fallback_after().is_some() && route.name != source.name);
    fallbacks
}

fn why_held(source: &Route, trouble: Option<&SendTrouble>) -> String {
    let cause = trouble.map(|trouble| format!(": {}", trouble.cause)).unwrap_or_default();
    format!("{} has not taken this message{cause}", source.title())
}

fn relay_direct(source: &Route, fallback: &Route) {
    let after = fallback.fallback_after().unwrap_or_default();
    let why = why_held(source, source.progress.last_trouble.borrow().as_ref());
    for direct in source.direct.borrow_mut().iter_mut().filter(|direct| !direct.relayed_to.contains(&fallback.name)) {
        if source.is_blocked() || clock::between(direct.made_at, clock::now()) >= after {
            direct.relayed_to.push(fallback.name.clone());
            if let Some(copy) = copy_for(&fallback.name, &direct.message, &why) {
                fallback.push_direct(direct.made_at, copy);
            }
        }
    }
}

async fn relay_queued(ledger: &Ledger, source: &Route, fallback: &Route) -> Result<()> {
    let note = format!("relayed {} to {}", source.name, fallback.name);
    let find_due = async |session: &mut Session<'_>, limit| {
        let relayed_until = session.read_note(&note).await?.unwrap_or(0);
        let mut queue = item::read(session, source.queue, relayed_until, limit).await?;
        let trouble = session.send_trouble(source.queue).await?;
        queue.truncate(count_due(
            &queue,
            trouble.as_ref(),
            fallback.fallback_after().unwrap_or_default(),
            clock::now(),
        ));
        Result::Ok((queue, trouble))
    };
    // Looking first spares the usual case a write.
    while !find_due(&mut ledger.read().await?, 1).await?.0.is_empty() {
        let mut session = ledger.write().await?;
        let (due, trouble) = find_due(&mut session, BATCH).await?;
        for waiting in &due {
            if let Some(message) = copy_for(&fallback.name, &waiting.message, &why_held(source, trouble.as_ref())) {
                Waiting { message, ..waiting.clone() }.enqueue(&mut session, fallback.queue).await?;
            }
        }
        if let Some(last) = due.last() {
            session.write_note(&note, &last.last_id()).await?;
        }
        session.commit().await?;
        fallback.has_messages.notify_one();
    }
    Ok(())
}

async fn announce_outage(outbox: &Outbox, ledger: &Ledger, source: &Route) -> Result<()> {
    let mut listeners = outbox.own_channels();
    listeners.extend(fallbacks_of(outbox, source).iter().map(|fallback| fallback.name.clone()));
    listeners.retain(|name| *name != source.name);
    if listeners.is_empty() {
        return Ok(());
    }
    let note = format!("outage {}", source.name);
    let find_news = async |session: &mut Session<'_>| {
        let is_announced = session.read_note::<bool>(&note).await?.is_some();
        let (count, since) = session.queue_length(source.queue).await?;
        let is_long = since.is_some_and(|since| clock::between(since, clock::now()) >= ANNOUNCE_OUTAGE_AFTER);
        Result::Ok(match session.send_trouble(source.queue).await? {
            Some(trouble) if is_long && !is_announced => {
                let explanation = format!("{}\nWaiting for it: {}.", trouble.cause, text::count(count, "message"));
                Some(Message::alert(format!("⚠️ {} is not taking etld's messages", source.title()), explanation))
            }
            // Only an accepted message clears the trouble.
            None if is_announced => {
                Some(Message::new(Severity::Info, format!("✅ {} takes etld's messages again", source.title())))
            }
            _ => None,
        })
    };
    if find_news(&mut ledger.read().await?).await?.is_none() {
        return Ok(());
    }
    let mut session = ledger.write().await?;
    let Some(news) = find_news(&mut session).await? else { return Ok(()) };
    if news.is_bad_news() {
        session.write_note(&note, &true).await?
    } else {
        session.delete_note(&note).await?
    }
    outbox.commit(session, vec![Message { send_to: listeners, is_relayed: true, ..news }]).await
}
