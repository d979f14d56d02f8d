//! Brings each symbol up to date: its history on first sight, then only its recent days.
//!
//! Symbols are committed in groups, each with a receipt, so an attempt that follows a block asks
//! only for those that are left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;
use futures_util::StreamExt;
use tokio::sync::mpsc::{self, Sender};

use super::store::{KnownSymbol, Store, StoredCounts, SymbolUpdate};
use super::{Bar, Provider, ProviderError, Quotes};
use crate::base::http::Fetcher;
use crate::base::{StepError, text};
use crate::db::Database;
use crate::db::receipts::Receipt;

const AT_ONCE: usize = 4;
const ROWS_PER_COMMIT: usize = 40_000;
/// Smaller differences are the provider's rounding.
const NOISE: f64 = 1e-5;
/// This many failures in a row are the provider's, not the symbols'.
const OUTAGE: usize = 5;

#[derive(Clone)]
pub struct BarsUpdate {
    pub provider: Arc<dyn Provider>,
    pub symbols: Vec<String>,
    pub table: String,
    pub start: NaiveDate,
    pub gap: Duration,
}

type FetchedSymbol = (String, Result<SymbolUpdate, ProviderError>);

impl BarsUpdate {
    /// Stores what it can, notify_override `progress` of each commit, and then fails if any symbol did.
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
        let (mut receipt, mut total) = (receipts.next().expect("endless"), StoredCounts::default());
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
        let (mut group, mut troubles) = (Vec::<SymbolUpdate>::new(), Vec::new());
        loop {
            let next = incoming.recv().await;
            let is_last = next.is_none();
            match next {
                Some((_, Ok(update))) => group.push(update),
                Some((symbol, Err(trouble))) => troubles.push((symbol, trouble)),
                None => {}
            }
            if !group.is_empty()
                && (is_last || group.iter().map(|update| update.bars.len()).sum::<usize>() >= ROWS_PER_COMMIT)
            {
                total.add(store.commit(std::mem::take(&mut group), &receipt).await?);
                receipt = receipts.next().expect("endless");
                progress(&total);
            }
            if is_last {
                break;
            }
        }
        fetching.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        progress(&total);
        if !troubles.is_empty() {
            return Err(self.failure(troubles, &total));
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
        let (mut fetches, mut failures) = (futures_util::stream::iter(fetches).buffered(AT_ONCE), 0);
        while let Some((symbol, result)) = fetches.next().await {
            failures = if matches!(result, Err(ProviderError::Passing(_))) { failures + 1 } else { 0 };
            // Asking on would only make a block last longer.
            let gives_up =
                failures >= OUTAGE || matches!(result, Err(ProviderError::Blocked(_) | ProviderError::Settings(_)));
            if sender.send((symbol, result)).await.is_err() || gives_up {
                break;
            }
        }
        Ok(())
    }

    async fn fetch(&self, fetcher: &Fetcher, symbol: &str, known: &KnownSymbol) -> Result<SymbolUpdate, ProviderError> {
        let update = |quotes: Quotes, history_from, is_refresh| SymbolUpdate {
            symbol: symbol.to_owned(),
            currency: quotes.currency,
            bars: quotes.bars,
            history_from,
            is_refresh,
        };
        if let Some(oldest) = known.recent.first().filter(|_| known.history_from.is_some_and(|from| from <= self.start))
        {
            let recent = self.provider.quotes(fetcher, symbol, oldest.date).await?;
            if !is_readjusted(&known.recent, &recent) {
                return Ok(update(recent, None, false));
            }
        }
        let from = known.history_from.into_iter().chain(known.first_date).fold(self.start, NaiveDate::min);
        match self.provider.quotes(fetcher, symbol, from).await? {
            history if !history.bars.is_empty() => Ok(update(history, Some(from), !known.recent.is_empty())),
            _ if known.recent.is_empty() => {
                Err(ProviderError::Symbol(format!("it has had no bar since {from}; check its spelling")))
            }
            _ => Err(ProviderError::Passing("its history came back empty".to_owned())),
        }
    }

    fn failure(&self, troubles: Vec<(String, ProviderError)>, total: &StoredCounts) -> StepError {
        const NAMED: usize = 8;
        let left = self.symbols.len().saturating_sub(total.symbols.len());
        let names: Vec<&str> = troubles.iter().take(NAMED).map(|(symbol, _)| symbol.as_str()).collect();
        let mut text = format!(
            "{left} of {} not stored: {}{}",
            text::count(self.symbols.len(), "symbol"),
            names.join(", "),
            if left > names.len() { ", …" } else { "" }
        );
        for (
            symbol,
            ProviderError::Symbol(cause)
            | ProviderError::Passing(cause)
            | ProviderError::Blocked(cause)
            | ProviderError::Settings(cause),
        ) in troubles.iter().rev().take(NAMED).rev()
        {
            text += &format!("\n{symbol}: {cause}");
        }
        let may_pass = troubles
            .iter()
            .any(|(_, trouble)| matches!(trouble, ProviderError::Passing(_) | ProviderError::Blocked(_)));
        if may_pass { StepError::Retryable(text) } else { StepError::Abort(text) }
    }
}

/// A split or a dividend changes every earlier bar, so it shows in the days that were read again.
fn is_readjusted(stored: &[Bar], fresh: &Quotes) -> bool {
    let differs = |old: f64, new: f64| (old - new).abs() > NOISE * old.abs();
    let mut twins =
        stored.iter().filter_map(|old| Some((old, fresh.bars.iter().find(|new| new.date == old.date)?))).peekable();
    let unverifiable = twins.peek().is_none() && !fresh.bars.is_empty();
    unverifiable
        || fresh.last_event > stored.last().map(|bar| bar.date)
        || twins.any(|(old, new)| differs(old.close, new.close) || differs(old.adj_close, new.adj_close))
}
