//! Reads the stored prices, events and rates that a portfolio is valued with, as they stood on one day.

use std::collections::HashMap;

use chrono::{Days, NaiveDate};

use crate::apps::equities::rates::RATES;
use crate::apps::equities::store::{FINDINGS, SYMBOLS, read_events};
use crate::apps::equities::tables::date_in;
use crate::apps::equities::{EventKind, MarketEvent};
use crate::data::{TableName, Value};
use crate::db::{Database, Result};

/// An older rate is not the day's. This outlasts a weekend with a holiday on each side.
const RATE_DAYS: Days = Days::new(5);

/// How long a split is waited for that would explain a rescaled history.
const AWAITED_SPLIT_DAYS: Days = Days::new(30);

/// Closes or rates, oldest first.
#[derive(Default)]
pub struct DailyValues(pub Vec<(NaiveDate, f64)>);

impl DailyValues {
    fn from_rows(rows: &[[Value; 2]]) -> Self {
        Self(rows.iter().rev().filter_map(|[date, value]| Some((date_in(date)?, value.as_real()?))).collect())
    }

    /// The latest on or before `day`, with its date.
    pub fn as_of(&self, day: NaiveDate) -> Option<(NaiveDate, f64)> {
        self.0[..self.0.partition_point(|(date, _)| *date <= day)].last().copied()
    }
}

/// What is stored of a symbol that is followed.
pub struct Security {
    pub currency: Option<String>,
    /// The date since which its splits and dividends are all stored.
    pub events_from: Option<NaiveDate>,
    pub events: Vec<MarketEvent>,
    /// Only the sound ones, since its last break.
    pub closes: DailyValues,
    /// The date of its latest bar, if that is doubtful.
    pub doubtful_on: Option<NaiveDate>,
    /// When its history was rescaled, if that is recent and no split has been reported to explain it.
    pub rescaled_on: Option<NaiveDate>,
}

pub struct MarketDay<'a> {
    bars: &'a TableName,
    day: NaiveDate,
    /// The latest date up to `day` on which any symbol has a bar.
    pub last_traded: NaiveDate,
    pub base: Option<&'a str>,
    rates: HashMap<String, DailyValues>,
}

impl<'a> MarketDay<'a> {
    pub async fn read(
        database: &mut Database,
        bars: &'a TableName,
        base: Option<&'a str>,
        day: NaiveDate,
    ) -> Result<Self> {
        let last = format!("SELECT max(date) FROM {} b WHERE b.symbol = s.symbol AND date <= $1", bars.sql());
        let select = format!("SELECT max(({last})) FROM {} s", SYMBOLS.beside(bars).sql());
        let last_traded = date_in(&database.scalar(&select, &[day.into()]).await?).unwrap_or(day);
        let mut rates = HashMap::<String, DailyValues>::new();
        if let Some(base) = base
            && database.has_table(&RATES.beside(bars)).await?
        {
            let table = RATES.beside(bars).sql();
            let select = format!("SELECT currency, date, rate FROM {table} WHERE base = $1 ORDER BY date");
            for [currency, date, rate] in database.query_columns(&select, &[base.into()]).await? {
                rates.entry(currency.to_string()).or_default().0.extend(date_in(&date).zip(rate.as_real()));
            }
        }
        Ok(Self { bars, day, last_traded, base, rates })
    }

    /// What one unit of `currency` was worth in the base currency on `day`.
    pub fn rate(&self, currency: Option<&str>, day: NaiveDate) -> Option<f64> {
        if currency? == self.base? {
            return Some(1.0);
        }
        let (date, rate) = self.rates.get(currency?)?.as_of(day)?;
        (date + RATE_DAYS >= day).then_some(rate)
    }

    /// With up to `closes` of its latest closes. `None` if the symbol is not followed.
    pub async fn security(&self, database: &mut Database, symbol: &str, closes: u32) -> Result<Option<Security>> {
        let (bars, findings) = (self.bars.sql(), FINDINGS.beside(self.bars).sql());
        let select = format!(
            "SELECT currency, CASE WHEN last_read IS NOT NULL THEN history_from END, \
               (SELECT CASE WHEN doubt IS NOT NULL THEN date END FROM {bars} \
                WHERE symbol = $1 AND date <= $2 ORDER BY date DESC LIMIT 1) \
             FROM {} WHERE symbol = $1",
            SYMBOLS.beside(self.bars).sql()
        );
        let parameters = [symbol.into(), self.day.into(), closes.into()];
        let Some([currency, events_from, doubtful_on]) = database.query_columns(&select, &parameters[..2]).await?.pop()
        else {
            return Ok(None);
        };
        let select = format!(
            "SELECT date, close FROM {bars} WHERE symbol = $1 AND date <= $2 AND doubt IS NULL AND close > 0 \
               AND date >= (SELECT COALESCE(max(first_date), '0001-01-01') FROM {findings} \
                            WHERE symbol = $1 AND kind = 'break' AND first_date <= $2) \
             ORDER BY date DESC LIMIT $3"
        );
        let closes = DailyValues::from_rows(&database.query_columns(&select, &parameters).await?);
        let events = read_events(database, self.bars, "symbol = $1", symbol.into()).await?;
        let select = format!(
            "SELECT max(first_date) FROM {findings} WHERE symbol = $1 AND kind = 'rescaled' AND first_date <= $2"
        );
        let is_unexplained = |date: &NaiveDate| {
            let has_split = events
                .iter()
                .any(|(_, event)| event.kind == EventKind::Split && event.date + AWAITED_SPLIT_DAYS >= *date);
            !has_split && *date + AWAITED_SPLIT_DAYS >= self.day
        };
        let rescaled_on = date_in(&database.scalar(&select, &parameters[..2]).await?).filter(is_unexplained);
        Ok(Some(Security {
            rescaled_on,
            currency: currency.as_text().map(str::to_owned),
            events_from: date_in(&events_from),
            events: events.into_iter().map(|(_, event)| event).collect(),
            closes,
            doubtful_on: date_in(&doubtful_on),
        }))
    }
}
