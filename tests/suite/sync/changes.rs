//! The source's tables and columns come, go and change type. No data is destroyed for that, and views survive.

use super::{Mirrored, SHOP};
use crate::support::source::Engine;
use crate::support::{Backend, assert_contains, assert_lacks};

/// Makes `orders` again, which is the one way to retype that all engines share.
fn remake_orders(columns: &str, values: &str) -> String {
    format!(
        "CREATE TABLE remade ({columns}); INSERT INTO remade SELECT {values} FROM orders; DROP TABLE orders;
        ALTER TABLE remade RENAME TO orders"
    )
}

from_each_source! {
    fn what_is_new_arrives_and_what_is_dropped_stays_and_is_told(engine, backend) {
        let shop = Mirrored::new(engine, backend, SHOP, "");
        shop.sync();
        shop.sandbox.query("CREATE VIEW items AS SELECT id, item FROM orders; ALTER TABLE orders ADD COLUMN mine TEXT; UPDATE orders SET mine = 'm'");
        shop.source.query(
            "ALTER TABLE orders DROP COLUMN item; ALTER TABLE orders ADD COLUMN rush INT; UPDATE orders SET rush = 1 WHERE id = 2;
            INSERT INTO orders (id) VALUES (4); DROP TABLE order_lines; CREATE TABLE tags (name VARCHAR(9) PRIMARY KEY);
            ALTER TABLE visits ADD COLUMN robot INT DEFAULT 0",
        );
        let summary = shop.sync();
        for line in ["⚠️ orders.item is gone from the source", "⚠️ order_lines is gone from the source", "orders: added 1 column: rush", "tags: new table, 0 rows", "visits: 4 changed"] {
            assert_contains(&summary, line);
        }
        assert_eq!(shop.rows("SELECT id, item, mine, rush FROM orders"), ["1|anvil|m|NULL", "2|rope|m|1", "3|glue|m|NULL", "4|NULL|NULL|NULL"]);
        assert_eq!(shop.rows("SELECT (SELECT count(*) FROM items), count(*) FROM order_lines"), ["4|3"]);
        shop.assert_equal(&["visits", "tags"]);

        let summary = shop.sync();
        assert_lacks(&summary, "⚠️");
        assert_contains(&summary, "orders.item is gone from the source");
        shop.sandbox.query("DROP VIEW items; ALTER TABLE orders DROP COLUMN item; DROP TABLE order_lines");
        assert_lacks(&shop.sync(), "gone");
    }

    fn a_retyped_column_keeps_its_old_values_unless_it_only_widened(engine, backend) {
        let shop = Mirrored::new(engine, backend, SHOP, "history = ['orders']");
        shop.sandbox.set_clock("2030-01-01T12:00:00Z");
        shop.sync();
        shop.sandbox.query("CREATE VIEW totals AS SELECT id, item, total FROM orders; CREATE INDEX by_total ON orders (total)");
        shop.source.query(&remake_orders("id BIGINT PRIMARY KEY, item TEXT, total INT", "id, item, id * 100"));
        let summary = shop.sync();
        assert_contains(&summary, "orders.item changed from");
        assert_contains(&summary, "its old values are kept in total_until_20300101");
        assert_lacks(&summary, "item_until");
        assert_eq!(shop.rows("SELECT * FROM totals"), ["1|anvil|100", "2|rope|200", "3|glue|300"]);
        assert_eq!(shop.rows("SELECT total_until_20300101 FROM orders"), ["10.75", "9.25", "NULL"]);
        assert_eq!(shop.rows("SELECT total_until_20300101 FROM orders_history WHERE _valid_to IS NOT NULL"), ["10.75", "9.25", "NULL"]);
        shop.sandbox.query("DROP INDEX by_total");
        assert_contains(&shop.sync(), "no change");
    }

    fn a_key_may_change_its_type_or_its_columns(engine, backend) {
        let shop = Mirrored::new(engine, backend, SHOP, "deletes = 'keep'");
        shop.sync();
        shop.source.query(&remake_orders("id VARCHAR(9) PRIMARY KEY, item VARCHAR(20), total DECIMAL(10,2)", "id, item, total"));
        assert_contains(&shop.sync(), "no change");
        assert_eq!(shop.key_of("orders"), ["id"]);

        shop.source.query(&remake_orders("id VARCHAR(9), item VARCHAR(20), total DECIMAL(10,2), shop INT, PRIMARY KEY (shop, id)", "id, item, total, 7"));
        assert_contains(&shop.sync(), "orders: 3 changed");
        assert_eq!(shop.key_of("orders"), ["shop", "id"]);
        assert_eq!(shop.rows("SELECT shop, id, _deleted_at FROM orders"), ["7|1|NULL", "7|2|NULL", "7|3|NULL"]);
    }
}

on_both_databases! {
    fn a_column_of_the_users_is_set_aside_when_the_source_gets_one_of_its_name(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        shop.sandbox.set_clock("2030-01-01T12:00:00Z");
        shop.sync();
        shop.sandbox.query("ALTER TABLE orders ADD COLUMN rush TEXT; UPDATE orders SET rush = 'mine'");
        shop.source.query("ALTER TABLE orders ADD COLUMN rush INT DEFAULT 5");
        assert_contains(&shop.sync(), "kept in rush_until_20300101");
        assert_eq!(shop.rows("SELECT DISTINCT rush, rush_until_20300101 FROM orders"), ["5|mine"]);
    }

    fn a_column_that_is_excluded_later_is_said_to_hold_its_values_still(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        shop.sync();
        shop.set("exclude = 'orders.item'");
        assert_contains(&shop.sync(), "⚠️ orders.item is excluded, but still holds its earlier values");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_view_that_cannot_take_the_new_type_fails_the_run_and_is_named() {
    let shop = Mirrored::new(Engine::Postgres, Backend::Postgres, SHOP, "");
    shop.sync();
    shop.sandbox.query("CREATE VIEW revenue AS SELECT sum(total) FROM orders");
    shop.source.query("ALTER TABLE orders ALTER total TYPE text");
    shop.fails_with("the view revenue does not work with the new type");
}

on_both_databases! {
    fn a_dropped_column_whose_name_comes_back_keeps_its_values(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        shop.sandbox.set_clock("2030-01-01T12:00:00Z");
        for change in ["", "ALTER TABLE orders DROP COLUMN item", "ALTER TABLE orders ADD COLUMN item VARCHAR(20)"] {
            shop.source.query(change);
            shop.sync();
        }
        assert_eq!(shop.rows("SELECT item, item_until_20300101 FROM orders"), ["NULL|anvil", "NULL|glue", "NULL|rope"]);
    }

    fn a_kept_row_that_does_not_fit_a_new_key_stays_as_it_is(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, "CREATE TABLE c (id INTEGER PRIMARY KEY, n TEXT); INSERT INTO c VALUES (1, 'ann'), (9, 'gone')", "deletes = 'keep'");
        for change in ["", "DELETE FROM c WHERE id = 9", "ALTER TABLE c RENAME id TO cid"] {
            shop.source.query(change);
            shop.sync();
        }
        shop.source.query("INSERT INTO c VALUES (2, 'new')");
        assert_contains(&shop.sync(), "c has no primary key, as the deleted rows that it keeps do not fit");
        assert_eq!(shop.rows("SELECT id, cid, n FROM c"), ["1|1|ann", "9|NULL|gone", "NULL|2|new"]);
        shop.sandbox.query("DELETE FROM c WHERE _deleted_at IS NOT NULL");
        assert_contains(&shop.sync(), "c: the primary key is now cid");
    }

    fn rows_may_swap_the_values_of_a_unique_index_but_not_share_one(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        shop.sync();
        shop.sandbox.query("CREATE UNIQUE INDEX one_item ON orders (item)");
        shop.source.query("UPDATE orders SET item = CASE id WHEN 1 THEN 'rope' ELSE 'anvil' END WHERE id < 3");
        shop.sync();
        shop.assert_equal(&["orders"]);
        shop.source.query("UPDATE orders SET item = 'same'");
        shop.fails_with("drop that unique index");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn foreign_keys_between_mirrors_hold_through_inserts_merges_and_a_wider_key() {
    let tables =
        "CREATE TABLE people (id int PRIMARY KEY, boss int); CREATE TABLE bills (id int PRIMARY KEY, person int);
        INSERT INTO people VALUES (1, NULL), (2, 1); INSERT INTO bills VALUES (1, 1), (2, 2)";
    let shop = Mirrored::new(Engine::Postgres, Backend::Postgres, tables, "");
    shop.sync();
    shop.sandbox.query(
        "ALTER TABLE people ADD FOREIGN KEY (boss) REFERENCES people;
        ALTER TABLE bills ADD FOREIGN KEY (person) REFERENCES people ON DELETE CASCADE, ADD mine text; UPDATE bills SET mine = 'm'",
    );
    shop.source.query(
        "INSERT INTO people VALUES (3, NULL); UPDATE people SET boss = 3 WHERE id = 1; UPDATE bills SET person = 3 WHERE id = 2;
        DELETE FROM people WHERE id = 2; ALTER TABLE people ALTER id TYPE bigint",
    );
    assert_contains(&shop.sync(), "bills: 1 changed");
    assert_eq!(shop.rows("SELECT * FROM bills"), ["1|1|m", "2|3|m"]);
    shop.assert_equal(&["people"]);

    shop.source.query("DELETE FROM people WHERE id = 1");
    shop.fails_with("foreign key changes the rows");
}
