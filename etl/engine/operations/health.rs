//! Whether etld is doing its job, judged from the ledger so that it can be asked from outside.

use std::rc::Rc;
use std::time::Duration;

use crate::base::{clock, text};
use crate::config::Settings;
use crate::db::Result;
use crate::engine::daemon::Frontend;
use crate::ledger::{DaemonRecord, Ledger, Queue, Resource, Session};
use crate::notify::channels::telegram::TelegramChat;

/// How late a slot may be.
const MAX_LATENESS: Duration = Duration::from_secs(120);
/// How long a message may wait to be sent.
const MAX_QUEUE_WAIT: Duration = Duration::from_secs(300);

/// What is wrong; nothing, when all is well.
pub async fn problems(
    settings: &Settings,
    ledger: &Ledger,
    telegram: Option<&TelegramChat>,
    frontends: &[Rc<dyn Frontend>],
) -> Vec<String> {
    if !ledger.exists() {
        return vec![format!("the daemon is not running: there is no ledger at {}", ledger.location())];
    }
    // With no bot nothing sends the alerts, so old ones in their queue are no problem.
    let mut queues = Queue::of_all_channels(settings);
    queues.retain(|queue| *queue != Queue::ALERTS || telegram.is_some());
    queues.extend(frontends.iter().flat_map(|frontend| frontend.queues(settings)));
    examine(settings, ledger, &queues)
        .await
        .unwrap_or_else(|error| vec![format!("the ledger cannot be written: {error}")])
}

async fn examine(settings: &Settings, ledger: &Ledger, queues: &[Queue]) -> Result<Vec<String>> {
    let now = clock::now();
    let mut session = ledger.write().await?;
    // This write is the test that the ledger can be written.
    session.write_note("health_checked_at", &now).await?;
    let mut unsent = Vec::new();
    for queue in queues {
        unsent.extend(send_problem(&mut session, *queue).await?);
    }
    session.commit().await?;

    let mut problems = Vec::new();
    match live_daemons(ledger).await?.into_iter().find(|(name, _)| ledger.is_local_daemon(name)) {
        None => problems.push("the daemon is not running".to_owned()),
        Some((_, daemon)) => {
            let silence = clock::between(daemon.alive_at, now);
            if silence > settings.daemon.pulse() * 3 + Duration::from_secs(1) {
                problems
                    .push(format!("the daemon's loop is stuck: it has been silent for {}", text::duration(silence)));
            }
            if let Some((slot, pipeline)) =
                daemon.next_due.filter(|(slot, _)| clock::between(*slot, now) > MAX_LATENESS)
            {
                problems.push(format!("{pipeline} is overdue: it was due {}", clock::readable(slot)));
            }
            problems.extend(daemon.problems);
        }
    }
    problems.extend(unsent);
    Ok(problems)
}

/// The recorded daemons that still hold their lease.
pub(super) async fn live_daemons(ledger: &Ledger) -> Result<Vec<(String, DaemonRecord)>> {
    let recorded = ledger.read().await?.daemons().await?;
    let mut live = Vec::new();
    for (name, record) in recorded {
        if ledger.is_held(Resource::Daemon(&name)).await? {
            live.push((name, record));
        }
    }
    Ok(live)
}

async fn send_problem(session: &mut Session<'_>, queue: Queue) -> Result<Option<String>> {
    let (count, Some(since)) = session.queue_length(queue).await? else { return Ok(None) };
    let trouble = session.send_trouble(queue).await?;
    let waited = clock::between(since, clock::now());
    let stuck = waited > MAX_QUEUE_WAIT || trouble.as_ref().is_some_and(|trouble| trouble.held);
    let cause = trouble.map(|trouble| format!(": {}", trouble.cause)).unwrap_or_default();
    Ok(stuck.then(|| format!("messages are not getting out ({count} waiting, for {}){cause}", text::duration(waited))))
}
