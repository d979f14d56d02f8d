//! Reads a table's columns and keys, and makes the ones that are missing.

use std::collections::{BTreeMap, BTreeSet};

use super::limit::{self, Limit};
use super::{Field, Layout, join};
use crate::data::Value;
use crate::data::cell::Type;
use crate::db::{Database, DatabaseError, Result, quote_name, quote_table};

/// PostgreSQL has no column without a type. This comment marks a text column that stands in for one.
const UNTYPED: &str = "etld sets the type of this column when its first value arrives";
/// PostgreSQL would cut a longer name short without an error.
const MAX_NAME_BYTES: usize = 63;

/// Each query gives name, type, whether a value is required, the type to cast to, comment, looseness,
/// and whether an insert must give the value.
const SQLITE_COLUMNS: &str = "
    SELECT name, lower(type), \"notnull\", '', '',
        -- SQLite does not list a column's collation.
        EXISTS (SELECT 1 FROM sqlite_schema WHERE tbl_name = $1 COLLATE NOCASE AND sql LIKE '%collate%'),
        \"notnull\" AND dflt_value IS NULL AND NOT (pk AND lower(type) = 'integer')
    FROM pragma_table_info($1)";
const POSTGRES_COLUMNS: &str = "
    SELECT attname::text,
        -- A domain may stand on another. How many decimal places money has depends on the server's locale.
        (WITH RECURSIVE under (id, size, depth) AS (
            SELECT atttypid, atttypmod, 0 UNION ALL
            SELECT base.typbasetype, base.typtypmod, depth + 1 FROM under JOIN pg_type base ON base.oid = id
            WHERE base.typtype = 'd')
        SELECT CASE WHEN id = 'money'::regtype THEN 'money(' || scale(0::money::numeric) || ')'
            ELSE format_type(id, size) END FROM under ORDER BY depth DESC LIMIT 1),
        attnotnull::int,
        -- A cast to varchar(n) would cut text short where an assignment refuses it.
        CASE typcategory WHEN 'S' THEN 'text' WHEN 'N' THEN format_type(atttypid, atttypmod)
            WHEN 'D' THEN format_type(atttypid, atttypmod) ELSE format_type(atttypid, -1) END,
        col_description(attrelid, attnum),
        (EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)
            OR NOT (typname IN ('text', 'varchar', 'int2', 'int4', 'int8', 'float8', 'bool', 'date')
                OR (typname IN ('timestamp', 'timestamptz') AND atttypmod IN (-1, 6))))::int,
        ((attnotnull OR typnotnull) AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL)::int
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

/// Each query gives a unique index and one of its columns.
const SQLITE_KEYS: &str = "
    SELECT list.name, info.name FROM pragma_index_list($1) list, pragma_index_info(list.name) info
    WHERE list.\"unique\" AND NOT list.partial
    UNION ALL SELECT '', name FROM pragma_table_info($1) WHERE pk";
const POSTGRES_KEYS: &str = "
    SELECT indexrelid::text, attname::text FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
    WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL";

/// Each query gives the other tables whose rows a DELETE from this one would delete or change.
const SQLITE_CHILDREN: &str = "
    SELECT DISTINCT format('\"%w\"', child.name) FROM sqlite_schema child, pragma_foreign_key_list(child.name) link
    WHERE child.type = 'table' AND link.\"table\" = $1 COLLATE NOCASE AND child.name <> $1 COLLATE NOCASE
        AND link.on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT')";
const POSTGRES_CHILDREN: &str = "
    WITH own AS (SELECT to_regclass($1) AS id UNION SELECT relid FROM pg_partition_tree(to_regclass($1)))
    SELECT DISTINCT conrelid::regclass::text FROM pg_constraint
    WHERE confdeltype IN ('c', 'n', 'd') AND confrelid IN (SELECT id FROM own) AND conrelid NOT IN (SELECT id FROM own)";

/// A table as it is in the database. One that does not exist has no columns.
#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    keys: Vec<BTreeSet<String>>,
}

pub struct Column {
    pub name: String,
    /// `None` if it has no type yet. Types that etld does not know take text.
    pub kind: Option<Type>,
    pub required: bool,
    /// It is required, and has no default.
    pub(super) must_be_given: bool,
    pub limit: Limit,
    /// It may take values that differ for equal, as a column that ignores letter case does.
    pub has_inexact_equality: bool,
    /// What PostgreSQL must cast a value to before it is stored or compared.
    pub(super) cast: String,
}

impl Table {
    pub async fn read(database: &mut Database, name: &str) -> Result<Self> {
        let postgres = database.is_postgres();
        let (columns, keys) = if postgres { (POSTGRES_COLUMNS, POSTGRES_KEYS) } else { (SQLITE_COLUMNS, SQLITE_KEYS) };
        let name = [catalog_name(database, name)];
        let columns = database.query(columns, &name).await?.into_iter().map(|row| {
            let declared = row[1].to_string();
            let (kind, limit) = if postgres { postgres_type(&declared) } else { sqlite_type(&declared) };
            let kind = kind.filter(|_| row[4].as_text() != Some(UNTYPED));
            let required = row[2] == Value::Integer(1);
            let has_inexact_equality = row[5] == Value::Integer(1) || matches!(limit, Limit::NumbersFromText);
            // As text, money is read by the server's locale, in which 12,50 may be 1250.
            let cast = if declared.starts_with("money(") { format!("numeric::{}", row[3]) } else { row[3].to_string() };
            let must_be_given = row[6] == Value::Integer(1);
            Column { name: row[0].to_string(), kind, required, must_be_given, limit, has_inexact_equality, cast }
        });
        let mut indexes = BTreeMap::<_, BTreeSet<_>>::new();
        for row in database.query(keys, &name).await? {
            indexes.entry(row[0].to_string()).or_default().insert(row[1].to_string());
        }
        Ok(Self { columns: columns.collect(), keys: indexes.into_values().collect() })
    }

    /// The one name under which etld's own tables know a table, however `name` spells it: with no
    /// schema, if it can be found without one.
    pub async fn identity(database: &mut Database, name: &str) -> Result<String> {
        let mut parts = name.rsplit('.').map(quote_table);
        let mut identity = parts.next().unwrap_or_default();
        if let Some(schema) = parts.next() {
            let sql = "SELECT CASE WHEN to_regclass($1 || '.' || $2) IS NULL
                THEN to_regnamespace($1) = to_regnamespace(quote_ident(current_schema()))
                ELSE to_regclass($1 || '.' || $2) = to_regclass($2) END::int";
            let parts = [&schema, &identity].map(Value::from);
            if !database.is_postgres() || database.scalar(sql, &parts).await? != Value::Integer(1) {
                identity = format!("{schema}.{identity}");
            }
        }
        Ok(identity.replace('"', ""))
    }

    /// Fails if emptying the table would reach into the rows of another.
    pub(super) async fn check_no_cascade(database: &mut Database, name: &str) -> Result<()> {
        let children = if database.is_postgres() { POSTGRES_CHILDREN } else { SQLITE_CHILDREN };
        for child in database.query(children, &[catalog_name(database, name)]).await?.into_iter().flatten() {
            if !database.query(&format!("SELECT 1 FROM {child} LIMIT 1"), &[]).await?.is_empty() {
                return Err(DatabaseError::permanent(format!(
                    "replacing {name} would delete or change rows of {child}, through the ON DELETE of its foreign key; \
                     upsert by `key` instead, or empty {child} first"
                )));
            }
        }
        Ok(())
    }

    pub fn exists(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// On PostgreSQL the key is left for later: building it over the loaded rows is quicker.
    pub(super) async fn create(database: &mut Database, layout: &Layout) -> Result<()> {
        let postgres = database.is_postgres();
        let mut parts = Vec::new();
        for (place, field) in layout.fields.iter().enumerate() {
            parts.push(definition(field, postgres)? + if layout.key.contains(&place) { " NOT NULL" } else { "" });
        }
        if !postgres && !layout.key.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", layout.key_names()));
        }
        let storage = if !postgres && use_without_rowid(layout) { " WITHOUT ROWID" } else { "" };
        database.batch(&format!("CREATE TABLE {} ({}){storage}", layout.table, parts.join(", "))).await?;
        for field in layout.fields.iter().filter(|field| field.kind.is_none()) {
            mark_untyped(database, layout, field).await?;
        }
        Ok(())
    }

    /// Adds the columns and the key that `layout` needs, and returns the new columns' names.
    pub(super) async fn extend(&self, database: &mut Database, layout: &Layout) -> Result<Vec<String>> {
        let (table, postgres) = (&layout.table, database.is_postgres());
        let mut added = Vec::new();
        for field in &layout.fields {
            let change = match self.column(&field.name) {
                None => {
                    added.push(field.name.clone());
                    format!("ADD COLUMN {}", definition(field, postgres)?)
                }
                Some(Column { kind: None, .. }) if postgres && field.kind.is_some() => {
                    let (name, kind) = (quote_name(&field.name), postgres_name(field.kind));
                    format!("ALTER COLUMN {name} TYPE {kind} USING {name}::{kind}")
                }
                Some(_) => continue,
            };
            let altered = database.batch(&format!("ALTER TABLE {table} {change}")).await;
            altered.map_err(|error| error.during(format_args!("cannot set up column {} of {table}", field.name)))?;
            mark_untyped(database, layout, field).await?;
        }
        let key: BTreeSet<_> = layout.key.iter().map(|&place| layout.fields[place].name.clone()).collect();
        if !key.is_empty() && !self.keys.contains(&key) {
            let names = layout.key_names();
            let index =
                quote_name(&format!("etld_key_{}", &blake3::hash((names.clone() + table).as_bytes()).to_hex()[..12]));
            let built = database.batch(&format!("CREATE UNIQUE INDEX {index} ON {table} ({names})")).await;
            let key = join(&key, ", ", String::clone);
            built.map_err(|error| {
                error.during(format_args!("cannot make {key} a key of the rows already in {table}"))
            })?;
        }
        Ok(added)
    }
}

/// A table's name as the queries above take it.
fn catalog_name(database: &Database, name: &str) -> Value {
    Value::Text(if database.is_postgres() { quote_table(name) } else { name.trim_matches('"').to_owned() })
}

/// Whether SQLite should keep the rows in the key's own B-tree, which is smaller and quicker for
/// short rows only. A lone integer key is the rowid, and so has that already.
fn use_without_rowid(layout: &Layout) -> bool {
    const MOST_FIELDS: usize = 20;
    let kind = |place: usize| layout.fields[place].kind;
    let is_rowid = matches!(layout.key[..], [only] if kind(only) == Some(Type::Integer));
    let is_short = layout.values().all(|place| kind(place).is_some_and(|kind| kind != Type::Text));
    layout.sorts && !is_rowid && is_short && layout.fields.len() <= MOST_FIELDS
}

/// Sets or clears the comment, as the field's type is open or settled.
async fn mark_untyped(database: &mut Database, layout: &Layout, field: &Field) -> Result<()> {
    if !database.is_postgres() {
        return Ok(());
    }
    let comment = if field.kind.is_none() { UNTYPED } else { "" };
    database.batch(&format!("COMMENT ON COLUMN {}.{} IS '{comment}'", layout.table, quote_name(&field.name))).await
}

fn definition(field: &Field, postgres: bool) -> Result<String> {
    let name = quote_name(&field.name);
    if postgres && field.name.len() > MAX_NAME_BYTES {
        let cause = format!("column name {name} is over PostgreSQL's {MAX_NAME_BYTES} bytes; shorten it with `rename`");
        return Err(DatabaseError::permanent(cause));
    }
    Ok(format!("{name} {}", if postgres { postgres_name(field.kind) } else { sqlite_name(field.kind) }))
}

/// As `format_type` spells it.
pub(super) fn postgres_name(kind: Option<Type>) -> &'static str {
    match kind {
        None | Some(Type::Text) => "text",
        Some(Type::Integer) => "bigint",
        Some(Type::Float) => "double precision",
        Some(Type::Decimal) => "numeric",
        Some(Type::Boolean) => "boolean",
        Some(Type::Date) => "date",
        Some(Type::Timestamp) => "timestamp without time zone",
        Some(Type::Instant) => "timestamp with time zone",
    }
}

fn postgres_type(declared: &str) -> (Option<Type>, Limit) {
    let (base, rest) = declared.split_once('(').unwrap_or((declared, ")"));
    let (size, suffix) = rest.split_once(')').unwrap_or_default();
    let seconds = size.parse().unwrap_or(6);
    let spelled = |form| (Type::Text, Limit::Spelled(form, seconds));
    let (kind, limit) = match format!("{base}{suffix}").as_str() {
        "smallint" => (Type::Integer, Limit::Bits(16)),
        "integer" => (Type::Integer, Limit::Bits(32)),
        "real" => (Type::Float, Limit::Single),
        "numeric"
            if let Some((Ok(all), Ok(places))) = size.split_once(',').map(|(a, b)| (a.parse::<i32>(), b.parse())) =>
        {
            (Type::Decimal, Limit::Digits(all - places, places))
        }
        "money" => (Type::Decimal, Limit::Digits(i32::MAX, size.parse().unwrap_or(2))),
        "timestamp without time zone" if seconds < 6 => (Type::Timestamp, Limit::Seconds(seconds)),
        "timestamp with time zone" if seconds < 6 => (Type::Instant, Limit::Seconds(seconds)),
        "time without time zone" => spelled(&limit::TIME),
        "time with time zone" => spelled(&limit::ZONED_TIME),
        name if name.starts_with("interval") && !name.ends_with("[]") => spelled(&limit::INTERVAL),
        "date[]" | "daterange" | "datemultirange" => spelled(&limit::DATES),
        "timestamp without time zone[]" | "tsrange" | "tsmultirange" => spelled(&limit::TIMESTAMPS),
        "timestamp with time zone[]" | "tstzrange" | "tstzmultirange" => spelled(&limit::INSTANTS),
        "money[]" => spelled(&limit::AMOUNTS),
        "name" => (Type::Text, Limit::Bytes(MAX_NAME_BYTES)),
        "\"char\"" => (Type::Text, Limit::Bytes(1)),
        "character" | "character varying" => (Type::Text, size.parse().map_or(Limit::None, Limit::Characters)),
        name => {
            let mut kinds = Type::NAMES.into_iter().map(|(_, kind)| kind);
            (kinds.find(|&kind| postgres_name(Some(kind)) == name).unwrap_or(Type::Text), Limit::None)
        }
    };
    (Some(kind), limit)
}

fn sqlite_name(kind: Option<Type>) -> &'static str {
    match kind {
        None => "",
        Some(Type::Text) => "TEXT",
        Some(Type::Integer) => "INTEGER",
        Some(Type::Float) => "REAL",
        // With TEXT in its name, SQLite leaves the digits alone.
        Some(Type::Decimal) => "DECIMAL_TEXT",
        Some(Type::Boolean) => "BOOLEAN",
        Some(Type::Date) => "DATE",
        Some(Type::Timestamp) => "TIMESTAMP",
        Some(Type::Instant) => "TIMESTAMPTZ",
    }
}

/// SQLite's own rules of affinity, after the names that mean more than their affinity.
fn sqlite_type(declared: &str) -> (Option<Type>, Limit) {
    const SIGNS: [(&[&str], Type); 9] = [
        (&["decimal_text"], Type::Decimal),
        (&["timestamptz", "with time zone"], Type::Instant),
        (&["timestamp", "datetime"], Type::Timestamp),
        (&["date"], Type::Date),
        (&["bool"], Type::Boolean),
        (&["int"], Type::Integer),
        (&["real", "floa", "doub"], Type::Float),
        (&["num", "dec", "money"], Type::Decimal),
        (&[""], Type::Text),
    ];
    let found = SIGNS.iter().find(|(signs, _)| signs.iter().any(|sign| declared.contains(sign)));
    let kind = found.map(|&(_, kind)| kind).filter(|_| !matches!(declared, "" | "any"));
    let limit = match kind {
        _ if ["text", "char", "clob", "blob"].iter().any(|sign| declared.contains(sign)) => Limit::None,
        Some(Type::Decimal) => Limit::NumericAffinity,
        Some(Type::Text) => Limit::NumbersFromText,
        _ => Limit::None,
    };
    (kind, limit)
}
