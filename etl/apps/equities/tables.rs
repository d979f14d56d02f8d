//! Writes the application's own tables through the bulk writer, which also makes a table that is missing and
//! adds the columns that an older release's lacks.

use chrono::NaiveDate;

use crate::base::time;
use crate::data::batch::Batch;
use crate::data::cell::Type;
use crate::data::{TableName, Value};
use crate::db::{Database, Field, Layout, Mode, Result, Target, Writer, Written};

pub struct TableShape {
    /// What follows the name of the step's main table.
    pub suffix: &'static str,
    pub columns: &'static [(&'static str, Type)],
    /// How many of the first columns are the key.
    pub key_length: usize,
}

impl TableShape {
    pub fn beside(&self, main: &TableName) -> TableName {
        main.with_suffix(self.suffix)
    }

    /// Gives the table every column. Call it inside a transaction, as the others here.
    pub async fn ensure(&self, database: &mut Database, main: &TableName) -> Result<()> {
        let table = database.describe_table(&self.beside(main)).await?;
        if self.columns.iter().any(|(name, _)| table.column(name).is_none()) {
            self.write(database, main, Mode::Upsert, |_| {}).await?;
        }
        Ok(())
    }

    pub async fn upsert(&self, database: &mut Database, main: &TableName, rows: &[Vec<Value>]) -> Result<()> {
        if !rows.is_empty() {
            self.write(database, main, Mode::Upsert, |batch| push_rows(batch, rows)).await?;
        }
        Ok(())
    }

    pub async fn replace(&self, database: &mut Database, main: &TableName, rows: &[Vec<Value>]) -> Result<()> {
        self.write(database, main, Mode::Replace, |batch| push_rows(batch, rows)).await.map(drop)
    }

    pub async fn write(
        &self,
        database: &mut Database,
        main: &TableName,
        mode: Mode,
        fill: impl FnOnce(&mut Batch),
    ) -> Result<Written> {
        let field =
            |&(name, kind): &(&str, Type)| Field { name: name.to_owned(), kind: Some(kind), ..Field::default() };
        let fields: Vec<Field> = self.columns.iter().map(field).collect();
        let key = fields[..self.key_length].iter().map(|field| field.name.clone()).collect();
        let target = Target { table: self.beside(main), key, mode };
        let mut batch = Layout::new(&target, fields.clone()).batch();
        fill(&mut batch);
        batch.sort();
        let table = database.describe_table(&target.table).await?;
        let mut writer = Writer::begin(database, &table, &target, &fields).await?;
        writer.write(database, batch).await?;
        writer.finish(database).await
    }
}

fn push_rows(batch: &mut Batch, rows: &[Vec<Value>]) {
    for row in rows {
        row.iter().for_each(|value| batch.push(value.as_cell()));
        batch.end_row(&[]);
    }
}

/// The date in a cell, as either database gives it, also if a time follows.
pub fn date_in(value: &Value) -> Option<NaiveDate> {
    time::iso_date(value.to_string().get(..10)?)
}

/// A ticker as a person may have typed it.
pub fn symbol_in(value: &Value) -> String {
    value.to_string().trim().to_uppercase()
}
