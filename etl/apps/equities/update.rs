//! Brings each symbol up to date: its history on first sight, then only its recent days.
//!
//! Recent days are stored alone only if there is nothing to say about them. Otherwise the whole history is read
//! and checked again, so what is stored does not depend on the days on which it came.
//!
//! Symbols are committed in groups, each with a receipt, so if the provider blocks an attempt,
//! the next one asks only for the symbols that are left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;
use futures_util::StreamExt;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::check::{NOTABLE_MOVE, check, rescaling};
use super::store::{FINDINGS, HistoryRead, KnownSymbol, Store, StoredCounts, SymbolUpdate};
use super::{Bar, MarketEvent, Provider, ProviderError, Quotes, remarks, rotation};
use crate::base::http::Fetcher;
use crate::base::{StepError, text};
use crate::data::TableName;
use crate::db::Database;
use crate::db::receipts::Receipt;
use crate::step::{Context, StepResult};

const CONCURRENCY: usize = 4;
const ROWS_PER_COMMIT: usize = 40_000;
/// Smaller differences are the provider's rounding.
const TOLERANCE: f64 = 1e-5;
/// After this many the provider is taken to be down, and the other symbols are not asked for.
const MAX_FAILURES_IN_A_ROW: usize = 5;

#[derive(Clone)]
pub struct BarsUpdate {
    pub provider: Arc<dyn Provider>,
    pub symbols: Vec<String>,
    pub table: TableName,
    pub start: NaiveDate,
    /// The date of each symbol's first trade. A position needs every split and dividend since.
    pub first_trades: HashMap<String, NaiveDate>,
    /// The least time between two requests.
    pub gap: Duration,
    pub run_date: NaiveDate,
    /// For a source that costs nothing to read.
    pub reads_all_history: bool,
}

type FetchedSymbol = (String, Result<SymbolUpdate, ProviderError>);

impl BarsUpdate {
    /// Stores what it can, and tells the summary. Returns what was stored, and the failure if any symbol was not.
    pub async fn run(
        &self,
        context: &Context,
        database: &mut Database,
    ) -> Result<(StoredCounts, StepResult), StepError> {
        let mut total = StoredCounts::default();
        let failures = self.store_all(context, database, &mut total).await;
        if !total.blank.is_empty() {
            context
                .warn(format!("the provider gave no bars at all, not even old ones, for {}", total.blank.join(", ")));
        }
        if !total.refreshed.is_empty() {
            context.note(format!("history read again: {}", remarks::list(&total.refreshed)));
        }
        remarks::say(context, &total.remarks, &FINDINGS.beside(&self.table));
        let failures = failures?;
        let fetched = if failures.is_empty() { Ok(()) } else { Err(self.failure(failures, &total)) };
        Ok((total, fetched))
    }

    /// Adds each commit to `total`, and returns the symbols that failed.
    async fn store_all(
        &self,
        context: &Context,
        database: &mut Database,
        total: &mut StoredCounts,
    ) -> Result<Vec<(String, ProviderError)>, StepError> {
        let receipt = context.receipt();
        let owner = format!("{}/{}", receipt.pipeline, receipt.part).into();
        let mut receipts = (0..).map(|group| Receipt { part: format!("{} {group}", receipt.part), ..receipt.clone() });
        let mut receipt = receipts.next().expect("endless");
        // Count, and skip, the groups that earlier attempts committed.
        while let Some(earlier) = receipt.find(database).await? {
            total.add(earlier);
            receipt = receipts.next().expect("endless");
        }
        let mut store = Store { database, table: &self.table, owner, run_date: self.run_date };
        let mut known = store.follow(&self.symbols).await?;
        total.symbols.iter().for_each(|symbol| drop(known.remove(symbol)));

        let (sender, mut incoming) = mpsc::channel(16);
        let job = self.clone();
        // Parsing gets a thread and a runtime of its own, as writing to SQLite blocks this one.
        let fetching = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(|error| StepError::Retryable(error.to_string()))?.block_on(job.fetch_all(known, sender))
        });
        let mut failures = Vec::new();
        while let Some(group) = next_group(&mut incoming, &mut failures).await {
            total.add(store.commit(group, &receipt).await?);
            receipt = receipts.next().expect("endless");
            show_counts(context, total);
        }
        fetching.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        show_counts(context, total);
        Ok(failures)
    }

    async fn fetch_all(
        &self,
        known: HashMap<String, KnownSymbol>,
        sender: Sender<FetchedSymbol>,
    ) -> Result<(), StepError> {
        let fetcher = &Fetcher::new(self.gap, Duration::from_secs(30))?;
        let mut due: Vec<_> = known.into_iter().collect();
        due.sort_by(|a, b| a.0.cmp(&b.0));
        let fetches =
            due.iter().map(async |(symbol, known)| (symbol.clone(), self.fetch(fetcher, symbol, known).await));
        let mut fetches = futures_util::stream::iter(fetches).buffered(CONCURRENCY);
        let mut failures = 0;
        while let Some((symbol, result)) = fetches.next().await {
            failures = if matches!(result, Err(ProviderError::Transient(_))) { failures + 1 } else { 0 };
            // More requests to a provider that is blocking this client would only make the block last longer.
            let gives_up = failures >= MAX_FAILURES_IN_A_ROW
                || matches!(result, Err(ProviderError::Blocked(_) | ProviderError::Settings(_)));
            if sender.send((symbol, result)).await.is_err() || gives_up {
                break;
            }
        }
        Ok(())
    }

    /// The recent days of a symbol if they are enough, and else its whole history.
    async fn fetch(&self, fetcher: &Fetcher, symbol: &str, known: &KnownSymbol) -> Result<SymbolUpdate, ProviderError> {
        let start = self.first_trades.get(symbol).map_or(self.start, |first| self.start.min(*first));
        let update = |quotes, history| SymbolUpdate { symbol: symbol.to_owned(), quotes, history };
        let mut is_readjusted = false;
        if let Some(oldest) = known.recent.first()
            && !self.is_history_due(symbol, known, start)
        {
            let mut recent = self.provider.quotes(fetcher, symbol, oldest.date).await?;
            let is_sound = check(&mut recent).is_empty();
            is_readjusted = is_sound && has_readjusted(known, &recent);
            if is_sound && !is_readjusted && !has_new_jump(&known.recent, &recent.bars) {
                return Ok(update(recent, None));
            }
        }
        let from = known.history_from.into_iter().chain(known.first_date).fold(start, NaiveDate::min);
        let mut quotes = self.provider.quotes(fetcher, symbol, from).await?;
        let mut findings = check(&mut quotes);
        findings.extend(rescaling(&known.recent, &quotes));
        if !quotes.bars.is_empty() {
            let next_read = rotation::next_turn(symbol, &quotes, known.next_read, self.run_date);
            let is_refresh = !known.recent.is_empty() || known.last_read.is_some();
            Ok(update(quotes, Some(HistoryRead { from, next_read, findings, is_refresh, is_readjusted })))
        } else if known.recent.is_empty() {
            Err(ProviderError::Symbol(format!("it has had no bar since {from}; check its spelling")))
        } else if is_readjusted {
            Err(ProviderError::Transient("its history came back empty".to_owned()))
        } else {
            Ok(update(quotes, None))
        }
    }

    /// Whether the recent days cannot be enough, whatever they hold.
    fn is_history_due(&self, symbol: &str, known: &KnownSymbol, start: NaiveDate) -> bool {
        let lacks_bars = known.history_from.is_none_or(|from| from > start);
        let lacks_events = known.last_read.is_none() && self.first_trades.contains_key(symbol);
        let has_its_turn = known.next_read.is_some_and(|turn| turn <= self.run_date);
        // A bar that was mended or doubted can be judged only beside all the others.
        let has_recent_finding = known.last_finding >= known.recent.first().map(|bar| bar.date);
        self.reads_all_history || lacks_bars || lacks_events || has_its_turn || has_recent_finding
    }

    fn failure(&self, failures: Vec<(String, ProviderError)>, total: &StoredCounts) -> StepError {
        const NAMED: usize = 8;
        let left = self.symbols.len().saturating_sub(total.symbols.len());
        let names: Vec<&str> = failures.iter().take(NAMED).map(|(symbol, _)| symbol.as_str()).collect();
        let mut text = format!(
            "{left} of {} not stored: {}{}",
            text::count(self.symbols.len(), "symbol"),
            names.join(", "),
            if left > names.len() { ", …" } else { "" }
        );
        for (symbol, error) in &failures[failures.len().saturating_sub(NAMED)..] {
            text += &format!("\n{symbol}: {}", error.cause());
        }
        let is_transient =
            failures.iter().any(|(_, error)| matches!(error, ProviderError::Transient(_) | ProviderError::Blocked(_)));
        if is_transient { StepError::Retryable(text) } else { StepError::Abort(text) }
    }
}

/// Receives symbols until they have enough rows for a commit, or fetching has ended. `None` once there are no more.
async fn next_group(
    incoming: &mut Receiver<FetchedSymbol>,
    failures: &mut Vec<(String, ProviderError)>,
) -> Option<Vec<SymbolUpdate>> {
    let mut group = Vec::new();
    let mut rows = 0;
    while rows < ROWS_PER_COMMIT
        && let Some((symbol, result)) = incoming.recv().await
    {
        match result {
            Ok(update) => {
                rows += update.quotes.bars.len();
                group.push(update);
            }
            Err(error) => failures.push((symbol, error)),
        }
    }
    if group.is_empty() { None } else { Some(group) }
}

fn show_counts(context: &Context, stored: &StoredCounts) {
    let changed =
        if stored.changed > 0 { format!(", {} changed", text::number(stored.changed)) } else { String::new() };
    context.set_rows(stored.rows);
    context.set_breakdown(format!("{} new{changed}", text::number(stored.new)));
}

/// Whether the provider has changed the history. A split or a dividend changes every earlier bar, so it shows
/// in the days that were read again.
fn has_readjusted(known: &KnownSymbol, fresh: &Quotes) -> bool {
    let Some(first) = fresh.bars.first() else { return false };
    let differs = |old: f64, new: f64| (old - new).abs() > TOLERANCE * old.abs();
    let mut overlap = known
        .recent
        .iter()
        .filter_map(|old| Some((old, fresh.bars.iter().find(|new| new.date == old.date)?)))
        .peekable();
    // An event on the first day is passed over, as it takes the bar before to work one out or to check it.
    let later = |events: &[MarketEvent]| -> Vec<MarketEvent> {
        events.iter().filter(|event| event.date > first.date).copied().collect()
    };
    overlap.peek().is_none()
        || fresh.events.last().map(|event| event.date) > known.recent.last().map(|bar| bar.date)
        || later(&fresh.events) != later(&known.events)
        || overlap.any(|(old, new)| differs(old.close, new.close) || differs(old.adj_close, new.adj_close))
}

/// Whether a bar that is not stored yet is so far from a neighbour that older bars may be judged differently.
fn has_new_jump(stored: &[Bar], fresh: &[Bar]) -> bool {
    let is_new = |bar: &Bar| stored.iter().all(|old| old.date != bar.date);
    fresh.windows(2).any(|pair| pair[0].differs_by(&pair[1], NOTABLE_MOVE) && pair.iter().any(is_new))
}
