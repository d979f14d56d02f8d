//! `sync`: after a ✅ the mirror equals its source, but for what the summary names.

mod changes;
mod guards;
mod mysql;
mod postgres;
mod sqlite;

use crate::support::config::{daily, step};
use crate::support::source::{Engine, Source};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

const SHOP: &str = "
    CREATE TABLE orders (id BIGINT PRIMARY KEY, item VARCHAR(20), total DECIMAL(10,2));
    INSERT INTO orders VALUES (1, 'anvil', 9.25), (2, 'rope', 10.75), (3, 'glue', NULL);
    CREATE TABLE order_lines (code VARCHAR(10), place INT, note TEXT, PRIMARY KEY (code, place));
    INSERT INTO order_lines VALUES ('a', 1, 'x'), ('a', 2, ''), ('b', 1, NULL);
    CREATE TABLE visits (page VARCHAR(20), seconds INT);
    INSERT INTO visits VALUES ('home', 1), ('home', 1), ('home', 1), ('cart', 2)";

/// A project whose one step mirrors a source.
struct Mirrored {
    sandbox: Sandbox,
    source: Source,
}

impl Mirrored {
    fn new(engine: Engine, backend: Backend, sql: &str, keys: &str) -> Self {
        let source = Source::new(engine, sql);
        let sandbox = Sandbox::on(backend, "").without_telegram().with_env("SHOP_URL", source.url());
        let mirrored = Self { sandbox, source };
        mirrored.set(keys);
        mirrored
    }

    fn set(&self, keys: &str) {
        let keys = format!("from = '{{{{ env.SHOP_URL }}}}'\nretries = 0\n{keys}");
        self.sandbox.write_config(&daily(&step("mirror", "sync", &keys)));
    }

    /// Runs, and returns the summary.
    #[track_caller]
    fn sync(&self) -> String {
        self.sandbox.etld(&["run"]).expect_code(0).stdout
    }

    /// Runs in vain, and checks that the target's own tables are as they were.
    #[track_caller]
    fn fails_with(&self, cause: &str) {
        let rows = || {
            let tables = self.sandbox.database.tables().into_iter().filter(|table| !table.starts_with("_etld"));
            tables.map(|table| self.sandbox.query(&format!("SELECT * FROM {table}"))).collect::<Vec<_>>()
        };
        let before = rows();
        self.sandbox.etld(&["run"]).expect_code(1).expect_stdout(cause);
        assert_eq!(rows(), before);
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        sorted(self.sandbox.query(sql))
    }

    #[track_caller]
    fn assert_equal(&self, tables: &[&str]) {
        for select in tables.iter().map(|table| format!("SELECT * FROM {table}")) {
            assert_eq!(self.rows(&select), sorted(self.source.query(&select)), "{select}");
        }
    }

    fn key_of(&self, table: &str) -> Vec<String> {
        self.sandbox.query(&match self.sandbox.database.url().starts_with("sqlite") {
            true => format!("SELECT name FROM pragma_table_info('{table}') WHERE pk ORDER BY pk"),
            false => format!(
                "SELECT column_name FROM information_schema.key_column_usage WHERE table_name = '{table}' ORDER BY ordinal_position"
            ),
        })
    }
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

from_each_source! {
    fn whatever_differs_is_put_right_and_counted_and_nothing_else_is_written(engine, backend) {
        let shop = Mirrored::new(engine, backend, SHOP, "");
        assert_contains(&shop.sync(), "mirror  10 rows (3 tables; 10 new)");
        shop.assert_equal(&["orders", "order_lines", "visits"]);
        assert_eq!([shop.key_of("orders"), shop.key_of("order_lines"), shop.key_of("visits")].map(|key| key.join(",")), ["id", "code,place", ""]);
        assert_contains(&shop.sync(), "(3 tables; no change)");

        shop.source.query(
            "UPDATE orders SET total = 1.25 WHERE id = 3; INSERT INTO orders VALUES (0, 'late', 2.75); DELETE FROM orders WHERE id = 1;
            DELETE FROM visits; INSERT INTO visits VALUES ('cart', 2), ('home', 1), ('home', 1)",
        );
        shop.sandbox.query("UPDATE order_lines SET note = NULL WHERE place = 2; INSERT INTO order_lines VALUES ('z', 9, 'stray')");
        let place = format!("SELECT {} FROM visits WHERE page = 'cart'", if backend == Backend::Postgres { "xmin" } else { "rowid" });
        let untouched = shop.rows(&place);
        let summary = shop.sync();
        for line in ["orders: 1 new, 1 changed, 1 deleted", "order_lines: 1 changed, 1 deleted", "visits: 1 deleted"] {
            assert_contains(&summary, line);
        }
        shop.assert_equal(&["orders", "order_lines", "visits"]);
        assert_eq!(shop.rows(&place), untouched);
    }

    fn a_deleted_row_is_kept_whole_and_history_has_it_again_when_it_comes_back(engine, backend) {
        let shop = Mirrored::new(engine, backend, SHOP, "deletes = 'keep'\nhistory = ['orders']\ninto = 'raw_{{ table }}'");
        let day = |day: u32, sql: &str| {
            shop.source.query(sql);
            shop.sandbox.set_clock(&format!("2030-01-0{day}T12:00:00Z"));
            shop.sync()
        };
        let date = |column: &str| format!("substr(CAST({column} AS TEXT), 10, 1)");
        let kept = format!("SELECT id, item, {} FROM raw_orders", date("_deleted_at"));
        day(1, "SELECT 1");
        day(2, "DELETE FROM orders WHERE id = 1; UPDATE orders SET item = 'twine' WHERE id = 2");
        assert_contains(&day(3, "SELECT 1"), "no change");
        assert_eq!(shop.rows(&kept), ["1|anvil|2", "2|twine|NULL", "3|glue|NULL"]);

        // A change by hand is put right, and is no version.
        shop.sandbox.query("UPDATE raw_orders SET item = 'oops' WHERE id = 3");
        assert_contains(&day(4, "INSERT INTO orders VALUES (1, 'anvil', 9.25)"), "raw_orders: 1 new, 1 changed");
        assert_eq!(shop.rows(&kept), ["1|anvil|NULL", "2|twine|NULL", "3|glue|NULL"]);
        assert_eq!(
            shop.rows(&format!("SELECT id, item, {}, {} FROM raw_orders_history", date("_valid_from"), date("_valid_to"))),
            ["1|anvil|1|2", "1|anvil|4|NULL", "2|rope|1|2", "2|twine|2|NULL", "3|glue|1|NULL"]
        );
    }

    fn tables_and_exclude_choose_and_a_pattern_that_matches_nothing_is_an_error(engine, backend) {
        let shop = Mirrored::new(engine, backend, &format!("{SHOP}; CREATE VIEW order_ids AS SELECT id FROM orders"), "tables = ['ordrs']");
        shop.fails_with("`ordrs` in `tables` matches nothing in the source; did you mean `orders`?");
        shop.set("exclude = ['orders.totl']");
        shop.fails_with("did you mean `orders.total`?");
        shop.set("exclude = ['orders.id']");
        shop.fails_with("in the primary key");
        shop.set("into = 'everything'");
        shop.fails_with("would both go into everything");

        shop.set("tables = ['Order*']\nexclude = ['*_lines', 'orders.total', 'visits.page']");
        assert_contains(&shop.sync(), "(1 table; 3 new)");
        assert_eq!(shop.rows("SELECT * FROM orders"), ["1|anvil", "2|rope", "3|glue"]);
        shop.set("tables = ['order_ids']");
        assert_contains(&shop.sync(), "orders is no longer synced");
        shop.assert_equal(&["order_ids"]);
        assert_lacks(&shop.sync(), "no longer");
    }
}

on_both_databases! {
    fn tables_too_large_for_memory_are_compared_in_any_order(backend) {
        let fill = |order: &str, changed: &str| format!(
            "DELETE FROM keyed; DELETE FROM loose;
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 40000)
            INSERT INTO keyed SELECT 'k' || (n * 7919 % 40009), printf('%0400d', n + ({changed})) FROM numbers ORDER BY n {order};
            INSERT INTO loose SELECT substr(filler, 1, 399) FROM keyed ORDER BY rowid"
        );
        let tables = format!("CREATE TABLE keyed (code TEXT PRIMARY KEY, filler TEXT); CREATE TABLE loose (filler TEXT); {}", fill("", "0"));
        let large = Mirrored::new(Engine::Sqlite, backend, &tables, "");
        large.sync();
        large.source.query(&fill("DESC", "(n % 1000 = 0) * 50000"));
        let summary = large.sync();
        assert_contains(&summary, "keyed: 40 changed");
        assert_contains(&summary, "loose: 40 new, 40 deleted");
        large.assert_equal(&["keyed", "loose"]);
    }

    fn the_command_and_the_template_sync_and_a_step_goes_on_from_the_command(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        let synced: serde_json::Value =
            shop.sandbox.etld(&["sync", &shop.source.url(), "--tables", "orders,vis*", "--set", "exclude=orders.total,visits.page", "--json"]).expect_code(0).json();
        assert_eq!((&synced["new"], &synced["tables"][1]["name"]), (&7.into(), &"visits".into()));
        shop.sandbox.etld(&["tables"]).expect_stdout("etld sync");

        shop.sandbox.etld(&["init", "fresh", "--template", "sync"]).expect_code(0);
        shop.sandbox.write_config(&shop.sandbox.read("fresh/etld.toml").replace("SOURCE_URL", "SHOP_URL"));
        assert_contains(&shop.sync(), "orders: added 1 column: total");
        assert_eq!(shop.rows("SELECT page, seconds FROM visits"), ["cart|2", "home|1", "home|1", "home|1"]);
        shop.assert_equal(&["orders", "order_lines"]);
    }
}
