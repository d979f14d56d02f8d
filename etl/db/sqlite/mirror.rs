//! Makes, changes, reads and fills the tables that `sync` keeps in SQLite.

use super::{alter, catalog, scan, types, write};
use crate::base::StepError;
use crate::data::cell::{Cell, TimeRoom, Type};
use crate::data::losses::Loss;
use crate::data::packed::{self, PackedCells};
use crate::data::sink::Packer;
use crate::data::types::number_cell;
use crate::data::{TableName, Value};
use crate::db::limit::Limit;
use crate::db::mirror_table::{self, Batches, MARK_NAME, MirrorColumn, MirrorTable, TakeStored};
use crate::db::{Database, DatabaseError, Result, join};

pub const BEFORE_CHANGES: &str = "";
pub const AFTER_CHANGES: &str = "";
pub const SETTINGS: &str = "PRAGMA defer_foreign_keys = ON";

/// Gives the SQL that drops and that makes each unique index which the user has added to `$1`, a quoted name.
pub const UNIQUE_INDEXES: &str = "
    SELECT format('DROP INDEX \"%w\"', name), sql FROM sqlite_schema
    WHERE type = 'index' AND format('\"%w\"', tbl_name) = $1 AND sql LIKE 'CREATE UNIQUE %'";

/// How another database's values are stored, so that the column's affinity changes none of them.
#[derive(Clone, Copy)]
pub enum Storage {
    /// A decimal of so few digits that a float keeps them all.
    ShortDecimal,
    /// A decimal with no places.
    WholeDecimal,
    Other,
}

impl Storage {
    pub fn of(kind: Type, limit: Limit) -> Self {
        match (kind, limit) {
            (Type::Decimal, Limit::Digits(_, ..=0)) => Self::WholeDecimal,
            (Type::Decimal, _) if types::mirrored_name(kind, limit) == "REAL" => Self::ShortDecimal,
            _ => Self::Other,
        }
    }

    /// Appends the cell as SQLite will give it back.
    #[inline]
    pub fn pack(self, cell: Cell<'_>, row: &mut Vec<u8>) -> Option<Loss> {
        let mut room = TimeRoom::default();
        let spelled;
        let (stored, loss) = match cell {
            Cell::Boolean(truth) => (Cell::Integer(truth.into()), None),
            Cell::Float(number) if number.is_nan() => (Cell::Null, Some(Loss::Nulled)),
            Cell::Decimal("NaN") => (Cell::Null, Some(Loss::Nulled)),
            Cell::Decimal(digits) => match self.number(digits) {
                Some(number) => (number, None),
                None => (Cell::Text(digits), Some(Loss::KeptAsText)),
            },
            Cell::Untyped(text) => (Cell::Text(text), Some(Loss::KeptAsText)),
            Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_) => match cell.spell_time(&mut room) {
                Some(text) => (Cell::Text(text), None),
                None => {
                    spelled = cell.to_string();
                    (Cell::Text(&spelled), None)
                }
            },
            _ => (cell, None),
        };
        packed::pack(stored, row);
        loss
    }

    /// The integer or float that has all of `digits`, if there is one.
    fn number(self, digits: &str) -> Option<Cell<'static>> {
        let integer = || digits.parse().ok().map(Cell::Integer);
        match (self, number_cell(digits)) {
            (Self::WholeDecimal, _) => integer(),
            (_, Cell::Float(number)) => Some(Cell::Float(number)),
            (Self::ShortDecimal, _) => digits.parse().ok().map(Cell::Float),
            _ => integer(),
        }
    }
}

pub fn is_reserved(_column: &str) -> bool {
    false
}

pub async fn describe(database: &mut Database, name: &TableName) -> Result<MirrorTable> {
    let table = catalog::describe_table(database, name).await?;
    let entry = &table.schema_entry;
    let parents =
        database.query("SELECT lower(\"table\") FROM pragma_foreign_key_list($1)", &[(&entry.name).into()]).await?;
    Ok(MirrorTable {
        key: catalog::primary_key(database, &entry.name).await?,
        is_marked: entry.mentions(MARK_NAME),
        has_triggers: entry.has_triggers || !parents.is_empty(),
        parents: parents.iter().flatten().map(Value::to_string).collect(),
        table,
    })
}

pub async fn create(database: &mut Database, name: &TableName, columns: &[MirrorColumn], key: &[String]) -> Result<()> {
    let body = table_body(columns.iter().map(MirrorColumn::definition), key);
    database.batch(&format!("CREATE TABLE {} {body}", name.sql())).await
}

/// It has had its mark since it was made.
pub async fn mark(_: &mut Database, _: &MirrorTable) -> Result<()> {
    Ok(())
}

/// What follows the name in a mirror's `CREATE TABLE`.
fn table_body(definitions: impl Iterator<Item = String>, key: &[String]) -> String {
    let key = (!key.is_empty()).then(|| mirror_table::key_constraint(key));
    format!("({})", definitions.chain(key).chain([mirror_table::mark()]).collect::<Vec<_>>().join(", "))
}

pub async fn set_key(database: &mut Database, mirror: &MirrorTable, key: &[String]) -> Result<()> {
    rebuild(database, mirror, None, key).await
}

/// SQLite keeps a value that does not suit the new type as it is, so none is ever cleared.
pub async fn change_type(
    database: &mut Database,
    mirror: &MirrorTable,
    column: &MirrorColumn,
    _may_clear: bool,
) -> Result<()> {
    rebuild(database, mirror, Some(column), &mirror.key).await
}

/// Makes the table again with this key, and perhaps with one column of another type.
async fn rebuild(
    database: &mut Database,
    mirror: &MirrorTable,
    retyped: Option<&MirrorColumn>,
    key: &[String],
) -> Result<()> {
    let (table, entry) = (&mirror.table, &mirror.table.schema_entry);
    let definitions = table.columns.iter().zip(&entry.columns).map(|(column, span)| match retyped {
        Some(retyped) if retyped.name.eq_ignore_ascii_case(&column.name) => retyped.definition(),
        _ => entry.sql[span.clone()].trim_start().to_owned(),
    });
    let create = format!("CREATE TABLE {} {}", table.name.sql(), table_body(definitions, key));
    // The rows get new rowids, as the new key may be the rowid.
    let steps = alter::rebuilding_steps(table, create, alter::Rowids::New, |_, name| name);
    database.with_sqlite(|raw| alter::run_rebuilding(raw, &steps)).await
}

/// A name for the rowid that no column hides.
pub fn locator_column(mirror: &MirrorTable) -> Result<&'static str> {
    let is_free = |name: &&str| !mirror.table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    ["_rowid_", "rowid", "oid"].into_iter().find(is_free).ok_or_else(|| {
        DatabaseError::permanent("its columns have all three names of SQLite's rowid").with_remedy("`exclude` one")
    })
}

/// `sql` selects a row's locator and a truth or NULL, and then its columns.
pub async fn scan(database: &mut Database, sql: &str, take: TakeStored<'_>) -> std::result::Result<(), StepError> {
    let mut split = |row: &[u8]| {
        let mut cells = PackedCells(row);
        let (Some(Cell::Integer(rowid)), Some(truth)) = (cells.next(), cells.next()) else { unreachable!("two cells") };
        take(rowid as u64, truth == Cell::Integer(1), cells.0)
    };
    scan::scan(database, sql, &[], &mut Packer::new(&mut split)).await
}

pub fn encode_locator(locator: Option<u64>, row: &mut Vec<u8>) {
    packed::pack(locator.map_or(Cell::Null, |rowid| Cell::Integer(rowid as i64)), row);
}

pub fn encode(cell: Cell<'_>, row: &mut Vec<u8>) {
    packed::pack(cell, row);
}

/// Makes a table for the rest of the transaction, and returns its name as SQL.
pub async fn create_stage(database: &mut Database, mirror: &MirrorTable, columns: &[MirrorColumn]) -> Result<String> {
    let name = format!("temp._etld_stage{}", mirror.stage_suffix());
    let columns = join(0..columns.len(), ", ", |place| format!("c{place}"));
    database.batch(&format!("CREATE TABLE {name} (locator, is_present, {columns})")).await.map(|()| name)
}

/// Adds rows of `width` cells to `into`, which is a table and perhaps a list of its columns. Returns how many.
pub async fn copy_in(
    database: &mut Database,
    into: &str,
    width: usize,
    _is_new: bool,
    batches: &mut Batches<'_>,
) -> std::result::Result<u64, StepError> {
    let mut rows = 0;
    while let Some(batch) = batches()? {
        // OR FAIL spares SQLite a journal for each statement; the caller rolls back.
        let sql = |values: &str| format!("INSERT OR FAIL INTO {into} VALUES {values}");
        rows += database.with_sqlite(|raw| write::insert_many_at_once(raw, &batch, width, sql)).await?;
    }
    Ok(rows)
}
