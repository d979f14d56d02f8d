//! `import_bars`: checks and stores bars that another step has put in a table, as `bars` does a provider's.
//! It needs no network, which is how the demo runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;

use super::tables::{date_in, symbol_in};
use super::update::BarsUpdate;
use super::{Bar, EARLIEST_DATE, EventKind, MarketEvent, Provider, ProviderError, Quotes, rates, whole_currency};
use crate::base::StepError;
use crate::base::http::Fetcher;
use crate::config::values::EnvText;
use crate::config::{KeyError, Keys, declare_keys};
use crate::data::TableName;
use crate::db::Database;
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "import_bars", build, keys: &[key::ALL] };

declare_keys! {
    mod key {
        /// The table that holds the unchecked bars
        from: String;
        /// The table
        into: String = "bars";
        /// The currency that rates are stored to, unless BASE_CURRENCY is set
        base_currency: Option<EnvText>;
    }
}

/// What follows the two currencies in the symbol of an exchange rate.
const RATE_SUFFIX: &str = "=X";

struct ImportBars {
    from: TableName,
    into: TableName,
    base_currency: Option<String>,
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let base_currency = rates::base_currency(keys.get(key::base_currency)?.map(|code| code.0));
    Ok(Box::new(ImportBars {
        from: TableName::parse(&keys.get(key::from)?),
        into: TableName::parse(&keys.get(key::into)?),
        base_currency: base_currency.map_err(|cause| keys.error(key::base_currency.name, cause))?,
    }))
}

#[async_trait::async_trait]
impl Step for ImportBars {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut database = context.database().await?;
        let source = Arc::new(ImportedQuotes::read(&mut database, &self.from).await?);
        let job = BarsUpdate {
            provider: source.clone(),
            symbols: source.0.keys().filter(|symbol| !symbol.ends_with(RATE_SUFFIX)).cloned().collect(),
            table: self.into.clone(),
            start: EARLIEST_DATE,
            first_trades: HashMap::new(),
            gap: Duration::ZERO,
            run_date: context.run_date(),
            reads_all_history: true,
        };
        job.run(context, &mut database).await?.1?;
        if let Some(base) = &self.base_currency {
            rates::update(context, &mut database, &self.into, &*source, base, Duration::ZERO).await?;
        }
        database.close().await;
        Ok(())
    }
}

struct ImportedQuotes(HashMap<String, Quotes>);

impl ImportedQuotes {
    async fn read(database: &mut Database, name: &TableName) -> Result<Self, StepError> {
        let table = database.describe_table(name).await?;
        let optional = ["currency", "open", "high", "low", "adj_close", "volume", "dividend", "split"]
            .map(|column| if table.column(column).is_some() { column } else { "NULL" });
        let sql = format!("SELECT symbol, date, close, {} FROM {} ORDER BY date", optional.join(", "), name.sql());
        let mut symbols = HashMap::<String, Quotes>::new();
        for [symbol, date, close, currency, open, high, low, adj_close, volume, dividend, split] in
            database.query_columns(&sql, &[]).await?
        {
            let Some(date) = date_in(&date) else {
                return Err(StepError::Abort(format!(
                    "{name} has a bar of {symbol} whose date is {:?}",
                    date.to_string()
                )));
            };
            let (whole, divisor) = whole_currency(currency.as_text().unwrap_or_default());
            let price = |cell: &crate::data::Value| cell.as_real().map(|price| price / divisor);
            let quotes = symbols.entry(symbol_in(&symbol)).or_default();
            quotes.currency = currency.as_text().map(|_| whole.to_owned());
            quotes.is_quoted_in_minor_unit = divisor > 1.0;
            for (kind, value) in [(EventKind::Dividend, price(&dividend)), (EventKind::Split, split.as_real())] {
                quotes.events.extend(value.and_then(|value| MarketEvent::new(date, kind, value)));
            }
            if let Some(close) = price(&close) {
                let volume = volume.as_real().unwrap_or(0.0);
                quotes.bars.pop_if(|last| last.date == date);
                quotes.bars.push(Bar::new(date, [&open, &high, &low].map(price), close, price(&adj_close), volume));
            }
        }
        Ok(Self(symbols))
    }
}

#[async_trait::async_trait]
impl Provider for ImportedQuotes {
    async fn quotes(&self, _: &Fetcher, symbol: &str, _: NaiveDate) -> Result<Quotes, ProviderError> {
        self.0.get(symbol).cloned().ok_or_else(|| ProviderError::Symbol(format!("the table has no {symbol}")))
    }

    async fn rates(
        &self,
        fetcher: &Fetcher,
        currency: &str,
        base: &str,
        from: NaiveDate,
    ) -> Result<Quotes, ProviderError> {
        self.quotes(fetcher, &format!("{currency}{base}{RATE_SUFFIX}"), from).await
    }
}
