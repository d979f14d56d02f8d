//! Takes staged rows into their table, with plain INSERT and UPDATE statements.
//!
//! One join finds the rows that differ, which is several times quicker than leaving the unchanged ones to
//! `ON CONFLICT`. And plain statements work wherever psql's would, and say how many rows they took.

use super::types::sent_as;
use crate::data::cell::Type;
use crate::data::{TableName, Value};
use crate::db::layout::{Layout, Written};
use crate::db::table::{Column, Table};
use crate::db::{Database, DatabaseError, Result, join};

/// A table that lives within one transaction. Its columns are `c0`, `c1`, … for the fields, then a patch's
/// `mask`, then a `serial` for rows that are not in key order, so that a key's last one can win.
pub struct Stage {
    pub name: String,
    pub is_numbered: bool,
    /// The stage for the rows that differ.
    differing: String,
}

impl Stage {
    pub async fn create(database: &mut Database, table: &Table, layout: &Layout) -> Result<Self> {
        let name = stage_name(database, table).await?;
        let is_numbered = layout.merges && !layout.is_in_key_order();
        let stage = Self { name: name.sql(), differing: name.with_suffix("_differing").sql(), is_numbered };
        let columns =
            join(layout.fields.iter().enumerate(), ", ", |(place, field)| format!("c{place} {}", sent_as(field.kind)));
        let mask = if layout.is_patch { ", mask text" } else { "" };
        let serial = if is_numbered { ", serial bigint" } else { "" };
        database.batch(&format!("CREATE TABLE {} ({columns}{mask}{serial})", stage.name)).await?;
        Ok(stage)
    }

    /// Takes the stage's `rows` into the table, and drops it.
    pub async fn apply(
        self,
        database: &mut Database,
        table: &Table,
        layout: &Layout,
        rows: u64,
        written: &mut Written,
    ) -> Result<()> {
        let columns: Vec<&Column> = layout.fields.iter().filter_map(|field| table.column(&field.name)).collect();
        if layout.merges {
            self.merge(database, &columns, layout, written).await?;
        } else {
            let select = format!("SELECT {} FROM {}", cast_values(&columns), self.name);
            let inserted = insert(database, layout, &select).await?.min(rows);
            written.new += inserted;
            written.ignored += rows - inserted;
        }
        database.batch(&format!("DROP TABLE {}", self.name)).await
    }

    async fn merge(
        &self,
        database: &mut Database,
        columns: &[&Column],
        layout: &Layout,
        written: &mut Written,
    ) -> Result<()> {
        let Self { name, differing, .. } = self;
        let key = join(&layout.key, ", ", |place| format!("c{place}"));
        // A temporary table is never analysed by itself, and compiling these queries costs more than it saves.
        let settings = "SET LOCAL default_statistics_target = 10; SET LOCAL work_mem = '64MB'; SET LOCAL jit = off";
        let select = self.differing_rows(columns, layout);
        database.batch(&format!("{settings}; ANALYZE {name} ({key}); CREATE TABLE {differing} AS {select}; ANALYZE {differing} ({key}, is_new)")).await?;
        let counts = format!(
            "SELECT count(*) FILTER (WHERE is_new), count(*) FILTER (WHERE NOT is_new), coalesce(sum(copies - 1), 0)::bigint,
                bool_or(has_watched_value), min(fixed) FROM {differing}"
        );
        let [new, changed, repeated, has_watched_value, fixed] = database.query_columns(&counts, &[]).await?.remove(0);
        if let Some(place) = fixed.as_integer() {
            let column = &columns[place as usize].name;
            let error = DatabaseError::permanent(format!("a row would change {column}, which is GENERATED ALWAYS"));
            return Err(error.with_remedy("leave the column out with `select`"));
        }
        let [new, changed, repeated] = [new, changed, repeated].map(|count| count.as_integer().unwrap_or(0) as u64);
        let (mut inserted, mut updated) = (0, 0);
        if changed > 0 {
            let settable = layout.values().filter(|&place| !columns[place].is_fixed);
            let set = join(settable, ", ", |place| format!("{} = staged.c{place}", layout.name(place)));
            let update = format!(
                "UPDATE {} old SET {set} FROM {differing} staged WHERE NOT staged.is_new AND {}",
                layout.table,
                same_key(layout)
            );
            updated = database.execute(&update, &[]).await?.min(changed);
        }
        if new > 0 {
            let values = join(0..columns.len(), ", ", |place| format!("c{place}"));
            inserted =
                insert(database, layout, &format!("SELECT {values} FROM {differing} WHERE is_new")).await?.min(new);
        }
        written.new += inserted;
        written.changed += updated;
        written.ignored += new - inserted + changed - updated;
        written.repeated += repeated;
        written.has_overwritten_watched |= has_watched_value == Value::Boolean(true);
        database.batch(&format!("DROP TABLE {differing}")).await
    }

    /// Selects each key that is new or changed, with the values that it is to have.
    fn differing_rows(&self, columns: &[&Column], layout: &Layout) -> String {
        let is_new = format!("old.{} IS NULL", layout.name(layout.key[0]));
        let value = |place: usize| match layout.is_patch && !layout.key.contains(&place) {
            true => format!(
                "CASE WHEN staged.is_set[{}] OR {is_new} THEN staged.c{place} ELSE old.{} END",
                place + 1,
                layout.name(place)
            ),
            false => format!("staged.c{place}"),
        };
        let differs = |place: usize| {
            // Some of the types that are loaded as text, such as json, have no equality.
            let lacks_equality =
                matches!(layout.fields[place].kind, Some(Type::Text | Type::Json)) && columns[place].cast != "text";
            let as_text = if lacks_equality { "::text" } else { "" };
            format!("old.{}{as_text} IS DISTINCT FROM ({}){as_text}", layout.name(place), value(place))
        };
        let fixed = layout.values().filter(|&place| columns[place].is_fixed);
        format!(
            "SELECT {values}, staged.copies, {is_new} AS is_new, {watched} AS has_watched_value,
                CASE WHEN {is_new} THEN NULL::int{fixed} END AS fixed
            FROM ({staged}) staged LEFT JOIN {table} old ON {same_key} WHERE {is_new}{differences}",
            values = join(0..columns.len(), ", ", |place| format!("{} AS c{place}", value(place))),
            watched = layout.has_watched_value("old"),
            fixed = join(fixed, "", |place| format!(" WHEN {} THEN {place}", differs(place))),
            staged = self.one_row_for_each_key(columns, layout),
            table = layout.table,
            same_key = same_key(layout),
            differences = join(layout.values(), "", |place| format!(" OR {}", differs(place))),
        )
    }

    /// Selects the staged rows in their columns' types, with the number of `copies` of each key. Of whole rows
    /// the last wins. Patches are laid over one another, and `is_set` says which fields any of them sets.
    fn one_row_for_each_key(&self, columns: &[&Column], layout: &Layout) -> String {
        let (name, values) = (&self.name, cast_values(columns));
        let cast_key = join(&layout.key, ", ", |&place| format!("c{place}::{}", columns[place].cast));
        if !self.is_numbered {
            return format!("SELECT {values}, 1 AS copies FROM {name}");
        }
        let sets = |place: usize| format!("substr(mask, {}, 1) = '1'", place + 1);
        if !layout.is_patch {
            let numbered = format!(
                "SELECT *, max(serial) OVER same AS last, count(*) OVER same AS copies FROM {name} WINDOW same AS (PARTITION BY {cast_key})"
            );
            return format!("SELECT {values}, copies FROM ({numbered}) numbered WHERE serial = last");
        }
        let latest = join(0..columns.len(), ", ", |place| {
            format!("(array_agg(c{place} ORDER BY {} DESC, serial DESC))[1] AS c{place}", sets(place))
        });
        let is_set = join(0..columns.len(), ", ", |place| format!("bool_or({})", sets(place)));
        let laid_over =
            format!("SELECT {latest}, ARRAY[{is_set}] AS is_set, count(*) AS copies FROM {name} GROUP BY {cast_key}");
        format!("SELECT {values}, is_set, copies FROM ({laid_over}) laid_over")
    }
}

/// A name for a stage of `table`. A role that may not make temporary tables can still make one beside its own.
pub async fn stage_name(database: &mut Database, table: &Table) -> Result<TableName> {
    let place = "SELECT CASE WHEN has_database_privilege(current_database(), 'TEMP') THEN 'pg_temp' ELSE nspname::text END,
        pg_backend_pid() FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace WHERE pg_class.oid = to_regclass($1)";
    let [schema, process] = database.query_columns(place, &[table.name.sql().into()]).await?.remove(0);
    Ok(TableName { schema: Some(schema.to_string()), table: format!("_etld_stage_{process}") })
}

fn cast_values(columns: &[&Column]) -> String {
    join(columns.iter().enumerate(), ", ", |(place, column)| format!("c{place}::{} AS c{place}", column.cast))
}

fn same_key(layout: &Layout) -> String {
    join(&layout.key, " AND ", |&place| format!("old.{} = staged.c{place}", layout.name(place)))
}

/// Like COPY, it may give a value to an identity column.
async fn insert(database: &mut Database, layout: &Layout, select: &str) -> Result<u64> {
    database
        .execute(&format!("INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE {select}", layout.table, layout.names()), &[])
        .await
}
