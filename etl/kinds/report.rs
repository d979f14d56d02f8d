//! `report`: adds a query's rows to the summary, as a table.

use super::sql::Sql;
use crate::config::{KeyError, Keys};
use crate::db::{Rows, Value};
use crate::message::table;
use crate::step::{Context, Section, Step, StepError};
use crate::template::Template;
use crate::{redact, words};

const MAX_ROWS: usize = 30;
const MAX_CELL_BYTES: usize = 60;

struct Report {
    sql: Sql,
    title: Option<Template>,
}

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(Report { sql: Sql::required(keys)?.single(keys)?, title: keys.optional("title")? }))
}

#[async_trait::async_trait]
impl Step for Report {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let rows = self.sql.read(context, MAX_ROWS).await?;
        context.set_rows(rows.total);
        if rows.total > 0 {
            let title = self.title.as_ref().map(|title| context.render(title));
            context.add_section(section(title.unwrap_or_default(), &rows));
        }
        Ok(())
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

/// The rows that were kept, under their column names, and a count of the others.
pub fn section(title: String, rows: &Rows) -> Section {
    let is_numeric = |column: usize| rows.first.iter().any(|row| row[column].as_real().is_some());
    let numeric: Vec<bool> = (0..rows.columns.len()).map(is_numeric).collect();
    let body = rows.first.iter().map(|row| row.iter().map(cell).collect());
    let mut table = table::layout(&std::iter::once(rows.columns.clone()).chain(body).collect::<Vec<_>>(), &numeric);
    let more = rows.total - rows.first.len() as u64;
    if more > 0 {
        table.push_str(&format!("\n… and {}", words::count(more, "more row")));
    }
    Section { title, table }
}

fn cell(value: &Value) -> String {
    let text = value.to_string();
    let cut = if text.len() > MAX_CELL_BYTES { "…" } else { "" };
    redact::scrub_start(&text, MAX_CELL_BYTES).replace(char::is_control, " ") + cut
}
