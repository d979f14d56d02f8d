//! Writes batches to PostgreSQL by binary COPY: straight into the table where that is enough, else
//! into a stage from which they are merged.

use super::binary::{HEADER, TRAILER, WireType, encode, encode_as, encode_row};
use super::merge::Stage;
use super::skip_unchanged;
use crate::data::batch::{Batch, PackedRow};
use crate::data::cell::Cell;
use crate::data::quote_name;
use crate::db::layout::{Field, Layout, Written};
use crate::db::table::Table;
use crate::db::{Backend, Database, DatabaseError, Result};

pub const SEND_BYTES: usize = 128 << 10;

/// The rows of one layout on their way in.
pub struct Copy {
    statement: String,
    /// `None` if rows go straight into the table.
    stage: Option<Stage>,
    /// The types of the table's columns, if they do.
    direct: Option<Vec<WireType>>,
    /// The table is new, and gets its key once these rows are in.
    builds_key: bool,
    /// Looking for unchanged rows has paid so far.
    skips_unchanged: bool,
    has_written: bool,
    sent: u64,
    /// Fewer than were sent, if a trigger dropped some.
    taken: u64,
}

impl Copy {
    pub async fn begin(database: &mut Database, layout: &Layout, table: &Table, lacks_key: bool) -> Result<Self> {
        let wire_type = |field: &Field| {
            WireType::of_name(&table.column(&field.name)?.cast).filter(|wire| wire.takes_all_of(field.kind))
        };
        let direct: Option<Vec<_>> = layout.fields.iter().map(wire_type).collect();
        let direct = direct.filter(|_| table.is_plain && !layout.merges);
        let builds_key = lacks_key && !layout.merges;
        if lacks_key && !builds_key {
            add_key(database, layout).await?;
        }
        let stage = if direct.is_some() { None } else { Some(Stage::create(database, table, layout).await?) };
        let statement = match &stage {
            Some(stage) => format!("COPY {} FROM STDIN (FORMAT binary)", stage.name),
            None => {
                // Nobody else sees a new table yet, and frozen rows spare its first reader from rewriting it.
                let freeze = if lacks_key { ", FREEZE" } else { "" };
                format!("COPY {} ({}) FROM STDIN (FORMAT binary{freeze})", layout.table, layout.names())
            }
        };
        let skips_unchanged = layout.merges && layout.is_in_key_order();
        Ok(Self { statement, stage, direct, builds_key, skips_unchanged, has_written: false, sent: 0, taken: 0 })
    }

    /// Each batch is a COPY of its own, which leaves the connection free in between.
    pub async fn write(&mut self, database: &mut Database, layout: &Layout, batch: &Batch) -> Result<()> {
        let mut differs = vec![true; batch.rows().len()];
        // A load of less than a batch is merged quickly as it is.
        if self.skips_unchanged && (self.has_written || batch.is_full()) {
            differs = skip_unchanged::differing(database, layout, batch).await?;
            let unchanged = differs.iter().filter(|&&differs| !differs).count();
            self.skips_unchanged = unchanged * 3 >= differs.len();
        }
        self.has_written = true;
        let is_numbered = self.stage.as_ref().is_some_and(|stage| stage.is_numbered);
        let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the writer chose by backend") };
        let mut copy = connection.copy_in_raw(&self.statement).await?;
        let mut bytes = HEADER.to_vec();
        for (row, _) in batch.rows().zip(differs).filter(|&(_, differs)| differs) {
            match &self.direct {
                Some(wires) => encode_directly(row, wires, layout, &mut bytes)?,
                None => encode_row(row, layout.width() + usize::from(is_numbered), &mut bytes),
            }
            self.sent += 1;
            if is_numbered {
                encode(Cell::Integer(self.sent as i64), &mut bytes);
            }
            if bytes.len() >= SEND_BYTES {
                copy.send(&bytes[..]).await?;
                bytes.clear();
            }
        }
        bytes.extend(TRAILER);
        copy.send(&bytes[..]).await?;
        self.taken += copy.finish().await?;
        Ok(())
    }

    pub async fn finish(
        self,
        database: &mut Database,
        table: &Table,
        layout: &Layout,
        written: &mut Written,
    ) -> Result<()> {
        match self.stage {
            Some(stage) => stage.apply(database, table, layout, self.sent, written).await?,
            None => {
                written.new += self.taken;
                written.ignored += self.sent - self.taken;
            }
        }
        if self.builds_key { add_key(database, layout).await } else { Ok(()) }
    }
}

#[inline]
fn encode_directly(row: PackedRow<'_>, wires: &[WireType], layout: &Layout, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.extend_from_slice(&(wires.len() as i16).to_be_bytes());
    for (place, (cell, &wire)) in row.cells().zip(wires).enumerate() {
        if encode_as(cell, wire, bytes).is_none() {
            return Err(DatabaseError::permanent(format!("{} cannot hold {cell}", layout.fields[place].name)));
        }
    }
    Ok(())
}

async fn add_key(database: &mut Database, layout: &Layout) -> Result<()> {
    database.batch(&format!("ALTER TABLE {} ADD PRIMARY KEY ({})", layout.table, layout.key_names())).await
}

/// DELETE leaves the old rows to readers until the commit. A published table with nothing to tell its rows
/// apart by refuses it, and takes TRUNCATE.
pub async fn delete_all(database: &mut Database, table: &Table) -> Result<()> {
    let refuses_delete = "
        SELECT EXISTS (SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname)
                WHERE pubdelete AND schemaname = (SELECT nspname FROM pg_namespace WHERE oid = relnamespace) AND tablename = relname)
            AND NOT row_security_active(oid) AND (relreplident = 'n'
                OR (relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)))
        FROM pg_class WHERE oid = to_regclass($1)";
    let name = table.name.sql();
    let verb =
        if database.scalar(refuses_delete, &[(&name).into()]).await?.is_true() { "TRUNCATE" } else { "DELETE FROM" };
    database.batch(&format!("{verb} {name}")).await
}

/// It never moves a sequence back, nor one that counts down, nor one that the role may not set.
pub async fn advance_sequence(database: &mut Database, table: &Table, column: &str, sequence: &str) -> Result<()> {
    let may_set = "SELECT has_sequence_privilege($1, 'UPDATE') AND has_sequence_privilege($1, 'SELECT, USAGE')
        AND has_table_privilege($2, 'SELECT')";
    if database.scalar(may_set, &[sequence.into(), table.name.sql().into()]).await?.is_true() {
        let sql = format!(
            "SELECT setval(seqrelid, highest::bigint) FROM pg_sequence, (SELECT max({}) AS highest FROM {}) own
            WHERE seqrelid = $1::regclass AND seqincrement > 0 AND highest <= seqmax
                AND highest >= coalesce(pg_sequence_last_value(seqrelid), seqstart)",
            quote_name(column),
            table.name.sql()
        );
        database.execute(&sql, &[sequence.into()]).await?;
    }
    Ok(())
}
