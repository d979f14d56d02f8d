//! The table of bars, and beside it `<table>_symbols`: which symbols are followed, and in what currency.

use std::collections::HashMap;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::Bar;
use crate::data::Value;
use crate::data::cell::{Cell, Type};
use crate::db::receipts::Receipt;
use crate::db::write::{Field, Layout, Mode, Target, Writer};
use crate::db::{Database, Result, quote_table};

const SYMBOL_COLUMNS: &str = "symbol TEXT PRIMARY KEY, currency TEXT, history_from DATE, step TEXT";
/// Re-read on every run: a finished day can be null or missing at first, and be filled in later.
const RECENT_BARS: u32 = 7;

/// What the table holds of one symbol.
#[derive(Default)]
pub struct KnownSymbol {
    /// Oldest first.
    pub recent: Vec<Bar>,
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
        (self.rows, self.new, self.changed) =
            (self.rows + other.rows, self.new + other.new, self.changed + other.changed);
    }
}

pub struct Store<'a> {
    pub database: &'a mut Database,
    pub table: &'a str,
    /// The pipeline and step, as several can share a table.
    pub owner: Value,
}

impl Store<'_> {
    /// Makes `symbols` the ones that are followed, and returns what is stored of each.
    pub async fn follow(&mut self, symbols: &[String]) -> Result<HashMap<String, KnownSymbol>> {
        let list = quote_table(&format!("{}_symbols", self.table));
        self.database.begin().await?;
        self.database.lock(&list).await?;
        self.database.batch(&format!("CREATE TABLE IF NOT EXISTS {list} ({SYMBOL_COLUMNS})")).await?;
        let mut known: HashMap<String, KnownSymbol> =
            symbols.iter().map(|symbol| (symbol.clone(), KnownSymbol::default())).collect();
        for row in
            self.database.query(&format!("SELECT symbol, CAST(history_from AS TEXT), step FROM {list}"), &[]).await?
        {
            match known.get_mut(&row[0].to_string()) {
                Some(known) => {
                    known.history_from = row[1].to_string().parse().ok();
                    if row[2] != self.owner {
                        let owned = [row[0].clone(), self.owner.clone()];
                        self.database
                            .execute(&format!("UPDATE {list} SET step = $2 WHERE symbol = $1"), &owned)
                            .await?;
                    }
                }
                None if row[2] == self.owner => {
                    self.database.execute(&format!("DELETE FROM {list} WHERE symbol = $1"), &row[..1]).await?;
                }
                None => {}
            }
        }
        self.database.commit().await?;
        if self.database.has_table(self.table).await? {
            let first = format!("SELECT CAST(min(date) AS TEXT) FROM {} WHERE symbol = $1", quote_table(self.table));
            for (symbol, known) in &mut known {
                known.recent = self.bars(symbol, RECENT_BARS).await?;
                if known.history_from.is_none() && !known.recent.is_empty() {
                    known.first_date = self.database.scalar(&first, &[symbol.into()]).await?.to_string().parse().ok();
                }
            }
        }
        Ok(known)
    }

    pub async fn has_bar_on(&mut self, symbols: &[String], date: NaiveDate) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE symbol = $1 AND date = $2", quote_table(self.table));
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
        self.database.lock(&format!("load {}", quote_table(self.table))).await?;
        for update in updates.iter_mut().filter(|update| update.is_refresh) {
            let stored = self.bars(&update.symbol, u32::MAX).await?;
            update.bars.extend(carried_over(&stored, &update.bars));
        }
        let kinds =
            [Type::Text, Type::Date, Type::Float, Type::Float, Type::Float, Type::Float, Type::Float, Type::Integer];
        let names = ["symbol", "date", "open", "high", "low", "close", "adj_close", "volume"];
        let fields: Vec<Field> = names
            .iter()
            .zip(kinds)
            .map(|(name, kind)| Field { name: name.to_string(), kind: Some(kind), is_loose: false })
            .collect();
        let target =
            Target { table: self.table.to_owned(), key: vec!["symbol".into(), "date".into()], mode: Mode::Upsert };
        let mut batch = Layout::new(&target, fields.clone()).batch();
        updates.sort_by(|a, b| a.symbol.cmp(&b.symbol));
        for (symbol, bar) in updates.iter().flat_map(|update| update.bars.iter().map(|bar| (&update.symbol, bar))) {
            let prices = [bar.open, bar.high, bar.low, bar.close, bar.adj_close].map(Cell::Float);
            [Cell::Text(symbol), Cell::Date(bar.date)]
                .into_iter()
                .chain(prices)
                .chain([Cell::Integer(bar.volume)])
                .for_each(|cell| batch.push(cell));
            batch.end_row();
        }
        batch.sort(true);
        let mut writer = Writer::begin(self.database, &target, &fields).await?;
        writer.write(self.database, batch).await?;
        let written = writer.finish(self.database).await?;

        let sql = format!(
            "INSERT INTO {} VALUES ($1, $2, $3, $4) ON CONFLICT (symbol) DO UPDATE SET currency = excluded.currency, history_from = excluded.history_from",
            quote_table(&format!("{}_symbols", self.table))
        );
        for update in updates.iter().filter(|update| update.history_from.is_some()) {
            self.database
                .execute(
                    &sql,
                    &[
                        (&update.symbol).into(),
                        update.currency.clone().into(),
                        update.history_from.into(),
                        self.owner.clone(),
                    ],
                )
                .await?;
        }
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

    /// A symbol's latest bars, oldest first.
    async fn bars(&mut self, symbol: &str, limit: u32) -> Result<Vec<Bar>> {
        let sql = format!(
            "SELECT date, open, high, low, close, adj_close, volume FROM {} WHERE symbol = $1 ORDER BY date DESC LIMIT $2",
            quote_table(self.table)
        );
        let rows = self.database.query(&sql, &[symbol.into(), limit.into()]).await?;
        let read = |row: &Vec<Value>| {
            let [open, high, low, close, adj_close, volume] = [1, 2, 3, 4, 5, 6].map(|at| row[at].as_real());
            Some(Bar {
                date: row[0].to_string().parse().ok()?,
                open: open?,
                high: high?,
                low: low?,
                close: close?,
                adj_close: adj_close?,
                volume: volume? as i64,
            })
        };
        Ok(rows.iter().rev().filter_map(read).collect())
    }
}

/// The stored bars that a refreshed history lacks, adjusted as their later neighbours were.
/// Left as they are, they would show a split as a crash.
fn carried_over(stored: &[Bar], fresh: &[Bar]) -> Vec<Bar> {
    let twin = |old: &Bar| fresh.binary_search_by_key(&old.date, |bar| bar.date).ok().map(|at| fresh[at]);
    let ratios: Vec<(NaiveDate, f64, f64)> = stored
        .iter()
        .filter(|old| old.close > 0.0 && old.adj_close > 0.0)
        .filter_map(|old| twin(old).map(|new| (old.date, new.close / old.close, new.adj_close / old.adj_close)))
        .collect();
    let carry = |old: &Bar| {
        // The middle of three, so that one corrected price does not count as a split.
        let next = ratios.partition_point(|(date, ..)| *date < old.date).min(ratios.len().saturating_sub(3));
        let mut near: Vec<_> = ratios[next..].iter().take(3).collect();
        near.sort_by(|a, b| a.1.total_cmp(&b.1));
        let &&(_, split, all) = near.get(near.len() / 2).filter(|(_, split, _)| *split > 0.0)?;
        let [open, high, low, close] = [old.open, old.high, old.low, old.close].map(|price| price * split);
        Some(Bar {
            open,
            high,
            low,
            close,
            adj_close: old.adj_close * all,
            volume: (old.volume as f64 / split).round() as i64,
            ..*old
        })
    };
    stored.iter().filter(|old| twin(old).is_none()).filter_map(carry).collect()
}
