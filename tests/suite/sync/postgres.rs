//! What is particular to a PostgreSQL source: its types, schemas, partitions and privileges.

use super::Mirrored;
use crate::support::source::Engine;
use crate::support::{Backend, assert_contains, assert_lacks};

const TYPES: &str = r#"
    CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price AS numeric(10,2);
    CREATE TABLE things (id uuid PRIMARY KEY, small smallint, code char(3), exact numeric, price price, single real, double float8,
        day date, local timestamp(3), instant timestamptz, document jsonb, bytes bytea, list int[], wait interval, mood mood, moods mood[]);
    INSERT INTO things VALUES
        ('00000000-0000-0000-0000-00000000000a', -3, 'a', 1.2345678901234567890123, -12.5, 0.1, 'NaN', 'infinity', '2027-01-31 16:05:00.12',
            '2027-01-31 16:05:00+03', '{"a": [1]}', 'raw', '{1,NULL}', '1 mon 02:00', 'ok', '{ok}'),
        ('00000000-0000-0000-0000-00000000000b', NULL, NULL, 10.50, 0, NULL, 1e300, '0001-01-01', NULL, NULL, 'null', '', '{}', NULL, NULL, NULL)"#;

#[test]
#[ignore = "needs PostgreSQL"]
fn every_type_and_value_reaches_postgres_as_it_is() {
    let things = Mirrored::new(Engine::Postgres, Backend::Postgres, TYPES, "");
    assert_contains(&things.sync(), "text stands in for the source's own type of mood (mood), moods (mood[])");
    things.assert_equal(&["things"]);
    let types = "SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = 'things'::regclass AND attnum > 0";
    let source_types = things.source.query(types).concat().replace("mood", "text").replace("price", "numeric(10,2)");
    assert_eq!(things.rows(types), [source_types]);
    assert_contains(&things.sync(), "no change");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn in_sqlite_a_decimal_is_a_number_and_what_it_cannot_hold_is_told() {
    let things = Mirrored::new(Engine::Postgres, Backend::Sqlite, TYPES, "");
    let summary = things.sync();
    assert_contains(&summary, "⚠️ things.double: 1 value that the column's type cannot hold stored as NULL");
    assert_contains(&summary, "things.exact: 1 value that the column's type cannot hold stored as text");
    assert_eq!(
        things.rows("SELECT * FROM things WHERE small = -3"),
        [concat!(
            "00000000-0000-0000-0000-00000000000a|-3|a  |1.2345678901234567890123|-12.5|0.1|NULL|infinity|2027-01-31 16:05:00.120|",
            r#"2027-01-31T13:05:00Z|{"a": [1]}|raw|{1,NULL}|1 mon 02:00:00|ok|{ok}"#
        )]
    );
    assert_eq!(things.rows("SELECT typeof(exact), exact, day FROM things WHERE exact < 11"), ["real|10.5|0001-01-01"]);
    let summary = things.sync();
    assert_contains(&summary, "no change");
    assert_contains(&summary, "stored as NULL");
    assert_lacks(&summary, "⚠️");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn schemas_partitions_and_inheritance_give_each_row_once() {
    let sql = "CREATE SCHEMA audit; CREATE TABLE audit.log (n int PRIMARY KEY) PARTITION BY RANGE (n);
        CREATE TABLE low PARTITION OF audit.log FOR VALUES FROM (0) TO (10); INSERT INTO audit.log VALUES (1), (2);
        CREATE TABLE parent (n int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
        INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)";
    for (backend, keys, log) in [
        (Backend::Postgres, "", "audit.log"),
        (Backend::Postgres, "into = 'raw.{{ table }}'", "raw.audit_log"),
        (Backend::Sqlite, "", "audit_log"),
    ] {
        let mirrored = Mirrored::new(Engine::Postgres, backend, sql, keys);
        assert_contains(&mirrored.sync(), "4 rows (3 tables; 4 new)");
        assert_eq!(mirrored.rows(&format!("SELECT * FROM {log}")), ["1", "2"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reader_needs_only_the_columns_that_it_takes_and_a_row_policy_fails_the_run() {
    let role = format!("etld_test_{:016x}", fastrand::u64(..));
    let sql = format!(
        "CREATE ROLE {role} LOGIN; CREATE TABLE users (id int PRIMARY KEY, password_hash text); INSERT INTO users VALUES (1, 'x'), (2, 'y');
        GRANT SELECT (id) ON users TO {role}"
    );
    let Mirrored { sandbox, source } = Mirrored::new(Engine::Postgres, Backend::Sqlite, &sql, "");
    let mut url = url::Url::parse(&source.url()).unwrap();
    url.set_username(&role).unwrap();
    let users = Mirrored { sandbox: sandbox.with_env("SHOP_URL", url), source };
    users.fails_with("permission denied");
    users.set("exclude = 'users.password_hash'");
    users.sync();
    assert_eq!(users.rows("SELECT * FROM users"), ["1", "2"]);

    users.source.query("ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON users USING (id = 1)");
    users.fails_with("row-level security");
    users.source.query(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_mirrored_into_itself_does_not_mirror_its_mirrors() {
    let Mirrored { sandbox, source } =
        Mirrored::new(Engine::Sqlite, Backend::Postgres, "", "into = 'copy.{{ table }}'");
    let own_url = sandbox.database.url();
    let own = Mirrored { sandbox: sandbox.with_env("SHOP_URL", own_url), source };
    own.sandbox.query("CREATE TABLE t AS SELECT 1 AS n");
    own.sync();
    assert_contains(&own.sync(), "(1 table; no change)");
}
