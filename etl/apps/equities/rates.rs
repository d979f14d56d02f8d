//! Keeps `<table>_rates`: what one unit of each followed currency was worth in `BASE_CURRENCY`, day by day.
//!
//! A rate that cannot be had fails nothing here. The portfolio names what it could not convert.

use std::time::Duration;

use super::check::check;
use super::store::SYMBOLS;
use super::tables::{TableShape, date_in};
use super::{Provider, ProviderError};
use crate::base::StepError;
use crate::base::http::Fetcher;
use crate::config;
use crate::data::TableName;
use crate::data::cell::Type;
use crate::db::Database;
use crate::step::Context;

pub const RATES: TableShape = TableShape {
    suffix: "_rates",
    columns: &[("currency", Type::Text), ("base", Type::Text), ("date", Type::Date), ("rate", Type::Float)],
    key_length: 3,
};

/// The currency of the portfolio's one total: the variable, or else the step's own setting.
pub fn base_currency(setting: Option<String>) -> Result<Option<String>, String> {
    match config::variable("BASE_CURRENCY").or(setting) {
        Some(code) if code.len() != 3 || !code.chars().all(|letter| letter.is_ascii_alphabetic()) => {
            Err(format!("BASE_CURRENCY is {code:?}; write a currency's three letters, such as EUR"))
        }
        code => Ok(code.map(|code| code.to_uppercase())),
    }
}

/// Reads each rate's whole history, which takes one request as its last week would, and lets all of it be checked.
pub async fn update(
    context: &Context,
    database: &mut Database,
    table: &TableName,
    provider: &dyn Provider,
    base: &str,
    gap: Duration,
) -> Result<(), StepError> {
    let fetcher = Fetcher::new(gap, Duration::from_secs(30))?;
    let list = SYMBOLS.beside(table).sql();
    let select = format!("SELECT currency, min(history_from) FROM {list} WHERE currency <> $1 GROUP BY 1 ORDER BY 1");
    let mut rows = Vec::new();
    for [currency, from] in database.query_columns(&select, &[base.into()]).await? {
        let Some(from) = date_in(&from) else { continue };
        match provider.rates(&fetcher, &currency.to_string(), base, from).await {
            Ok(mut quotes) => {
                check(&mut quotes);
                let sound = quotes.bars.iter().filter(|bar| bar.doubt.is_none());
                rows.extend(sound.map(|bar| vec![currency.clone(), base.into(), bar.date.into(), bar.close.into()]));
            }
            Err(error) => {
                context.note(format!("no new rate from {currency} to {base}: {}", error.cause()));
                if matches!(error, ProviderError::Blocked(_)) {
                    break;
                }
            }
        }
    }
    database.begin().await?;
    database.lock(&format!("load {}", table.sql())).await?;
    RATES.upsert(database, table, &rows).await?;
    Ok(database.commit().await?)
}
