//! Brings each symbol up to date: its history on first sight, then only its recent days.
//!
//! Symbols are committed in groups, each with a receipt, so if the provider blocks an attempt,
//! the next one asks only for the symbols that are left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;
use futures_util::StreamExt;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::store::{KnownSymbol, Store, StoredCounts, SymbolUpdate};
use super::{Bar, Provider, ProviderError, Quotes};
use crate::base::http::Fetcher;
use crate::base::{StepError, text};
use crate::data::TableName;
use crate::db::Database;
use crate::db::receipts::Receipt;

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
    /// The least time between two requests.
    pub gap: Duration,
}

type FetchedSymbol = (String, Result<SymbolUpdate, ProviderError>);

impl BarsUpdate {
    /// Stores what it can, calls `progress` after each commit, and then fails if any symbol did.
    /// It is no data if nothing changed and no symbol has a bar for `day`.
    pub async fn run(
        &self,
        database: &mut Database,
        receipt: &Receipt,
        day: NaiveDate,
        mut progress: impl FnMut(&StoredCounts),
    ) -> Result<(), StepError> {
        let owner = format!("{}/{}", receipt.pipeline, receipt.part).into();
        let mut receipts = (0..).map(|group| Receipt { part: format!("{} {group}", receipt.part), ..receipt.clone() });
        let mut receipt = receipts.next().expect("endless");
        let mut total = StoredCounts::default();
        // Count, and skip, the groups that earlier attempts committed.
        while let Some(earlier) = receipt.find(database).await? {
            total.add(earlier);
            receipt = receipts.next().expect("endless");
        }
        let mut store = Store { database, table: &self.table, owner };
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
            progress(&total);
        }
        fetching.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        progress(&total);
        if !failures.is_empty() {
            return Err(self.failure(failures, &total));
        }
        if total.new + total.changed == 0 && !store.has_bar_on(&self.symbols, day).await? {
            return Err(StepError::NoData(format!("no trading on {}", day.format("%a %Y-%m-%d"))));
        }
        Ok(())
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

    /// The recent days of a symbol, or its whole history if that is not stored or has been readjusted.
    async fn fetch(&self, fetcher: &Fetcher, symbol: &str, known: &KnownSymbol) -> Result<SymbolUpdate, ProviderError> {
        let has_history = known.history_from.is_some_and(|from| from <= self.start);
        let update = |quotes: Quotes| SymbolUpdate {
            symbol: symbol.to_owned(),
            currency: quotes.currency,
            bars: quotes.bars,
            history_from: None,
            is_refresh: false,
        };
        if has_history && let Some(oldest) = known.recent.first() {
            let recent = self.provider.quotes(fetcher, symbol, oldest.date).await?;
            if !is_readjusted(&known.recent, &recent) {
                return Ok(update(recent));
            }
        }
        let from = known.history_from.into_iter().chain(known.first_date).fold(self.start, NaiveDate::min);
        match self.provider.quotes(fetcher, symbol, from).await? {
            history if !history.bars.is_empty() => {
                Ok(SymbolUpdate { history_from: Some(from), is_refresh: !known.recent.is_empty(), ..update(history) })
            }
            _ if known.recent.is_empty() => {
                Err(ProviderError::Symbol(format!("it has had no bar since {from}; check its spelling")))
            }
            _ => Err(ProviderError::Transient("its history came back empty".to_owned())),
        }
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
                rows += update.bars.len();
                group.push(update);
            }
            Err(error) => failures.push((symbol, error)),
        }
    }
    if group.is_empty() { None } else { Some(group) }
}

/// Whether the whole history must be fetched again.
/// A split or a dividend changes every earlier bar, so it shows in the days that were read again.
fn is_readjusted(stored: &[Bar], fresh: &Quotes) -> bool {
    let differs = |old: f64, new: f64| (old - new).abs() > TOLERANCE * old.abs();
    let mut overlap =
        stored.iter().filter_map(|old| Some((old, fresh.bars.iter().find(|new| new.date == old.date)?))).peekable();
    let unverifiable = overlap.peek().is_none() && !fresh.bars.is_empty();
    unverifiable
        || fresh.last_event > stored.last().map(|bar| bar.date)
        || overlap.any(|(old, new)| differs(old.close, new.close) || differs(old.adj_close, new.adj_close))
}
