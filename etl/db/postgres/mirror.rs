//! Makes, changes, reads and fills the tables that `sync` keeps in PostgreSQL.

use super::binary::{self, HEADER, TRAILER};
use super::views::DependentViews;
use super::write::SEND_BYTES;
use super::{alter, catalog, merge, scan, types};
use crate::base::StepError;
use crate::data::cell::Cell;
use crate::data::{TableName, Value, quote_name};
use crate::db::mirror_table::{self, Batches, MARK_NAME, MirrorColumn, MirrorTable, TakeStored};
use crate::db::{Backend, Database, DatabaseError, Result, join};

/// Joins by a row's place should look each row up, and not read the whole table again.
pub const BEFORE_CHANGES: &str = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";
pub const AFTER_CHANGES: &str = "SET LOCAL enable_hashjoin = DEFAULT; SET LOCAL enable_mergejoin = DEFAULT";
pub const SETTINGS: &str = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL synchronize_seqscans = off; SET LOCAL jit = off; SET CONSTRAINTS ALL DEFERRED";

const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
const PLACE_BYTES: usize = 6;
/// With a little room in each page, a changed row stays in its page, and its indexes need no new entries.
const FILL_PERCENT: u8 = 96;

const PARENTS: &str = "
    SELECT CASE WHEN pg_table_is_visible(confrelid) THEN '' ELSE nspname || '.' END || relname
    FROM pg_constraint JOIN pg_class parent ON parent.oid = confrelid JOIN pg_namespace space ON space.oid = relnamespace
    WHERE conrelid = to_regclass($1)";

/// Gives the SQL that drops and that makes each unique index which the user has added to `$1`, but for those that a foreign key needs.
/// An index cannot be made while checks are put off.
pub const UNIQUE_INDEXES: &str = "
    SELECT CASE WHEN conname IS NULL THEN format('DROP INDEX %s', indexrelid::regclass)
            ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, conname) END,
        'SET CONSTRAINTS ALL IMMEDIATE; ' || CASE WHEN conname IS NULL THEN pg_get_indexdef(indexrelid)
            ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', indrelid::regclass, conname, pg_get_constraintdef(own.oid)) END
    FROM pg_index LEFT JOIN pg_constraint own ON conindid = indexrelid AND contype = 'u'
    WHERE indrelid = to_regclass($1) AND indisunique AND NOT indisprimary
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype = 'f')";

/// Every table has these names already.
pub fn is_reserved(column: &str) -> bool {
    SYSTEM_COLUMNS.contains(&column)
}

/// A marked table is locked against other writers, so that its rows keep their places. Readers go on.
pub async fn describe(database: &mut Database, name: &TableName) -> Result<MirrorTable> {
    let sql = "SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = pg_class.oid AND conname = $2::name),
        relhastriggers OR relhasrules FROM (SELECT) nothing LEFT JOIN pg_class ON oid = to_regclass($1)";
    let [is_marked, has_triggers] =
        database.query_columns(sql, &[name.sql().into(), MARK_NAME.into()]).await?.remove(0);
    if is_marked.is_true() {
        database.batch(&format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", name.sql())).await?;
    }
    Ok(MirrorTable {
        table: catalog::describe_table(database, name).await?,
        key: catalog::primary_key(database, &name.sql()).await?,
        is_marked: is_marked.is_true(),
        has_triggers: has_triggers.is_true(),
        parents: database.query(PARENTS, &[name.sql().into()]).await?.iter().flatten().map(Value::to_string).collect(),
    })
}

/// The key and the mark are left for later, as rows go in more quickly without them.
pub async fn create(database: &mut Database, name: &TableName, columns: &[MirrorColumn], key: &[String]) -> Result<()> {
    alter::ensure_schema(database, name).await?;
    let columns = join(columns, ", ", |column| {
        // This spares the key a pass over the rows. A time may have to be stored as NULL, which is told apart later.
        let is_required = key.contains(&column.name) && !types::parse(&column.declared).0.is_time();
        column.definition() + if is_required { " NOT NULL" } else { "" }
    });
    database.batch(&format!("CREATE TABLE {} ({columns}) WITH (fillfactor = {FILL_PERCENT})", name.sql())).await
}

pub async fn mark(database: &mut Database, mirror: &MirrorTable) -> Result<()> {
    database.batch(&format!("ALTER TABLE {} ADD {} NOT VALID", mirror.table.name.sql(), mirror_table::mark())).await
}

pub async fn set_key(database: &mut Database, mirror: &MirrorTable, key: &[String]) -> Result<()> {
    let name = mirror.table.name.sql();
    let constraint =
        "SELECT quote_ident(conname) FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype = 'p'";
    if let Value::Text(old) = database.scalar(constraint, &[(&name).into()]).await? {
        let nullable =
            join(&mirror.key, "", |column| format!("; ALTER TABLE {name} ALTER {} DROP NOT NULL", quote_name(column)));
        database.batch(&format!("ALTER TABLE {name} DROP CONSTRAINT {old}{nullable}")).await?;
    }
    if key.is_empty() {
        return Ok(());
    }
    database.batch(&format!("ALTER TABLE {name} ADD {}", mirror_table::key_constraint(key))).await
}

/// With `may_clear`, values that cannot all be cast become NULL.
pub async fn change_type(
    database: &mut Database,
    mirror: &MirrorTable,
    column: &MirrorColumn,
    may_clear: bool,
) -> Result<()> {
    let views = DependentViews::drop(database, &mirror.table, &[&column.name]).await?;
    let (name, declared) = (quote_name(&column.name), &column.declared);
    let alter = format!("ALTER TABLE {} ALTER COLUMN {name} TYPE {declared} USING", mirror.table.name.sql());
    database.batch("SAVEPOINT etld_cast").await?;
    match database.batch(&format!("{alter} {name}::text::{declared}; RELEASE etld_cast")).await {
        // Class 22 is for values that a type refuses.
        Err(error) if may_clear && error.sqlstate().is_some_and(|state| state.starts_with("22")) => {
            database.batch(&format!("ROLLBACK TO etld_cast; RELEASE etld_cast; {alter} NULL")).await?;
        }
        cast => cast?,
    }
    views.restore(database, "change or drop the view").await
}

pub fn locator_column(_: &MirrorTable) -> Result<&'static str> {
    Ok("ctid")
}

/// `sql` selects a row's locator and a truth or NULL, and then its columns.
pub async fn scan(database: &mut Database, sql: &str, take: TakeStored<'_>) -> std::result::Result<(), StepError> {
    let mut split = |fields: &[u8]| {
        let (&[_, _, _, _, a, b, c, d, e, f], rest) = fields.split_first_chunk().expect("a locator");
        let (truth, row) = rest.split_at(binary::length_of_first(rest));
        take(u64::from_be_bytes([0, 0, a, b, c, d, e, f]), truth.ends_with(&[1]), row)
    };
    scan::scan_encoded(database, sql, &mut split).await
}

pub fn encode_locator(locator: Option<u64>, row: &mut Vec<u8>) {
    match locator {
        Some(locator) => binary::put(&locator.to_be_bytes()[size_of::<u64>() - PLACE_BYTES..], row),
        None => binary::encode(Cell::Null, row),
    }
}

pub fn encode(cell: Cell<'_>, row: &mut Vec<u8>) {
    binary::encode(cell, row);
}

/// Makes a table for the rest of the transaction, and returns its name as SQL.
pub async fn create_stage(database: &mut Database, mirror: &MirrorTable, columns: &[MirrorColumn]) -> Result<String> {
    let name = merge::stage_name(database, &mirror.table).await?.with_suffix(&mirror.stage_suffix()).sql();
    let columns = join(columns.iter().enumerate(), ", ", |(place, column)| format!("c{place} {}", column.declared));
    database.batch(&format!("CREATE TABLE {name} (locator tid, is_present boolean, {columns})")).await.map(|()| name)
}

/// Adds rows of `width` fields to `into`, which is a table and perhaps a list of its columns. Returns how many.
/// `is_new` says that the table was made in this transaction.
pub async fn copy_in(
    database: &mut Database,
    into: &str,
    width: usize,
    is_new: bool,
    batches: &mut Batches<'_>,
) -> std::result::Result<u64, StepError> {
    let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the caller chose by backend") };
    // Frozen rows spare a table's first reader from rewriting it.
    let statement = format!("COPY {into} FROM STDIN (FORMAT binary{})", if is_new { ", FREEZE" } else { "" });
    let mut copy = connection.copy_in_raw(&statement).await.map_err(DatabaseError::from)?;
    let mut bytes = HEADER.to_vec();
    while let Some(batch) = batches()? {
        for row in batch.rows() {
            bytes.extend_from_slice(&(width as i16).to_be_bytes());
            bytes.extend_from_slice(row.packed);
            if bytes.len() >= SEND_BYTES {
                copy.send(&bytes[..]).await.map_err(DatabaseError::from)?;
                bytes.clear();
            }
        }
    }
    bytes.extend(TRAILER);
    copy.send(&bytes[..]).await.map_err(DatabaseError::from)?;
    Ok(copy.finish().await.map_err(DatabaseError::from)?)
}
