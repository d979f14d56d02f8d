//! What is particular to a SQLite source: its declared types bind no value.

use super::Mirrored;
use crate::support::source::Engine;
use crate::support::{Backend, assert_contains};

const LOOSE: &str = "
    CREATE TABLE t (id INTEGER PRIMARY KEY, size INTEGER, epoch DATETIME, seen DATETIME, paid BOOLEAN, price DECIMAL(5,2), anything, zip);
    INSERT INTO t VALUES (1, 5, 1800000000, '2027-01-31 16:05:00', 1, 1234567.125, 1.5, '007'), (2, 'n/a', NULL, '2027-02-01T00:00:00.5', 0, 3, 'x', '008')";

#[test]
fn every_value_reaches_sqlite_in_its_own_storage_class() {
    let strict =
        "CREATE TABLE s (k TEXT PRIMARY KEY, v ANY) STRICT; INSERT INTO s VALUES ('a', '007'), ('b', 7), ('c', x'00')";
    let null_keys = "CREATE TABLE n (k TEXT PRIMARY KEY, rowid); INSERT INTO n VALUES (NULL, 1), (NULL, 2), ('', 3)";
    let loose = Mirrored::new(Engine::Sqlite, Backend::Sqlite, &format!("{LOOSE}; {strict}; {null_keys}"), "");
    loose.sync();
    loose.source.query("UPDATE n SET rowid = rowid + 1");
    loose.sync();
    loose.assert_equal(&[
        "t",
        "n",
        "(SELECT k, quote(v) FROM s)",
        "(SELECT typeof(size), typeof(zip), typeof(price) FROM t)",
    ]);
    assert_contains(&loose.sync(), "no change");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn in_postgres_a_column_gets_the_type_that_holds_its_values_and_a_later_misfit_is_told() {
    let loose = Mirrored::new(Engine::Sqlite, Backend::Postgres, LOOSE, "");
    assert_contains(&loose.sync(), "t.size is text here, as the source declares INTEGER but holds other values");
    let types = "SELECT string_agg(udt_name, ' ' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_name = 't'";
    assert_eq!(loose.rows(types), ["int8 text int8 timestamp bool numeric text text"]);
    assert_eq!(
        loose.rows("SELECT * FROM t"),
        ["1|5|1800000000|2027-01-31 16:05:00|t|1234567.125|1.5|007", "2|n/a|NULL|2027-02-01 00:00:00.5|f|3|x|008"]
    );
    assert_contains(&loose.sync(), "no change");

    loose.source.query("UPDATE t SET epoch = 4.75 WHERE id = 2");
    assert_contains(&loose.sync(), "t.epoch is now numeric");
    assert_eq!(loose.rows("SELECT epoch FROM t"), ["1800000000", "4.75"]);

    loose.source.query("UPDATE t SET paid = 'maybe' WHERE id = 1");
    assert_contains(
        &loose.sync(),
        "⚠️ t.paid: 1 value that the column's type cannot hold stored as NULL, such as \"maybe\"",
    );
    loose.sandbox.query("DROP TABLE t");
    loose.sync();
    assert_eq!(loose.rows("SELECT paid FROM t"), ["0", "maybe"]);
}
