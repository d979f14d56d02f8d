//! Load state in which release 0.1.0 had lost rows. The upgrade loads those, and nothing twice.
//!
//! Each test writes that release's rows by hand, in the form that the saved installation shows.

use serde_json::json;

use crate::load::{inbox, load_step, rows, runs_clean};
use crate::load_sources::api;
use crate::support::config::daily;
use crate::support::{Backend, Sandbox};

/// What release 0.1.0 stored for an upsert by `id` with no other setting.
const UPSERT_BY_ID: &str = "dbb0681d2e88e767";

fn create_old_state(sandbox: &Sandbox) {
    sandbox.query(
        "CREATE TABLE _etld_files (target TEXT NOT NULL, serial BIGINT NOT NULL, path TEXT NOT NULL, digest TEXT NOT NULL,
             stamp TEXT NOT NULL, recipe TEXT NOT NULL, bytes BIGINT NOT NULL, records BIGINT NOT NULL, PRIMARY KEY (target, serial));
         CREATE TABLE _etld_cursors (target TEXT NOT NULL, step TEXT NOT NULL, item TEXT NOT NULL, field TEXT NOT NULL,
             value TEXT NOT NULL, at_value TEXT NOT NULL, PRIMARY KEY (target, step, item));
         CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT)",
    );
}

fn was_upserted(sandbox: &Sandbox, serial: u32, name: &str) {
    let (path, digest) = (sandbox.path(name), blake3::hash(sandbox.read(name).as_bytes()));
    sandbox.query(&format!(
        "INSERT INTO _etld_files VALUES ('t', {serial}, '{}', '{digest} ', '', '{UPSERT_BY_ID}', 0, 1)",
        path.display()
    ));
}

on_both_databases! {
    fn a_cursor_that_pipelines_shared_starts_over_and_one_that_was_not_goes_on(backend) {
        for names in [&["eu", "us"][..], &["eu"]] {
            let server = api(|request| {
                let since: u64 = request.param("since").unwrap().parse().unwrap();
                let id = if request.path == "/eu" { 7 } else { 50 };
                json!(Vec::from_iter((id > since).then(|| json!({"id": id, "n": 1}))))
            });
            let step = load_step("orders", &(server.url() + "/{{ pipeline }}?since={{ cursor }}"), "key = 'id'\ncursor = { column = 'id', start = 0 }");
            let sandbox = Sandbox::on(backend, &names.iter().map(|name| daily(&step).replace("daily", name)).collect::<String>());
            create_old_state(&sandbox);
            sandbox.query("INSERT INTO t VALUES (50, 1); INSERT INTO _etld_cursors VALUES ('t', 'orders', '', 'id', '50', '{}')");
            sandbox.etld(&["run", "eu"]).expect_code(0);
            assert_eq!(server.requests()[0].param("since"), Some(if names.len() > 1 { "0" } else { "50" }));
            assert_eq!(rows(&sandbox).len(), names.len());
        }
    }

    fn a_file_that_was_skipped_as_a_copy_loads_in_its_place_among_the_others(backend) {
        for (levels, loaded) in [([5, 0, 5], [1, 2]), ([5, 5, 0], [1, 3])] {
            let sandbox = inbox(backend, "key = 'id'");
            create_old_state(&sandbox);
            for (day, level) in (1..).zip(levels) {
                sandbox.write(format!("inbox/{day}.csv"), format!("id,n\n1,{level}\n"));
            }
            loaded.into_iter().for_each(|day| was_upserted(&sandbox, day, &format!("inbox/{day}.csv")));
            sandbox.query("INSERT INTO t VALUES (1, 0)");
            runs_clean(&sandbox);
            assert_eq!(rows(&sandbox), [format!("1|{}", levels[2])]);
            assert_eq!(sandbox.run().status, "no_data");
        }
    }
}

#[test]
fn the_second_part_of_an_input_is_loaded_at_last() {
    let steps = ["a", "b"].map(|part| load_step(part, "in.json", &format!("key = 'id'\nrecords = '{part}'")));
    let sandbox = Sandbox::on(Backend::Sqlite, &daily(&steps.concat()));
    sandbox.write("in.json", r#"{"a": [{"id": 1, "n": 1}], "b": [{"id": 2, "n": 2}]}"#);
    create_old_state(&sandbox);
    was_upserted(&sandbox, 1, "in.json");
    sandbox.query("INSERT INTO t VALUES (1, 1)");
    runs_clean(&sandbox);
    assert_eq!(rows(&sandbox), ["1|1", "2|2"]);
}

#[test]
fn a_cursor_that_had_gone_into_the_future_starts_over() {
    let server = api(|_| json!([{"id": 1, "at": "2026-01-01"}]));
    let keys = "key = 'id'\ncursor = { column = 'at', start = '2020-01-01' }";
    let sandbox = Sandbox::new(&daily(&load_step("load", &(server.url() + "/?since={{ cursor }}"), keys)));
    create_old_state(&sandbox);
    sandbox.query(
        "INSERT INTO t VALUES (9, 9); INSERT INTO _etld_cursors VALUES ('t', 'load', '', 'at', '2099-01-01', '{}')",
    );
    runs_clean(&sandbox);
    assert_eq!(server.requests()[0].param("since"), Some("2020-01-01"));
}
