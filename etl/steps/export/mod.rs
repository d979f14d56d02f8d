//! `export`: a table or a query, as a file.

mod destination;
mod survey;

use std::io;
use std::path::{Path, PathBuf};

use self::destination::AtomicFile;
use self::survey::HeldRows;
use super::sql::{self, Sql};
use crate::base::template::Template;
use crate::base::{SourceLocation, StepError};
use crate::config::{KeyError, Keys, declare_keys};
use crate::data::cell::{Cell, Type};
use crate::data::sink::RowSink;
use crate::data::{TableName, names, quote_name};
use crate::db::{self, Dialect, Schema, Snapshot, Statement};
use crate::formats::export::{ExportColumn, ExportFormat, ExportOptions};
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "export", build, keys: &[key::ALL, sql::key::ALL] };

declare_keys! {
    mod key {
        /// The table or view to write whole, in place of `sql`
        table: Option<String>;
        /// The file: .csv, .ndjson (each also with .gz), .parquet or .xlsx
        to: Template;
        /// CSV: put ' before a text that a spreadsheet would run as a formula
        escape_formulas: bool = true;
    }
}

pub struct ExportStep {
    query: Sql,
    /// For a table that is not found under its name in lower case, as a mirror of `User` is not.
    in_exact_case: Option<Sql>,
    dir: PathBuf,
    to: Template,
    format: ExportFormat,
    escapes_formulas: bool,
}

pub struct Exported {
    pub path: PathBuf,
    pub rows: u64,
    pub bytes: u64,
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(ExportStep::read(keys)?))
}

impl ExportStep {
    pub fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        let table = keys.get(key::table)?.map(|table| table.trim().to_owned());
        let query = match (&table, Sql::optional(keys)?) {
            (Some(table), None) => Sql::whole_table(&TableName::parse(table)),
            (None, Some(query)) => query.single(keys)?,
            (Some(_), Some(_)) => {
                return Err(keys.error(key::table.name, "cannot stand beside `sql` or `file`; keep one"));
            }
            (None, None) => return Err(keys.error(key::table.name, "is missing; set it, or `sql` or `file`")),
        };
        let quoted = table.map(|table| table.split('.').map(quote_name).collect::<Vec<_>>().join("."));
        let in_exact_case = quoted.map(|quoted| Sql::whole_table(&TableName::parse(&quoted)));
        let to = keys.get(key::to)?;
        let outline = to.render(&|_| String::new());
        if outline.contains("://") {
            return Err(keys.error(key::to.name, "must be a file's path; send the file on with a `command` step"));
        }
        let format = ExportFormat::of(&outline);
        let format =
            format.ok_or_else(|| keys.error(key::to.name, format!("must end in {}", ExportFormat::ENDINGS)))?;
        Ok(Self {
            query,
            in_exact_case,
            dir: keys.dir().to_owned(),
            to,
            format,
            escapes_formulas: keys.get(key::escape_formulas)?,
        })
    }

    /// Writes the file, and reports to `context`.
    pub async fn export(&self, context: &Context) -> Result<Exported, StepError> {
        let value_of = |name: &str| context.value(name);
        let (mut source, statement, schema) = match (describe(&self.query, context).await, &self.in_exact_case) {
            (Err(error @ StepError::Abort(_)), Some(exact)) => describe(exact, context).await.map_err(|_| error)?,
            (described, _) => described?,
        };
        if schema.is_empty() {
            return Err(StepError::Abort("the SQL gives no columns; write a SELECT".to_owned()));
        }
        let names = names::unique(&schema.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>());
        let columns = names.into_iter().zip(&schema).map(|(name, (_, declared))| ExportColumn {
            name,
            kind: declared.as_ref().map_or(Type::Text, |declared| declared.kind),
            digits: declared.as_ref().and_then(db::decimal_digits),
        });
        let mut columns: Vec<_> = columns.collect();

        let path = self.dir.join(context.render(&self.to));
        let file = AtomicFile::create(&path).map_err(|error| cannot_write(&path, error))?;
        let options = ExportOptions { escapes_formulas: self.escapes_formulas, scratch_dir: file.folder() };
        let lacks_digits = columns.iter().any(|column| column.kind == Type::Decimal && column.digits.is_none());
        let mut held = None;
        if source.dialect() == Some(Dialect::Sqlite) || (lacks_digits && self.format.needs_digits()) {
            let rows = held.insert(HeldRows::new(&schema, file.folder())?);
            source.scan_query(statement, &value_of, rows).await?;
            rows.settle(&mut columns);
        }
        let handle = file.handle().map_err(|error| cannot_write(&path, error))?;
        let mut writer = self.format.writer(handle, &columns, &options)?;
        let mut counted = CountedRows { sink: &mut *writer, path: &path, rows: 0 };
        match held {
            Some(held) => held.replay(&columns, &mut counted)?,
            None => source.scan_query(statement, &value_of, &mut counted).await?,
        }
        let rows = counted.rows;
        source.close().await?;
        let losses = writer.finish().map_err(|error| error.during(writing(&path)))?;
        let bytes = file.publish().map_err(|error| cannot_write(&path, error))?;

        context.set_rows(rows);
        let name = path.file_name().unwrap_or_default().display();
        context.set_breakdown(format!("{name}, {}", indicatif::DecimalBytes(bytes)));
        for loss in losses.into_list() {
            match format!("{}: {}", columns[loss.column].name, loss.sentence) {
                line if loss.loss.is_harmless() => context.note(line),
                line => context.warn(line),
            }
        }
        Ok(Exported { path, rows, bytes })
    }
}

/// Opens the database, and finds the columns of `query`.
async fn describe<'a>(query: &'a Sql, context: &Context) -> Result<(Snapshot, &'a Statement, Schema), StepError> {
    let mut source = Snapshot::open(&SourceLocation::Database(context.setup().database.clone())).await?;
    source.refuse_quoted_strings().await?;
    let statement = query.statement();
    let described = source.describe_query(statement, &|name| context.value(name)).await;
    Ok((source, statement, described.map_err(|error| query.place(statement, error))?))
}

#[async_trait::async_trait]
impl Step for ExportStep {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        self.export(context).await.map(drop)
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

/// Passes rows on to the file's writer, and names the file in its errors.
struct CountedRows<'a> {
    sink: &'a mut dyn RowSink,
    path: &'a Path,
    rows: u64,
}

impl RowSink for CountedRows<'_> {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<(), StepError> {
        self.sink.cell(column, cell).map_err(|error| error.during(writing(self.path)))
    }

    fn end_row(&mut self) -> Result<(), StepError> {
        self.rows += 1;
        self.sink.end_row().map_err(|error| error.during(writing(self.path)))
    }
}

fn writing(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn cannot_write(path: &Path, error: io::Error) -> StepError {
    use io::ErrorKind::*;
    let cause = format!("{}: {error}", writing(path));
    match error.kind() {
        ReadOnlyFilesystem | PermissionDenied => {
            StepError::Abort(format!("{cause}; choose a folder that etld may write to, such as {{{{ data_dir }}}}"))
        }
        IsADirectory | NotADirectory | AlreadyExists | InvalidFilename => StepError::Abort(cause),
        _ => StepError::Retryable(cause),
    }
}
