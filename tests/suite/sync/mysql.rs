//! What is particular to MySQL and MariaDB, as a source of `sync` and of `load`.

use super::Mirrored;
use crate::support::config::{daily, step};
use crate::support::source::Engine;
use crate::support::{Backend, assert_contains, assert_lacks};

const ENGINES: [Engine; 2] = [Engine::Mariadb, Engine::Mysql];

const AWKWARD: &str = "SET sql_mode = '', time_zone = '+03:00';
    CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, flag TINYINT(1), tiny TINYINT UNSIGNED, medium MEDIUMINT, one BIT(1), nine BIT(9),
        single FLOAT, price DECIMAL(12,2), day DATE, local DATETIME(6), instant TIMESTAMP NULL, wait TIME(1), exact VARCHAR(9) COLLATE utf8mb4_bin,
        latin VARCHAR(5) CHARACTER SET latin1, note TEXT, raw BLOB, choice ENUM('a', 'b'), choices SET('x', 'y'));
    INSERT INTO t VALUES (18446744073709551615, 7, 255, -8388608, 1, 300, 1.2345678, -0.5, '0000-00-00', '2027-02-00 10:00:00',
        '2027-01-31 10:00:00', '-838:59:58.5', 'é😀', 'é', concat('a', char(0), 'b'), 'raw', 'b', 'x,y');
    INSERT INTO t (id, day, local) VALUES (1, '2027-01-31', '2027-01-31 01:02:03.000004')";

#[test]
#[ignore = "needs MariaDB, MySQL and PostgreSQL"]
fn awkward_values_reach_postgres_or_are_counted() {
    for engine in ENGINES {
        let awkward = Mirrored::new(engine, Backend::Postgres, AWKWARD, "");
        let summary = awkward.sync();
        assert_contains(
            &summary,
            "⚠️ t.day: 1 value that the column's type cannot hold stored as NULL, such as \"0000-00-00\"",
        );
        assert_contains(&summary, "such as \"2027-02-00 10:00:00\"");
        assert_contains(&summary, "t.note: 1 value stored with \u{fffd} in place of each NUL");
        assert_eq!(
            awkward.rows("SELECT * FROM t WHERE id > 1"),
            [
                "18446744073709551615|7|255|-8388608|t|300|1.2345678|-0.50|NULL|NULL|2027-01-31 07:00:00+00|-838:59:58.5|é😀|é|a\u{fffd}b|\\x726177|b|x,y"
            ]
        );
        assert_eq!(awkward.rows("SELECT day, local FROM t WHERE id = 1"), ["2027-01-31|2027-01-31 01:02:03.000004"]);
        let summary = awkward.sync();
        assert_contains(&summary, "no change");
        assert_lacks(&summary, "⚠️");
        awkward.source.query("SET sql_mode = ''; UPDATE t SET day = 0");
        assert_contains(&awkward.sync(), "⚠️ t.day: 2 values");
    }
}

#[test]
#[ignore = "needs MariaDB and MySQL"]
fn sqlite_holds_them_all() {
    for engine in ENGINES {
        let awkward = Mirrored::new(engine, Backend::Sqlite, AWKWARD, "");
        assert_contains(&awkward.sync(), "t.day: 1 value that the column's type cannot hold stored as text");
        assert_eq!(
            awkward.rows("SELECT * FROM t WHERE id > 1"),
            [
                "18446744073709551615|7|255|-8388608|1|300|1.2345678|-0.5|0000-00-00|2027-02-00 10:00:00|2027-01-31T07:00:00Z|-838:59:58.500000|é😀|é|a\0b|raw|b|x,y"
            ]
        );
        assert_contains(&awkward.sync(), "no change");
    }
}

#[test]
#[ignore = "needs MariaDB and MySQL"]
fn a_reader_logs_in_without_tls_and_its_password_is_never_shown() {
    for engine in ENGINES {
        let user = format!("etld_{:08x}", fastrand::u32(..));
        let sql = format!(
            "CREATE TABLE t (n INT) ENGINE = MyISAM; INSERT INTO t VALUES (1);
            CREATE USER {user}@'127.0.0.1' IDENTIFIED BY 'p@ss/word-1'; GRANT SELECT ON t TO {user}@'127.0.0.1'"
        );
        let shop = Mirrored::new(engine, Backend::Sqlite, &sql, "");
        let url =
            |password: &str| shop.source.url().replace("root@", &format!("{user}:{password}@")) + "?ssl-mode=disabled";
        let refused = shop.sandbox.etld(&["sync", &url("wrong-word-2")]).expect_code(1).expect_stderr("Access denied");
        assert_lacks(&refused.stderr, "wrong-word-2");
        shop.sandbox.etld(&["sync", &url("p%40ss%2Fword-1")]).expect_code(0).expect_stdout("outside the snapshot");
        assert_lacks(&shop.sandbox.database.dump(), "word-1");
        shop.source.query(&format!("DROP USER {user}@'127.0.0.1'"));
    }
}

#[test]
#[ignore = "needs MariaDB, MySQL and PostgreSQL"]
fn a_load_follows_a_cursor_of_each_kind_and_counts_zero_dates() {
    let sql = "SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, local DATETIME(3), instant TIMESTAMP NULL, price DECIMAL(8,2), day DATE);
        INSERT INTO t VALUES (1, '2026-01-01 10:00:00.5', '2026-01-01 10:00:00', 9.25, 0)";
    for (engine, backend) in ENGINES.into_iter().zip([Backend::Postgres, Backend::Sqlite]) {
        let shop = Mirrored::new(engine, backend, sql, "");
        let load = |(column, start): (&str, &str)| {
            let query = format!(
                "query = 'SELECT * FROM `t` WHERE {column} > :cursor'\ncursor = {{ column = '{column}', start = {start} }}"
            );
            step(column, "load", &format!("from = '{{{{ env.SHOP_URL }}}}'\n{query}\ninto = 'by_{column}'"))
        };
        let cursors = [("id", "0"), ("local", "'2020-01-01'"), ("instant", "'2020-01-01T00:00:00Z'")];
        shop.sandbox.write_config(&daily(&cursors.map(load).concat()));
        assert_contains(&shop.sync(), "⚠️ day: 1 value that the column's type cannot hold stored as NULL");
        shop.source
            .query("INSERT INTO t VALUES (2, '2026-01-01 10:00:00.6', '2026-01-01 10:00:01', 10.75, '2026-01-02')");
        shop.sync();
        for (column, _) in cursors {
            assert_eq!(
                shop.rows(&format!("SELECT id, price, day FROM by_{column}")),
                ["1|9.25|NULL", "2|10.75|2026-01-02"]
            );
        }
    }
}

#[test]
#[ignore = "needs MariaDB"]
fn a_query_may_have_mysqls_own_comments_and_escapes() {
    let shop = Mirrored::new(Engine::Mariadb, Backend::Sqlite, "SELECT 1", "");
    let query = "query=SELECT 'it\\'s #1;' AS a, '\\\\' AS b # it's a note; no more";
    shop.sandbox.etld(&["load", &shop.source.url(), "--into", "t", "--set", query]).expect_code(0);
    assert_eq!(shop.rows("SELECT * FROM t"), ["it's #1;|\\"]);
}

#[test]
fn a_password_that_is_not_percent_encoded_is_refused_and_not_taken_for_a_host() {
    let shop = Mirrored::new(Engine::Sqlite, Backend::Sqlite, "", "");
    shop.sandbox
        .etld(&["sync", "mysql://ana:p@127.0.0.1/w#rd@127.0.0.1/shop"])
        .expect_code(2)
        .expect_stderr("percent-encode");
}
