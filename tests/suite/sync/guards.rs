//! What a sync refuses to do, and what a kill or a busy source leaves.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Mirrored, SHOP};
use crate::support::source::{Engine, Source};
use crate::support::{Backend, assert_contains, wait_until};

fn numbers(count: u32) -> String {
    let rows: Vec<String> = (1..=count).map(|number| format!("({number})")).collect();
    format!("CREATE TABLE numbers (n INT PRIMARY KEY); INSERT INTO numbers VALUES {}", rows.join(","))
}

on_both_databases! {
    fn emptying_a_table_or_deleting_over_half_of_a_large_one_needs_max_deletes(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, &format!("{SHOP}; {}", numbers(202)), "");
        shop.sync();
        shop.source.query("DELETE FROM numbers WHERE n > 101; DELETE FROM orders WHERE id > 1");
        assert_contains(&shop.sync(), "103 deleted");
        shop.source.query("DELETE FROM numbers WHERE n > 50; UPDATE order_lines SET note = 'new'");
        shop.fails_with("this would delete 51 of the 101 rows of numbers, more than max_deletes");
        shop.set("max_deletes = '60%'");
        shop.sync();
        shop.source.query("DELETE FROM visits");
        shop.fails_with("this would empty visits");
        shop.set("max_deletes = '100%'");
        shop.sync();
        shop.assert_equal(&["numbers", "orders", "order_lines", "visits"]);
    }

    fn it_never_takes_over_a_table_that_it_did_not_make(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        let own_table = "CREATE TABLE visits (page TEXT, seconds INT); INSERT INTO visits VALUES ('mine', 1)";
        shop.sandbox.query(own_table);
        shop.fails_with("visits is already in the target, and this sync did not make it");
        shop.sandbox.query("DROP TABLE visits");
        shop.sync();

        let other = Source::new(Engine::Sqlite, SHOP);
        shop.sandbox.etld(&["sync", &other.url()]).expect_code(1).expect_stderr("where daily/mirror keeps it");
        shop.sandbox.etld(&["sync", &other.url(), "--set", "into=raw_{{ table }}"]).expect_code(0);

        // The step keeps its tables when its source moves, but not one that was made anew under an old name.
        let moved = Mirrored { sandbox: shop.sandbox.with_env("SHOP_URL", other.url()), source: other };
        assert_contains(&moved.sync(), "no change");
        moved.sandbox.query(&format!("DROP TABLE visits; {own_table}"));
        moved.fails_with("this sync did not make it");
    }

    fn a_trigger_that_changes_what_is_written_fails_the_run_and_a_harmless_one_does_not(backend) {
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "");
        shop.sync();
        let trigger = |name: &str, work: &str| match backend {
            Backend::Sqlite => format!("CREATE TRIGGER {name} AFTER INSERT ON orders BEGIN {work}; END"),
            Backend::Postgres => format!(
                "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {work}; RETURN NULL; END $$;
                CREATE TRIGGER {name} AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION {name}()"
            ),
        };
        shop.sandbox.query(&format!("CREATE TABLE audit (id INT); {}", trigger("note", "INSERT INTO audit VALUES (new.id)")));
        shop.source.query("INSERT INTO orders VALUES (4, 'tape', 1.25)");
        shop.sync();
        assert_eq!(shop.rows("SELECT * FROM audit"), ["4"]);

        shop.sandbox.query(&trigger("shout", "UPDATE orders SET item = upper(item) WHERE id = new.id"));
        shop.source.query("INSERT INTO orders VALUES (5, 'nails', 1.25)");
        shop.fails_with("a trigger, rule or foreign key changes the rows");
    }

    fn a_kill_at_any_commit_leaves_the_old_state_or_the_new(backend) {
        let state = "SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM visits), count(*) FROM orders_history";
        let shop = Mirrored::new(Engine::Sqlite, backend, SHOP, "history = 'orders'");
        shop.sync();
        let mut killed = Vec::new();
        for point in 1.. {
            let before = shop.rows(state);
            shop.source.query(&format!("INSERT INTO orders (id) VALUES ({point} + 10); INSERT INTO visits VALUES ('p', {point})"));
            let after = [format!("{0}|{1}|{0}", 3 + point, 4 + point)];
            // The command has only its own commit, before and after which it can die.
            let points = shop.sandbox.path(format!("points-{point}"));
            let arguments = ["sync", &shop.source.url(), "--set", "history=orders"];
            let mut command = shop.sandbox.command(&[], &arguments);
            let output = shop.sandbox.spawn(command.env("ETLD_TEST_CRASH", format!("{point}:{}", points.display()))).wait();
            if output.code == 0 {
                break;
            }
            let found = shop.rows(state);
            assert!(found == before || found == after, "{found:?}");
            killed.push(found == after);
            shop.sync();
            assert_eq!(shop.rows(state), after);
        }
        assert_eq!(killed, [false, true]);
    }
}

from_each_source! {
    fn all_tables_are_from_one_moment_while_the_source_is_being_written(engine, backend) {
        let wal = if engine == Engine::Sqlite { "PRAGMA journal_mode = WAL;" } else { "" };
        let tables = format!("{wal} CREATE TABLE a_debits (n INT); CREATE TABLE z_credits (n INT); {}", numbers(3000));
        let bank = Mirrored::new(engine, backend, &tables, "");
        let is_done = AtomicBool::new(false);
        let mut counts = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let transfer = "BEGIN; INSERT INTO a_debits VALUES (1); INSERT INTO z_credits VALUES (1); COMMIT;".repeat(20);
                // The bound ends the test if the other thread fails.
                (0..2000).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(|_| drop(bank.source.query(&transfer)));
            });
            wait_until("a transfer", || bank.source.query("SELECT count(*) FROM a_debits") != ["0"]);
            for _ in 0..3 {
                bank.sync();
                counts.extend(bank.rows("SELECT (SELECT count(*) FROM a_debits) - count(*) FROM z_credits"));
            }
            is_done.store(true, Ordering::Relaxed);
        });
        assert_eq!(counts, ["0"; 3]);
    }
}
