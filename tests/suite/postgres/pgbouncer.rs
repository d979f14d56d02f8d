//! A stock PgBouncer works in session mode. In its other modes it is refused, and its clients notice nothing.

use std::sync::atomic::{AtomicBool, Ordering};

use super::servers::PgBouncer;
use super::{printed, project, psql};
use crate::support::config::{daily, sql, step};
use crate::support::database::Database;
use crate::support::{Sandbox, assert_contains, wait_until};

const SESSION_STATE: &str = "SELECT pg_backend_pid(), (SELECT count(*) FROM pg_prepared_statements), \
                             (SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings)";
const REFUSAL: &str = "a pool in transaction or statement mode";

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn in_session_mode_the_ledger_and_the_data_work() {
    let database = Database::fresh_postgres();
    let pool = PgBouncer::start(&database.url(), "");
    let load = step("load", "load", "from = 'orders.csv'\ninto = 'orders'\nkey = 'id'");
    let sandbox = Sandbox::new(&daily(&(load + &sql("double", "sql", "UPDATE orders SET amount = amount * 2"))))
        .with_env("ETLD_DATABASE_URL", &pool.url)
        .with_env("ETLD_LEDGER_URL", &pool.url);
    sandbox.write("orders.csv", "id,amount\n1,10\n2,20\n");
    assert_eq!([sandbox.run().status, sandbox.run().status], ["ok", "ok"]);
    assert_eq!(database.query("SELECT sum(amount) FROM orders"), ["120"]);
    assert_eq!(sandbox.history().len(), 2);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn no_mode_leaves_anything_for_the_next_client() {
    let database = Database::fresh_postgres();
    for (mode, code) in [("session", 0), ("transaction", 1), ("statement", 1)] {
        // With one server connection, the next client gets the very session that etld had.
        let pool = PgBouncer::start(&database.url(), &format!("pool_mode = {mode}\ndefault_pool_size = 1"));
        // As a client that sets no name of its own.
        let state = || psql(&format!("{}?application_name=", pool.url), &[], SESSION_STATE).unwrap();
        let before = state();
        let sandbox = project("sqlite:data.db", "DROP TABLE IF EXISTS absent").with_env("ETLD_LEDGER_URL", &pool.url);
        let output = sandbox.etld(&["history"]).expect_code(code);
        assert_eq!(printed(&output).contains(REFUSAL), code != 0, "{output:?}");
        assert_eq!(state(), before, "in {mode} mode");
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn transaction_mode_is_refused_when_two_servers_take_turns() {
    let database = Database::fresh_postgres();
    let settings = "pool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = 2";
    let pool = PgBouncer::start(&database.url(), settings);
    let server = || psql(&pool.url, &[], "SELECT pg_backend_pid(), pg_sleep(0.05)").unwrap();
    // Only clients that overlap make the pool open its second server.
    wait_until("two servers to be open", || {
        std::thread::scope(|scope| {
            let other = scope.spawn(server);
            server() != other.join().unwrap()
        })
    });
    let output = project(&pool.url, "CREATE TABLE made ()").etld(&["run"]);
    assert_contains(&printed(&output), REFUSAL);
    assert_eq!(database.tables(), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn transaction_mode_is_refused_by_name_also_in_a_busy_pool() {
    let database = Database::fresh_postgres();
    for settings in ["", "server_round_robin = 1"] {
        let pool = PgBouncer::start(&database.url(), &format!("pool_mode = transaction\n{settings}"));
        let sandbox = project(&pool.url, "CREATE TABLE made ()");
        let is_done = AtomicBool::new(false);
        let outputs = std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !is_done.load(Ordering::SeqCst) {
                        psql(&pool.url, &[], "SELECT pg_sleep(0.05)").unwrap();
                    }
                });
            }
            let outputs = ["run", "doctor"].map(|command| sandbox.etld(&[command]));
            is_done.store(true, Ordering::SeqCst);
            outputs
        });
        for output in outputs {
            assert_contains(&printed(&output), REFUSAL);
            assert_contains(&printed(&output), "pool_mode = session");
        }
    }
    assert_eq!(database.tables(), [""; 0]);
}
