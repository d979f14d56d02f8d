//! The table of bars, and those beside it: the symbols that are followed, their splits and dividends, and what
//! the check has found. A symbol's rows in all four are committed together.

use std::collections::{HashMap, HashSet};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::carry::carried_over;
use super::check::SeriesFinding;
use super::remarks::{self, SymbolRemark};
use super::tables::{TableShape, date_in};
use super::{Bar, Doubt, EventKind, MarketEvent, Quotes, rotation};
use crate::base::time;
use crate::data::cell::{Cell, Type};
use crate::data::{TableName, Value};
use crate::db::receipts::Receipt;
use crate::db::{Database, Mode, Result, Written};

const BARS: TableShape = TableShape {
    suffix: "",
    columns: &[
        ("symbol", Type::Text),
        ("date", Type::Date),
        ("open", Type::Float),
        ("high", Type::Float),
        ("low", Type::Float),
        ("close", Type::Float),
        ("adj_close", Type::Float),
        ("volume", Type::Integer),
        ("provider_close", Type::Float),
        ("doubt", Type::Text),
    ],
    key_length: 2,
};
pub const SYMBOLS: TableShape = TableShape {
    suffix: "_symbols",
    columns: &[
        ("symbol", Type::Text),
        ("currency", Type::Text),
        ("history_from", Type::Date),
        ("step", Type::Text),
        ("last_read", Type::Date),
        ("next_read", Type::Date),
    ],
    key_length: 1,
};
pub const EVENTS: TableShape = TableShape {
    suffix: "_events",
    columns: &[("symbol", Type::Text), ("date", Type::Date), ("kind", Type::Text), ("value", Type::Float)],
    key_length: 3,
};
pub const FINDINGS: TableShape = TableShape {
    suffix: "_findings",
    columns: &[
        ("symbol", Type::Text),
        ("kind", Type::Text),
        ("first_date", Type::Date),
        ("last_date", Type::Date),
        ("detail", Type::Text),
    ],
    key_length: 3,
};
/// Re-read on every run: a finished day can be null or missing at first, and be filled in later.
const RECENT_BARS: u32 = 7;

/// What the tables hold of one symbol.
#[derive(Default)]
pub struct KnownSymbol {
    /// Oldest first.
    pub recent: Vec<Bar>,
    /// The events since the first of `recent`, and perhaps earlier ones.
    pub events: Vec<MarketEvent>,
    /// The date of its oldest bar. It is looked up only when `history_from` is unknown.
    pub first_date: Option<NaiveDate>,
    /// How far back its history has been asked for.
    pub history_from: Option<NaiveDate>,
    /// When its whole history was last read and checked. Release 0.1.0 did no such reading, and stored no events.
    pub last_read: Option<NaiveDate>,
    pub next_read: Option<NaiveDate>,
    /// The last date that any finding covers.
    pub last_finding: Option<NaiveDate>,
}

/// One symbol's checked bars, ready to be stored.
pub struct SymbolUpdate {
    pub symbol: String,
    pub quotes: Quotes,
    /// Set when this is the whole history.
    pub history: Option<HistoryRead>,
}

pub struct HistoryRead {
    pub from: NaiveDate,
    pub next_read: NaiveDate,
    pub findings: Vec<SeriesFinding>,
    /// It takes the place of stored rows.
    pub is_refresh: bool,
    /// It was read because the provider has changed what was stored.
    pub is_readjusted: bool,
}

/// What has been committed. Each transaction's part is kept in its receipt.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredCounts {
    pub symbols: Vec<String>,
    pub refreshed: Vec<String>,
    /// Those for which the provider gave nothing, not even the bars that are stored.
    pub blank: Vec<String>,
    /// The findings that no earlier run has stored.
    pub remarks: Vec<SymbolRemark>,
    pub rows: u64,
    pub new: u64,
    pub changed: u64,
}

impl StoredCounts {
    pub fn add(&mut self, other: Self) {
        self.symbols.extend(other.symbols);
        self.refreshed.extend(other.refreshed);
        self.blank.extend(other.blank);
        self.remarks.extend(other.remarks);
        self.rows += other.rows;
        self.new += other.new;
        self.changed += other.changed;
    }
}

pub struct Store<'a> {
    pub database: &'a mut Database,
    pub table: &'a TableName,
    /// `pipeline/step`. Several steps can share a table, and each drops only its own symbols from the list.
    pub owner: Value,
    pub run_date: NaiveDate,
}

impl Store<'_> {
    /// Makes `symbols` the ones that are followed, and returns what is stored of each.
    pub async fn follow(&mut self, symbols: &[String]) -> Result<HashMap<String, KnownSymbol>> {
        let mut known: HashMap<_, _> = symbols.iter().map(|symbol| (symbol.clone(), KnownSymbol::default())).collect();
        self.database.begin().await?;
        self.lock().await?;
        for shape in [BARS, SYMBOLS, EVENTS, FINDINGS] {
            shape.ensure(self.database, self.table).await?;
        }
        self.update_symbol_list(&mut known).await?;
        self.database.commit().await?;

        let first = format!("SELECT CAST(min(date) AS TEXT) FROM {} WHERE symbol = $1", self.table.sql());
        for (symbol, recent) in
            symbols.iter().zip(latest_bars_of_each(self.database, self.table, symbols, RECENT_BARS).await?)
        {
            let known = known.entry(symbol.clone()).or_default();
            known.recent = recent;
            if known.history_from.is_none() && !known.recent.is_empty() {
                known.first_date = date_in(&self.database.scalar(&first, &[symbol.into()]).await?);
            }
        }
        if let Some(since) = known.values().filter_map(|known| Some(known.recent.first()?.date)).min() {
            for (symbol, event) in read_events(self.database, self.table, "date >= $1", since.into()).await? {
                known.entry(symbol).and_modify(|known| known.events.push(event));
            }
        }
        let findings = self.name_of(&FINDINGS);
        let select = format!("SELECT symbol, CAST(max(last_date) AS TEXT) FROM {findings} GROUP BY symbol");
        for [symbol, last] in self.database.query_columns(&select, &[]).await? {
            known.entry(symbol.to_string()).and_modify(|known| known.last_finding = date_in(&last));
        }
        Ok(known)
    }

    /// Takes over the listed symbols that are in `followed`, and fills in their dates.
    /// Drops this step's other symbols from the list.
    async fn update_symbol_list(&mut self, followed: &mut HashMap<String, KnownSymbol>) -> Result<()> {
        let list = self.name_of(&SYMBOLS);
        let select = format!("SELECT symbol, history_from, step, last_read, next_read FROM {list}");
        for [symbol, history_from, owner, last_read, next_read] in self.database.query_columns(&select, &[]).await? {
            if let Some(known) = followed.get_mut(&symbol.to_string()) {
                known.history_from = date_in(&history_from);
                known.last_read = date_in(&last_read);
                // A symbol from release 0.1.0 joins the rotation here, so that not all are read again at once.
                known.next_read =
                    date_in(&next_read).or(Some(rotation::first_turn(&symbol.to_string(), self.run_date)));
                if owner != self.owner || next_read == Value::Null {
                    let sql = format!("UPDATE {list} SET step = $2, next_read = $3 WHERE symbol = $1");
                    self.database.execute(&sql, &[symbol, self.owner.clone(), known.next_read.into()]).await?;
                }
            } else if owner == self.owner {
                self.database.execute(&format!("DELETE FROM {list} WHERE symbol = $1"), &[symbol]).await?;
            }
        }
        Ok(())
    }

    fn name_of(&self, shape: &TableShape) -> String {
        shape.beside(self.table).sql()
    }

    async fn lock(&mut self) -> Result<()> {
        self.database.lock(&format!("load {}", self.table.sql())).await
    }

    /// Commits whole symbols, so that none is ever left half on old adjustments.
    pub async fn commit(&mut self, mut updates: Vec<SymbolUpdate>, receipt: &Receipt) -> Result<StoredCounts> {
        if let Some(earlier) = receipt.begin(self.database).await? {
            return Ok(earlier);
        }
        self.lock().await?;
        updates.sort_by(|a, b| a.symbol.cmp(&b.symbol));
        let mut stored = StoredCounts::default();
        for SymbolUpdate { symbol, quotes, history } in &mut updates {
            stored.symbols.push(symbol.clone());
            if quotes.bars.is_empty() {
                stored.blank.push(symbol.clone());
            }
            let Some(history) = history else { continue };
            let mut unsaid = history.findings.clone();
            if history.is_refresh {
                self.clear_for_refresh(symbol, quotes.bars[0].date, &mut unsaid).await?;
                self.carry_over(symbol, &mut quotes.bars).await?;
            }
            if history.is_readjusted {
                stored.refreshed.push(symbol.clone());
            }
            stored.remarks.extend(remarks::of(symbol, &unsaid));
        }
        let written = self.upsert_bars(&updates).await?;
        self.record_histories(&updates).await?;
        let stored = StoredCounts { rows: written.rows(), new: written.new, changed: written.changed, ..stored };
        receipt.commit(self.database, &stored).await?;
        Ok(stored)
    }

    /// Deletes the events and findings that a history from `first` on takes the place of. Removes from `unsaid`
    /// each finding that overlaps a stored one of its kind: a fault that goes on for another day is no news.
    async fn clear_for_refresh(
        &mut self,
        symbol: &str,
        first: NaiveDate,
        unsaid: &mut Vec<SeriesFinding>,
    ) -> Result<()> {
        let (events, findings) = (self.name_of(&EVENTS), self.name_of(&FINDINGS));
        let select = format!("SELECT kind, first_date, last_date FROM {findings} WHERE symbol = $1");
        for [kind, from, to] in self.database.query_columns(&select, &[symbol.into()]).await? {
            let overlaps = |new: &SeriesFinding| Some(new.first) <= date_in(&to) && date_in(&from) <= Some(new.last);
            unsaid.retain(|new| kind.as_text() != Some(new.kind.name()) || !overlaps(new));
        }
        // A rescaling shows only on the day when it happens, so its finding stays.
        for (table, date) in [(events, "date"), (findings, "last_date")] {
            let delete = format!("DELETE FROM {table} WHERE symbol = $1 AND {date} >= $2 AND kind <> 'rescaled'");
            self.database.execute(&delete, &[symbol.into(), first.into()]).await?;
        }
        Ok(())
    }

    /// Adds to `fresh` the stored bars that it lacks.
    async fn carry_over(&mut self, symbol: &str, fresh: &mut Vec<Bar>) -> Result<()> {
        // There are seldom any, and the dates in one string come far faster than the rows.
        let select = format!("SELECT string_agg(CAST(date AS TEXT), ',') FROM {} WHERE symbol = $1", self.table.sql());
        let stored_dates = self.database.scalar(&select, &[symbol.into()]).await?.to_string();
        let fresh_dates: HashSet<NaiveDate> = fresh.iter().map(|bar| bar.date).collect();
        if stored_dates.split(',').filter_map(time::iso_date).any(|date| !fresh_dates.contains(&date)) {
            let stored = latest_bars(self.database, self.table, symbol, u32::MAX).await?;
            fresh.extend(carried_over(&stored, fresh));
        }
        Ok(())
    }

    async fn upsert_bars(&mut self, updates: &[SymbolUpdate]) -> Result<Written> {
        let price = |price: Option<f64>| price.map_or(Cell::Null, Cell::Float);
        BARS.write(self.database, self.table, Mode::Upsert, |batch| {
            for update in updates {
                for bar in &update.quotes.bars {
                    batch.push(Cell::Text(&update.symbol));
                    batch.push(Cell::Date(bar.date));
                    for cell in [bar.open, bar.high, bar.low, Some(bar.close), Some(bar.adj_close)] {
                        batch.push(price(cell));
                    }
                    batch.push(Cell::Integer(bar.volume));
                    batch.push(price(bar.provider_close));
                    batch.push(bar.doubt.map_or(Cell::Null, |doubt| Cell::Text(doubt.name())));
                    batch.end_row(&[]);
                }
            }
        })
        .await
    }

    /// Lists each symbol whose whole history was read, with its events and findings.
    async fn record_histories(&mut self, updates: &[SymbolUpdate]) -> Result<()> {
        let (mut symbols, mut events, mut findings) = (Vec::new(), Vec::new(), Vec::new());
        for SymbolUpdate { symbol, quotes, history } in updates {
            let Some(history) = history else { continue };
            symbols.push(vec![
                symbol.into(),
                quotes.currency.clone().into(),
                history.from.into(),
                self.owner.clone(),
                self.run_date.into(),
                history.next_read.into(),
            ]);
            for event in &quotes.events {
                events.push(vec![symbol.into(), event.date.into(), event.kind.name().into(), event.value.into()]);
            }
            for SeriesFinding { kind, first, last, detail } in &history.findings {
                findings.push(vec![symbol.into(), kind.name().into(), (*first).into(), (*last).into(), detail.into()]);
            }
        }
        for (shape, rows) in [(SYMBOLS, symbols), (EVENTS, events), (FINDINGS, findings)] {
            shape.upsert(self.database, self.table, &rows).await?;
        }
        Ok(())
    }
}

/// A symbol's latest bars, oldest first.
pub async fn latest_bars(database: &mut Database, table: &TableName, symbol: &str, limit: u32) -> Result<Vec<Bar>> {
    Ok(latest_bars_of_each(database, table, &[symbol.to_owned()], limit).await?.concat())
}

async fn latest_bars_of_each(
    database: &mut Database,
    table: &TableName,
    symbols: &[String],
    limit: u32,
) -> Result<Vec<Vec<Bar>>> {
    let sql = format!(
        "SELECT date, open, high, low, close, adj_close, volume, provider_close, doubt FROM {} \
         WHERE symbol = $1 ORDER BY date DESC LIMIT $2",
        table.sql()
    );
    let runs: Vec<_> = symbols.iter().map(|symbol| vec![symbol.into(), limit.into()]).collect();
    let read = |row: &Vec<Value>| {
        let [date, open, high, low, close, adj_close, volume, provider_close, doubt] = row.as_array()?;
        Some(Bar {
            date: date_in(date)?,
            open: open.as_real(),
            high: high.as_real(),
            low: low.as_real(),
            close: close.as_real()?,
            adj_close: adj_close.as_real()?,
            volume: volume.as_real()? as i64,
            provider_close: provider_close.as_real(),
            doubt: [Doubt::Jump, Doubt::Range].into_iter().find(|known| doubt.as_text() == Some(known.name())),
        })
    };
    Ok(database
        .query_each(&sql, &runs)
        .await?
        .iter()
        .map(|rows| rows.iter().rev().filter_map(read).collect())
        .collect())
}

/// The events that meet `condition`, in which `$1` is `parameter`, each with its symbol and oldest first.
pub async fn read_events(
    database: &mut Database,
    table: &TableName,
    condition: &str,
    parameter: Value,
) -> Result<Vec<(String, MarketEvent)>> {
    let events = EVENTS.beside(table).sql();
    let sql = format!("SELECT symbol, date, kind, value FROM {events} WHERE {condition} ORDER BY date, kind");
    let read = |[symbol, date, kind, value]: [Value; 4]| {
        let kind =
            [EventKind::Dividend, EventKind::Split].into_iter().find(|known| kind.as_text() == Some(known.name()))?;
        Some((symbol.to_string(), MarketEvent { date: date_in(&date)?, kind, value: value.as_real()? }))
    };
    Ok(database.query_columns(&sql, &[parameter]).await?.into_iter().filter_map(read).collect())
}
