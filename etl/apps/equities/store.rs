//! The table of bars, and beside it `<table>_symbols`: which symbols are followed, and in what currency.

use std::collections::HashMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::Bar;
use crate::data::cell::{Cell, Type};
use crate::data::{TableName, Value};
use crate::db::receipts::Receipt;
use crate::db::{Database, Field, Layout, Mode, Result, Target, Writer, Written};

const BAR_COLUMNS: [(&str, Type); 8] = [
    ("symbol", Type::Text),
    ("date", Type::Date),
    ("open", Type::Float),
    ("high", Type::Float),
    ("low", Type::Float),
    ("close", Type::Float),
    ("adj_close", Type::Float),
    ("volume", Type::Integer),
];
const SYMBOL_COLUMNS: &str = "symbol TEXT PRIMARY KEY, currency TEXT, history_from DATE, step TEXT";
/// Re-read on every run: a finished day can be null or missing at first, and be filled in later.
const RECENT_BARS: u32 = 7;

/// What the table holds of one symbol.
#[derive(Default)]
pub struct KnownSymbol {
    /// Oldest first.
    pub recent: Vec<Bar>,
    /// The date of its oldest bar. It is looked up only when `history_from` is unknown.
    pub first_date: Option<NaiveDate>,
    /// How far back its history has been asked for.
    pub history_from: Option<NaiveDate>,
}

/// One symbol's bars, ready to be stored.
pub struct SymbolUpdate {
    pub symbol: String,
    pub currency: Option<String>,
    pub bars: Vec<Bar>,
    /// Set when this is the whole history, from that date.
    pub history_from: Option<NaiveDate>,
    /// Whether it takes the place of stored bars that may have other adjustments.
    pub is_refresh: bool,
}

/// What has been committed. Each transaction's part is kept in its receipt.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredCounts {
    pub symbols: Vec<String>,
    pub refreshed: Vec<String>,
    /// Those for which the provider gave nothing, not even the bars that are stored.
    pub blank: Vec<String>,
    pub rows: u64,
    pub new: u64,
    pub changed: u64,
}

impl StoredCounts {
    pub fn add(&mut self, other: Self) {
        self.symbols.extend(other.symbols);
        self.refreshed.extend(other.refreshed);
        self.blank.extend(other.blank);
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
}

impl Store<'_> {
    /// Makes `symbols` the ones that are followed, and returns what is stored of each.
    pub async fn follow(&mut self, symbols: &[String]) -> Result<HashMap<String, KnownSymbol>> {
        let mut known = symbols.iter().map(|symbol| (symbol.clone(), KnownSymbol::default())).collect();
        self.update_symbol_list(&mut known).await?;
        if self.database.has_table(self.table).await? {
            let first = format!("SELECT CAST(min(date) AS TEXT) FROM {} WHERE symbol = $1", self.table.sql());
            for (symbol, known) in &mut known {
                known.recent = self.bars(symbol, RECENT_BARS).await?;
                if known.history_from.is_none() && !known.recent.is_empty() {
                    known.first_date = self.database.scalar(&first, &[symbol.into()]).await?.to_string().parse().ok();
                }
            }
        }
        Ok(known)
    }

    /// Takes over the listed symbols that are in `followed`, and fills in their `history_from`.
    /// Drops this step's other symbols from the list.
    async fn update_symbol_list(&mut self, followed: &mut HashMap<String, KnownSymbol>) -> Result<()> {
        let list = self.symbols_table();
        self.database.begin().await?;
        self.database.lock(&list).await?;
        self.database.batch(&format!("CREATE TABLE IF NOT EXISTS {list} ({SYMBOL_COLUMNS})")).await?;
        let select = format!("SELECT symbol, CAST(history_from AS TEXT), step FROM {list}");
        for [symbol, history_from, owner] in self.database.query_columns(&select, &[]).await? {
            if let Some(known) = followed.get_mut(&symbol.to_string()) {
                known.history_from = history_from.to_string().parse().ok();
                if owner != self.owner {
                    let sql = format!("UPDATE {list} SET step = $2 WHERE symbol = $1");
                    self.database.execute(&sql, &[symbol, self.owner.clone()]).await?;
                }
            } else if owner == self.owner {
                self.database.execute(&format!("DELETE FROM {list} WHERE symbol = $1"), &[symbol]).await?;
            }
        }
        self.database.commit().await
    }

    fn symbols_table(&self) -> String {
        self.table.with_suffix("_symbols").sql()
    }

    pub async fn has_bar_on(&mut self, symbols: &[String], date: NaiveDate) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE symbol = $1 AND date = $2", self.table.sql());
        for symbol in symbols {
            if self.database.scalar(&sql, &[symbol.into(), date.into()]).await? != Value::Null {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Commits whole symbols, so that none is ever left half on old adjustments.
    pub async fn commit(&mut self, mut updates: Vec<SymbolUpdate>, receipt: &Receipt) -> Result<StoredCounts> {
        if let Some(earlier) = receipt.begin(self.database).await? {
            return Ok(earlier);
        }
        self.database.lock(&format!("load {}", self.table.sql())).await?;
        for update in updates.iter_mut().filter(|update| update.is_refresh) {
            let stored = self.bars(&update.symbol, u32::MAX).await?;
            update.bars.extend(carried_over(&stored, &update.bars));
        }
        updates.sort_by(|a, b| a.symbol.cmp(&b.symbol));
        let written = self.upsert_bars(&updates).await?;
        self.record_histories(&updates).await?;

        let refreshed = updates.iter().filter(|update| update.is_refresh).map(|update| update.symbol.clone()).collect();
        let blank =
            updates.iter().filter(|update| update.bars.is_empty()).map(|update| update.symbol.clone()).collect();
        let symbols = updates.into_iter().map(|update| update.symbol).collect();
        let stored = StoredCounts {
            symbols,
            refreshed,
            blank,
            rows: written.rows(),
            new: written.new,
            changed: written.changed,
        };
        receipt.commit(self.database, &stored).await?;
        Ok(stored)
    }

    async fn upsert_bars(&mut self, updates: &[SymbolUpdate]) -> Result<Written> {
        let fields =
            BAR_COLUMNS.map(|(name, kind)| Field { name: name.to_owned(), kind: Some(kind), ..Field::default() });
        let target =
            Target { table: self.table.clone(), key: vec!["symbol".into(), "date".into()], mode: Mode::Upsert };
        let mut batch = Layout::new(&target, fields.to_vec()).batch();
        for update in updates {
            for bar in &update.bars {
                batch.push(Cell::Text(&update.symbol));
                batch.push(Cell::Date(bar.date));
                for price in [bar.open, bar.high, bar.low, bar.close, bar.adj_close] {
                    batch.push(Cell::Float(price));
                }
                batch.push(Cell::Integer(bar.volume));
                batch.end_row(&[]);
            }
        }
        batch.sort();
        let table = self.database.describe_table(self.table).await?;
        let mut writer = Writer::begin(self.database, &table, &target, &fields).await?;
        writer.write(self.database, batch).await?;
        writer.finish(self.database).await
    }

    /// Lists each symbol whose whole history was fetched, with its currency and how far back that goes.
    async fn record_histories(&mut self, updates: &[SymbolUpdate]) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} VALUES ($1, $2, $3, $4) \
             ON CONFLICT (symbol) DO UPDATE SET currency = excluded.currency, history_from = excluded.history_from",
            self.symbols_table()
        );
        for update in updates.iter().filter(|update| update.history_from.is_some()) {
            let row = [
                (&update.symbol).into(),
                update.currency.clone().into(),
                update.history_from.into(),
                self.owner.clone(),
            ];
            self.database.execute(&sql, &row).await?;
        }
        Ok(())
    }

    /// A symbol's latest bars, oldest first.
    async fn bars(&mut self, symbol: &str, limit: u32) -> Result<Vec<Bar>> {
        let sql = format!(
            "SELECT date, open, high, low, close, adj_close, volume FROM {} WHERE symbol = $1 ORDER BY date DESC LIMIT $2",
            self.table.sql()
        );
        let rows = self.database.query_columns(&sql, &[symbol.into(), limit.into()]).await?;
        let read = |[date, open, high, low, close, adj_close, volume]: &[Value; 7]| {
            Some(Bar {
                date: date.to_string().parse().ok()?,
                open: open.as_real()?,
                high: high.as_real()?,
                low: low.as_real()?,
                close: close.as_real()?,
                adj_close: adj_close.as_real()?,
                volume: volume.as_real()? as i64,
            })
        };
        Ok(rows.iter().rev().filter_map(read).collect())
    }
}

/// How a refresh changed the bar of one date: each new price divided by the stored one.
struct Adjustment {
    date: NaiveDate,
    close: f64,
    adj_close: f64,
}

/// The stored bars that a refreshed history lacks, adjusted as their later neighbours were.
/// Left as they are, they would show a split as a crash.
fn carried_over(stored: &[Bar], fresh: &[Bar]) -> Vec<Bar> {
    let refreshed = |old: &Bar| fresh.binary_search_by_key(&old.date, |bar| bar.date).ok().map(|at| fresh[at]);
    let adjustments: Vec<Adjustment> = stored
        .iter()
        .filter(|old| old.close > 0.0 && old.adj_close > 0.0)
        .filter_map(|old| {
            let new = refreshed(old)?;
            Some(Adjustment { date: old.date, close: new.close / old.close, adj_close: new.adj_close / old.adj_close })
        })
        .collect();
    let adjust = |old: &Bar| {
        // Take the median of three neighbours, so that one corrected price does not count as a split.
        let next = adjustments.partition_point(|other| other.date < old.date).min(adjustments.len().saturating_sub(3));
        let mut neighbours: Vec<_> = adjustments[next..].iter().take(3).collect();
        neighbours.sort_by(|a, b| a.close.total_cmp(&b.close));
        let ratio = neighbours.get(neighbours.len() / 2).filter(|median| median.close > 0.0)?;
        let [open, high, low, close] = [old.open, old.high, old.low, old.close].map(|price| price * ratio.close);
        let adj_close = old.adj_close * ratio.adj_close;
        let volume = (old.volume as f64 / ratio.close).round() as i64;
        Some(Bar { date: old.date, open, high, low, close, adj_close, volume })
    };
    stored.iter().filter(|old| refreshed(old).is_none()).filter_map(adjust).collect()
}
