//! Encodes a source's rows as the target would give them back, so that rows can be compared as bytes.
//!
//! For PostgreSQL that is the fields of its binary form. For SQLite it is packed cells of the five kinds that
//! SQLite stores. Between two databases of one kind, values pass untouched.

use chrono::Timelike;

use super::dialect::Dialect;
use super::postgres::binary::{self, WireType};
use super::snapshot::Snapshot;
use super::source_table::{ColumnTypes, SourceTable};
use super::{postgres, sqlite};
use crate::base::StepError;
use crate::data::cell::{Cell, Type};
use crate::data::losses::{Loss, Losses};
use crate::data::packed;
use crate::data::sink::{Packer, RowSink, TakeRow};
use crate::data::types::conform;

/// Gives `take` each row of `table`, encoded for `target`. Returns what could not be held as it was.
pub async fn read_encoded(
    source: &mut Snapshot,
    table: &SourceTable,
    target: Dialect,
    take: TakeRow<'_>,
) -> Result<Losses, StepError> {
    if source.dialect() == Some(target) {
        match target {
            Dialect::Postgres => source.scan_encoded(table, take).await?,
            Dialect::Sqlite => source.scan_table(table, &mut Packer::new(take)).await?,
        }
        return Ok(Losses::default());
    }
    let form = |types: &ColumnTypes| match (target, postgres::types::parse(&types.postgres)) {
        (Dialect::Sqlite, (kind, limit)) => StoredForm::Sqlite(sqlite::mirror::Storage::of(kind, limit)),
        (Dialect::Postgres, (kind, _)) => {
            StoredForm::Postgres(kind, WireType::of_name(&types.postgres).expect("a type that etld chose"))
        }
    };
    let forms = table.columns.iter().map(|column| form(&column.types)).collect();
    let mut encoder = Encoder { forms, row: Vec::new(), losses: Losses::default(), take };
    source.scan_table(table, &mut encoder).await?;
    Ok(encoder.losses)
}

#[derive(Clone, Copy)]
enum StoredForm {
    Sqlite(sqlite::mirror::Storage),
    Postgres(Type, WireType),
}

struct Encoder<'a> {
    forms: Vec<StoredForm>,
    row: Vec<u8>,
    losses: Losses,
    take: TakeRow<'a>,
}

impl RowSink for Encoder<'_> {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<(), StepError> {
        let loss = match self.forms[column] {
            StoredForm::Sqlite(storage) => storage.pack(cell, &mut self.row),
            StoredForm::Postgres(kind, wire) => encode_for_postgres(cell, kind, wire, &mut self.row),
        };
        if let Some(loss) = loss {
            self.losses.count(column, loss, cell);
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), StepError> {
        (self.take)(&self.row)?;
        self.row.clear();
        Ok(())
    }
}

#[inline]
fn encode_for_postgres(cell: Cell<'_>, kind: Type, wire: WireType, row: &mut Vec<u8>) -> Option<Loss> {
    match (conform(cell, kind), wire) {
        (Some(Cell::Text(text)), WireType::Text) if memchr::memchr(0, text.as_bytes()).is_some() => {
            binary::encode(Cell::Text(&text.replace('\0', "\u{fffd}")), row);
            Some(Loss::NulReplaced)
        }
        (Some(other @ (Cell::Integer(_) | Cell::Float(_) | Cell::Bytes(_))), WireType::Text) => {
            binary::encode(Cell::Text(&other.to_string()), row);
            matches!(other, Cell::Bytes(_)).then_some(Loss::BytesSpelled)
        }
        (Some(cell), _) if binary::encode_as(cell, wire, row).is_some() => {
            let is_cut = matches!(cell, Cell::Timestamp(time) | Cell::Instant(time) if time.nanosecond() % 1000 != 0);
            is_cut.then_some(Loss::CutToMicroseconds)
        }
        _ => {
            binary::encode(Cell::Null, row);
            Some(Loss::Nulled)
        }
    }
}

/// Appends to an encoded row its fields at `places`, in a form whose bytes sort much as the database's index does.
pub fn append_key(target: Dialect, row: &mut Vec<u8>, places: &[usize]) {
    let length_of_first = match target {
        Dialect::Postgres => binary::length_of_first,
        Dialect::Sqlite => packed::length_of_first,
    };
    for &place in places {
        let start = (0..place).fold(0, |at, _| at + length_of_first(&row[at..]));
        let field = start..start + length_of_first(&row[start..]);
        match target {
            Dialect::Postgres => row.extend_from_within(field),
            Dialect::Sqlite => {
                // One column may hold several kinds of value. A cell's first byte says which.
                row.push(row[start]);
                packed::append_sort_key(row, field);
            }
        }
    }
}
