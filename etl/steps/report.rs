//! `report`: adds a query's rows to the summary, as a table, a chart or a CSV file.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::sql::{self, Sql};
use crate::base::message::{Attachment, table};
use crate::base::template::Template;
use crate::base::{StepError, redact, text};
use crate::config::{KeyError, Keys, choice_type, declare_keys};
use crate::data::Value;
use crate::db::QueryResult;
use crate::formats::chart;
use crate::formats::csv::writer::CsvWriter;
use crate::step::{Context, ReportTable, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "report", build, keys: &[sql::key::ALL, key::ALL] };

declare_keys! {
    mod key {
        /// Default: the step's name
        title: Option<Template>;
        /// Sends a picture
        chart: Option<chart::ChartKind>;
        /// Sends every row as a CSV file
        attach: bool = false;
        /// Shows the first 30 rows. Default: true, unless there is a chart
        table: Option<bool>;
        /// The channels that get it, in a message of its own. Default: it goes with the summary
        send_to: Option<Vec<String>>;
    }
}

choice_type!(chart::ChartKind);

const MAX_TABLE_ROWS: usize = 30;
const MAX_CELL_BYTES: usize = 60;

struct ReportStep {
    sql: Sql,
    title: Option<Template>,
    table: bool,
    chart: Option<chart::ChartKind>,
    attach: bool,
    send_to: Vec<String>,
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let sql = Sql::required(keys)?.single(keys)?;
    let title = keys.get(key::title)?;
    let chart = keys.get(key::chart)?;
    let attach = keys.get(key::attach)?;
    let table = keys.get(key::table)?.unwrap_or(chart.is_none());
    let send_to = keys.get(key::send_to)?.unwrap_or_default();
    Ok(Box::new(ReportStep { sql, title, table, chart, attach, send_to }))
}

#[async_trait::async_trait]
impl Step for ReportStep {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut sheet = None::<CsvWriter>;
        let mut masked_columns = BTreeSet::new();
        let add_to_sheet = |columns: &[String], row: &[Value]| {
            if self.attach && sheet.as_ref().is_none_or(|sheet| sheet.size() <= Attachment::MAX_BYTES) {
                let mut row = row.to_vec();
                mask_secrets(columns, &mut row, &mut masked_columns);
                sheet.get_or_insert_with(|| CsvWriter::new(columns)).push(&row);
            }
        };
        let mut rows = self
            .sql
            .read(context, if self.chart.is_some() { chart::MAX_ROWS } else { MAX_TABLE_ROWS }, add_to_sheet)
            .await?;
        context.set_rows(rows.total);
        context.be_brief();
        if rows.total == 0 {
            return Ok(());
        }
        rows.first.iter_mut().for_each(|row| mask_secrets(&rows.columns, row, &mut masked_columns));
        if !masked_columns.is_empty() {
            let columns = Vec::from_iter(masked_columns).join("`, `");
            context.warn(format!("a secret in `{columns}` is shown as ***; the database still has it"));
        }
        let title = self.title.as_ref().map_or(context.step_name().to_owned(), |title| context.render(title));
        let title = redact::scrub(&title).into_owned();
        // The rows are right whatever becomes of their picture, so the step is not failed for it.
        let picture = self.chart.map(|kind| match rows.total > chart::MAX_ROWS as u64 {
            true => Err(format!("a chart has room for {} rows; select fewer", text::number(chart::MAX_ROWS))),
            false => chart::draw(kind, &title, &rows.columns, &rows.first),
        });
        let shows_table = self.table || matches!(picture, Some(Err(_)));
        match picture {
            Some(Ok(png)) => attach(context, &title, "png", png),
            Some(Err(cause)) => context.warn(format!("no chart: {cause}")),
            None => {}
        }
        match sheet {
            Some(sheet) if sheet.size() > Attachment::MAX_BYTES => {
                context.warn("no file: it would be larger than the limit of 10 MB")
            }
            Some(sheet) => attach(context, &title, "csv", sheet.into_bytes()),
            None => {}
        }
        if shows_table {
            rows.first.truncate(MAX_TABLE_ROWS);
            context.add_section(table_of(title, &rows, Digits::Rounded));
        }
        Ok(())
    }

    fn send_to(&self) -> &[String] {
        &self.send_to
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

/// Masks the secrets in a row that is to leave the machine, and adds the columns that had one to `masked_columns`.
fn mask_secrets(columns: &[String], row: &mut [Value], masked_columns: &mut BTreeSet<String>) {
    for (column, value) in columns.iter().zip(row) {
        if let Value::Text(text) = value
            && let Cow::Owned(masked) = redact::scrub_data(text)
        {
            *text = masked;
            masked_columns.insert(column.clone());
        }
    }
}

/// Sends the file with the summary, and keeps the latest one in the data folder for those who have no Telegram.
fn attach(context: &Context, caption: &str, extension: &str, bytes: Vec<u8>) {
    let receipt = context.receipt();
    let folder = context.data_dir().join("reports");
    let path = folder.join(format!("{}-{}.{extension}", receipt.pipeline, receipt.part));
    match std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, &bytes)) {
        Ok(()) => tracing::info!("saved {}", path.display()),
        Err(error) => {
            // Half a file is of no use, and would keep the disk full.
            let _ = std::fs::remove_file(&path);
            tracing::warn!("could not save {}: {error}", path.display());
        }
    }
    let name = format!("{}-{}.{extension}", receipt.part, context.run_date());
    context.attach(name, caption, bytes);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Digits {
    Rounded,
    All,
}

/// The rows that were kept, under their column names, and a count of the others.
pub fn table_of(title: String, rows: &QueryResult, digits: Digits) -> ReportTable {
    let mut cells = vec![rows.columns.iter().map(|name| text(name)).collect::<Vec<_>>()];
    cells.resize(rows.first.len() + 1, Vec::new());
    let mut alignment = Vec::new();
    for (column, name) in rows.columns.iter().enumerate() {
        let numbers: Vec<f64> = rows.first.iter().filter_map(|row| row[column].as_real()).collect();
        let style = (digits == Digits::Rounded && !is_label(name)).then(|| NumberStyle::of(name, &numbers));
        for (row, cells) in rows.first.iter().zip(&mut cells[1..]) {
            cells.push(
                style
                    .as_ref()
                    .and_then(|style| style.spell(&row[column]))
                    .unwrap_or_else(|| text(&row[column].to_string())),
            );
        }
        alignment.push(if numbers.is_empty() { table::Align::Left } else { table::Align::Right });
    }
    let mut table = table::for_phone(&cells, &alignment);
    let more = rows.total - rows.first.len() as u64;
    if more > 0 {
        table.push_str(&format!("\n… and {}", text::count(more, "more row")));
    }
    ReportTable { title, table }
}

fn text(text: &str) -> String {
    let text = redact::scrub_data(text);
    let cut = if text.len() > MAX_CELL_BYTES { "…" } else { "" };
    text[..text.floor_char_boundary(MAX_CELL_BYTES)].replace(char::is_control, " ") + cut
}

/// Whether a column's numbers are names, such as years and ids, which get no thousands separator.
fn is_label(column: &str) -> bool {
    let last_word = column.rsplit(['_', ' ']).next().unwrap_or_default().to_lowercase();
    ["id", "year", "code", "zip", "number", "no", "run", "port"].contains(&last_word.as_str())
}

/// One way to write all the numbers of a column.
struct NumberStyle {
    decimals: usize,
    signed: bool,
}

impl NumberStyle {
    fn of(column: &str, numbers: &[f64]) -> Self {
        let is_exact =
            |decimals: &usize| numbers.iter().all(|number| format!("{number:.decimals$}").parse() == Ok(*number));
        // Up to four decimals are shown in full. More are cut to two, or to three significant digits of the largest number.
        let largest = numbers.iter().fold(0.0, |largest: f64, number| largest.max(number.abs()));
        let decimals = (0..=4).find(is_exact).unwrap_or((2.0 - largest.log10().floor()).clamp(2.0, 10.0) as usize);
        let is_change = ["change", "profit", "gain"].iter().any(|word| column.to_lowercase().contains(word));
        Self { decimals, signed: is_change || numbers.iter().any(|number| *number < 0.0) }
    }

    fn spell(&self, value: &Value) -> Option<String> {
        let number = value.as_real().filter(|number| number.is_finite())?;
        let digits = match value {
            // A float would change the last digits of these.
            Value::Integer(_) | Value::Decimal(_) if number.abs() > 1e13 => value.to_string().replace('-', ""),
            _ if number.abs() >= 1e15 || (number != 0.0 && number.abs() < 1e-8) => {
                return Some(format!("{number:.2e}"));
            }
            // A value that is not zero never looks it.
            _ if number != 0.0 && number.abs() < 0.5 / 10f64.powi(self.decimals as i32) => {
                format!("{:.*}", (1.0 - number.abs().log10().floor()) as usize, number.abs())
            }
            _ => format!("{:.*}", self.decimals, number.abs()),
        };
        let sign = if number == 0.0 {
            ""
        } else if number < 0.0 {
            "-"
        } else if self.signed {
            "+"
        } else {
            ""
        };
        Some(format!("{sign}{}", text::number(digits)))
    }
}
