//! `etld query`.

use std::io::{BufWriter, Write};

use clap::Args;

use super::{Invocation, print};
use crate::base::message::table::{self, Align};
use crate::base::{redact, text};
use crate::data::{Value, names};
use crate::engine::operations::{OperationError, Result, data};

/// A table is laid out in memory. JSON has no such limit.
const MOST_ROWS_SHOWN: usize = 1_000;
const MOST_BYTES_SHOWN: usize = 500;

#[derive(Args)]
pub struct QueryArgs {
    /// One statement, in quotes
    sql: String,
    /// sqlite:PATH or postgres://… [default: the config's, else data/etl.db]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Print every row, as a JSON array of objects
    #[arg(long)]
    json: bool,
}

impl QueryArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let location = invocation.database(self.database.as_deref())?;
        let (mut rows, mut total) = (Vec::new(), 0);
        if self.json {
            let mut out = BufWriter::new(std::io::stdout());
            let write_row = |columns: &[String], row: Vec<Value>| {
                let members = names::unique(columns)
                    .into_iter()
                    .zip(&row)
                    .map(|(name, value)| format!("{}:{}", serde_json::Value::from(name), json(value)));
                total += 1;
                let opening = if total == 1 { '[' } else { ',' };
                write!(out, "{opening}\n{{{}}}", members.collect::<Vec<_>>().join(","))
                    .map_err(|error| OperationError::Failed(error.to_string()))
            };
            let printed = data::query(&location, &self.sql, write_row).await;
            // A reader that has gone, such as `head`, is no error.
            if out.flush().is_ok() {
                printed?;
                print(if total == 0 { "[]" } else { "\n]" });
            }
            return Ok(());
        }
        let mut alignment = Vec::new();
        let keep = |_: &[String], row: Vec<Value>| {
            total += 1;
            alignment.resize(row.len(), Align::Left);
            if rows.len() < MOST_ROWS_SHOWN {
                alignment
                    .iter_mut()
                    .zip(&row)
                    .filter(|(_, value)| value.as_real().is_some())
                    .for_each(|(align, _)| *align = Align::Right);
                rows.push(row.iter().map(shown).collect());
            }
            Ok(())
        };
        let columns = data::query(&location, &self.sql, keep).await?;
        let cut = if total > rows.len() {
            format!(", of which {} are shown; --json gives them all", text::number(rows.len()))
        } else {
            String::new()
        };
        rows.insert(0, columns);
        print(format!("{}\n({}{cut})", table::layout(&rows, &alignment), text::count(total, "row")));
        Ok(())
    }
}

/// On one line, with no character that a terminal would obey.
pub(super) fn shown(value: &Value) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        _ => redact::excerpt(&value.to_string().replace('\n', "\\n").replace(char::is_control, " "), MOST_BYTES_SHOWN),
    }
}

/// A number keeps every digit. One that JSON has no word for, such as NaN, is a string.
pub(super) fn json(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Boolean(_) | Value::Integer(_) => value.to_string(),
        Value::Real(_) | Value::Decimal(_) if value.as_real().is_some_and(f64::is_finite) => {
            value.as_cell().to_string()
        }
        _ => serde_json::Value::from(redact::scrub_data(&value.to_string())).to_string(),
    }
}
