//! Whoever ran release 0.1.0 can replace its binary with this one, and loses nothing.
//!
//! Each test starts from what that release left on disk; `tests/fixtures/format-1/README.md` tells its story.
//! They look only at what a user sees, so etld's own tables may change as long as they are migrated.
//! When one fails, mend the code or add a migration: the fixtures never change.

mod configs;
mod installation;
mod load_state;
mod migration;

use std::fs;
use std::path::Path;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::support::daemon::{start_at, travel};
use crate::support::history::Run;
use crate::support::telegram::CHAT_ID;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks, wait_until};
use installation::{Installation, UPGRADED_AT, copy_folder, fixture};

const ALARM: &str = "lost data";

/// The ids of three runs in the saved history.
const RUN_WITH_ALARM: &str = "3";
const FAILED_BILLING: &str = "10";
const STOPPED_ARCHIVE: i64 = 24;

const LOADED_TABLES: [&str; 9] =
    ["payments", "visits", "stock", "orders", "clicks", "branches", "refunds", "bars", "bars_symbols"];
const OTHER_TABLES: [&str; 4] = ["invoices", "blood_pressure", "meals", "notes"];

/// Each table's name and rows.
fn contents(sandbox: &Sandbox, tables: &[&'static str]) -> Vec<(&'static str, Vec<String>)> {
    let read = |&table| {
        // These two gain columns, so all those that the release gave them are named.
        let columns = match table {
            "bars" => "symbol, date, open, high, low, close, adj_close, volume",
            "bars_symbols" => "symbol, currency, history_from, step",
            _ => "*",
        };
        let mut rows = sandbox.query(&format!("SELECT {columns} FROM {table}"));
        assert!(!rows.is_empty(), "{table} is empty");
        rows.sort();
        (table, rows)
    };
    tables.iter().map(read).collect()
}

/// Fails unless `now` says all that `before` said. An object may have gained keys.
#[track_caller]
fn assert_still_says(now: &Value, before: &Value, place: &str) {
    match (now, before) {
        (Value::Object(now), Value::Object(before)) => {
            for (key, before) in before {
                let now = now.get(key).unwrap_or_else(|| panic!("{place} has lost its key {key}"));
                assert_still_says(now, before, &format!("{place}.{key}"));
            }
        }
        (Value::Array(now), Value::Array(before)) => {
            assert_eq!(now.len(), before.len(), "the length of {place}");
            for (index, (now, before)) in now.iter().zip(before).enumerate() {
                assert_still_says(now, before, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, before, "{place}"),
    }
}

/// The steps that ended as `ok`, as opposed to finding nothing new.
fn steps_that_worked(run: &Run) -> Vec<&str> {
    run.steps.iter().filter(|step| step.status == "ok").map(|step| step.name.as_str()).collect()
}

/// A message that the user sent to the journal before the upgrade.
fn old_message(id: i64, sent_at: &str) -> Value {
    json!({
        "message_id": id,
        "date": timestamp(sent_at),
        "from": {"id": CHAT_ID, "is_bot": false, "first_name": "Ana"},
        "chat": {"id": CHAT_ID, "type": "private"},
    })
}

fn timestamp(instant: &str) -> i64 {
    DateTime::parse_from_rfc3339(instant).unwrap().timestamp()
}

on_both_databases! {
    fn history_status_and_logs_say_what_they_said_and_every_table_keeps_its_rows(backend) {
        let old = Installation::restore(backend);
        let tables = [&LOADED_TABLES[..], &OTHER_TABLES].concat();
        let rows_before = contents(&old.sandbox, &tables);
        let saved = |name| serde_json::from_str::<Value>(&old.saved_output(name)).unwrap();

        assert_still_says(&old.json(&["history", "--limit", "1000"]), &saved("history.json"), "history");
        assert_still_says(&old.json(&["status"]), &saved("status.json"), "status");
        for (run, logs) in saved("logs.json").as_object().unwrap() {
            assert_still_says(&old.json(&["logs", run]), logs, &format!("logs {run}"));
        }
        let summary = old.sandbox.etld(&["logs", RUN_WITH_ALARM]).expect_code(0).stdout;
        assert!(summary.starts_with("🚨 daily ok, and the database lost data"), "{summary}");
        assert_contains(&summary, "no longer holds what run 2 committed");
        assert_contains(&summary, "2 rows (1 new, 1 rejected)");
        assert_eq!(contents(&old.sandbox, &tables), rows_before);
    }

    fn the_messages_and_the_file_that_were_waiting_arrive_once(backend) {
        let old = Installation::restore(backend);
        let chat = &old.sandbox.telegram;
        old.start_daemon().stop().expect_code(0);
        let _restarted = start_at(&old.sandbox, "2030-01-07T08:50:00Z");
        old.wait_for_empty_outbox();

        // The backlog is a digest. A summary with a report goes whole, and so does the one behind it.
        assert_contains(&chat.wait_for_message("could not be sent on time").text, "6 × ✅ tick ok");
        for part in ["6 × ✅ tick ok", "archive was interrupted"] {
            assert_eq!(old.times_told(part), 1, "{part}");
        }
        assert_contains(&chat.wait_for_message("inventory ok").text, "rope");
        assert_eq!((old.times_told("inventory ok"), old.times_told("Saved 118/76")), (1, 1));
        let files = chat.files();
        assert_eq!(files.len(), 1);
        assert_eq!(files[0].name, "shelves-2030-01-07.csv");
        assert_contains(&String::from_utf8_lossy(&files[0].bytes), "\"rope\",12");
        for false_alarm in [ALARM, "new ledger", "unclean stop", "missed", "heard nothing"] {
            assert_lacks(&chat.transcript(), false_alarm);
        }
    }

    fn the_run_that_was_stopped_for_the_upgrade_goes_on_from_its_unfinished_step(backend) {
        let old = Installation::restore(backend);
        let _daemon = old.start_daemon();
        let runs = old.runs_of("archive");
        assert_eq!(runs.iter().map(|run| run.id).collect::<Vec<_>>(), [STOPPED_ARCHIVE]);
        assert_eq!((runs[0].step("pack").attempts, runs[0].step("write").attempts), (1, 2));
        assert_eq!(old.sandbox.read("packed.txt"), "packed 2030-01-07\n");
    }

    fn a_failed_run_resumes_without_repeating_its_finished_steps(backend) {
        let old = Installation::restore(backend);
        old.sandbox.write("printer-ready", "");
        old.sandbox.set_clock("2030-01-08T09:00:00Z");
        let run = old.sandbox.etld(&["resume", FAILED_BILLING, "--json"]).expect_code(0).run();

        assert_eq!(run.statuses(), ["ok"; 4]);
        assert_eq!(run.steps.iter().map(|step| step.attempts).collect::<Vec<_>>(), [1, 1, 2, 1]);
        assert_eq!(old.sandbox.read("mailed.txt"), "mailed 2030-01-07\n");
        let invoices = old.sandbox.query("SELECT day, event FROM invoices ORDER BY event");
        assert_eq!(invoices, ["2030-01-07|charged", "2030-01-07|closed"]);
    }

    fn the_resume_button_under_an_old_summary_still_works(backend) {
        let old = Installation::restore(backend);
        old.sandbox.write("printer-ready", "");
        let _daemon = old.start_daemon();
        old.sandbox.telegram.user_presses(old.saved_output("resume-button.txt").trim());
        assert_contains(&old.sandbox.telegram.wait_for_message("billing ok").text, "Recovered after 1 failed run");
    }

    fn a_paused_pipeline_stays_paused_until_it_is_unpaused(backend) {
        let old = Installation::restore(backend);
        let daemon = old.start_daemon();
        travel(&old.sandbox, &daemon, "2030-01-08T08:05:00Z");
        let reminder = old.sandbox.telegram.wait_for_message("export is still paused");
        assert_contains(&reminder.text, "Since 2030-01-04");

        old.sandbox.etld(&["unpause", "export"]).expect_code(0);
        old.run_slot(&daemon, "export", "2030-01-09T00:05:00Z");
        let runs = old.runs_of("export").into_iter().filter(Run::has_ended);
        assert_eq!(runs.map(|run| run.run_date).collect::<Vec<_>>(), ["2030-01-09", "2030-01-04", "2030-01-03"]);
    }

    fn repeats_stay_held_back_and_their_counts_span_the_upgrade(backend) {
        let old = Installation::restore(backend);
        let (daemon, chat) = (old.start_daemon(), &old.sandbox.telegram);
        // Each has run three times, and only the first, at 08:10, was sent.
        assert_eq!(old.run_slot(&daemon, "poll", "2030-01-07T08:55:00Z").status, "failed");
        assert_eq!(old.wait_for_run("watch", "2030-01-07T08:55:00Z").status, "ok");
        old.wait_for_empty_outbox();
        assert_eq!((old.times_told("poll failed"), old.times_told("watch ok")), (0, 0));

        travel(&old.sandbox, &daemon, "2030-01-07T09:11:00Z");
        assert_contains(&chat.wait_for_message("poll failed at ask · 3 more times").text, "the till does not answer");
        let warning = chat.wait_for_message("watch ok, with a warning · 3 more times");
        assert_contains(&warning.text, "the shelf is nearly empty");

        travel(&old.sandbox, &daemon, "2030-01-08T00:01:00Z");
        chat.wait_for_message("poll digest · 2030-01-07 · 4 failed");
        chat.wait_for_message("watch digest · 2030-01-07 · 4 ok");
    }

    fn the_next_day_loads_nothing_again_and_asks_each_api_from_its_cursor(backend) {
        let old = Installation::restore(backend);
        let rows_before = contents(&old.sandbox, &LOADED_TABLES);
        let daemon = old.start_daemon();
        let run = old.run_slot(&daemon, "daily", "2030-01-08T00:05:00Z");

        assert_eq!((run.status.as_str(), steps_that_worked(&run)), ("ok", vec!["visits_kept"]));
        assert_eq!(contents(&old.sandbox, &LOADED_TABLES), rows_before);
        assert_eq!(old.sandbox.query("SELECT count(provider_close), count(doubt) FROM bars"), ["0|0"]);
        let in_rotation = "SELECT symbol FROM bars_symbols WHERE next_read BETWEEN '2030-01-09' AND '2030-02-07'";
        assert_eq!(old.sandbox.query(in_rotation), ["ANVILS"]);
        let asked = |path: &str, parameter| {
            let requests = old.shop.requests().into_iter().filter(|request| request.path.ends_with(path));
            requests.map(|request| request.param(parameter).unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(asked("/orders", "since"), ["2030-01-03T11:30:00.5-03:00"]);
        assert_eq!(asked("/clicks", "since"), ["2030-01-06"]);
        // Only the recent bars, and not the whole history from January 2029.
        let first_days = asked("/ANVILS", "period1");
        assert_eq!(first_days.len(), 1);
        assert!(first_days[0].parse::<i64>().unwrap() > timestamp("2029-12-01T00:00:00Z"));

        // No earlier slot ran again, and none was added to the two that had been missed.
        let dates: Vec<_> = old.runs_of("daily").into_iter().map(|run| run.run_date).collect();
        assert_eq!(dates, [8, 7, 5, 4, 3, 2, 1].map(|day| format!("2030-01-0{day}")));
        old.sandbox.telegram.wait_for_message("✅ daily ok · 2030-01-08");
        assert_lacks(&old.sandbox.telegram.transcript(), ALARM);
    }

    fn new_input_is_loaded_once_beside_the_old(backend) {
        let old = Installation::restore(backend);
        let sandbox = &old.sandbox;
        copy_folder(sandbox, &fixture("new-inputs"), Path::new(""));
        old.add_refund(3, 4.75);
        let daemon = old.start_daemon();
        let run = old.run_slot(&daemon, "daily", "2030-01-09T00:05:00Z");
        assert_eq!(run.status, "ok", "{run:#?}");

        // Two of the new file's rows have old keys. They match only if dates, times and decimals are stored as before.
        let summary = sandbox.telegram.wait_for_message("✅ daily ok · 2030-01-09").text;
        assert_contains(&summary, "payments  3 rows (1 new, 1 changed, 1 unchanged)");
        assert_eq!(
            sandbox.query("SELECT payer, day, amount FROM payments WHERE settled ORDER BY paid_at"),
            [
                "Ada|2029-12-31|12345678901234567890.12",
                "Bo|2029-12-31|0.10",
                "Cy|2030-01-01|7",
                "Eve|2030-01-08|98765432109876543210.98",
            ]
        );
        // Eve is at the end of a file that grew, and Flo in a new one. Cy's file was saved again under another name.
        assert_eq!(sandbox.query("SELECT visitor FROM visits ORDER BY 1"), ["Ada", "Ada", "Bo", "Cy", "Eve", "Flo"]);
        assert_eq!(sandbox.query("SELECT item, units FROM stock"), ["anvil|2"]);
        assert_eq!(sandbox.query("SELECT id, state FROM orders ORDER BY id"), ["1|paid", "2|paid", "3|open"]);
        // Of the three clicks on the cursor's own day, two had been loaded.
        assert_eq!(
            sandbox.query("SELECT day, button FROM clicks ORDER BY 1, 2"),
            ["2029-12-31|buy", "2030-01-06|buy", "2030-01-06|buy", "2030-01-06|help", "2030-01-08|help"]
        );
        assert_eq!(sandbox.query("SELECT id, amount FROM refunds ORDER BY id"), ["1|9.5", "2|20.25", "3|4.75"]);
        assert_eq!(sandbox.query("SELECT count(*), max(date) FROM bars"), ["7|2030-01-07"]);

        let day_after = old.run_slot(&daemon, "daily", "2030-01-10T00:05:00Z");
        assert_eq!((day_after.status.as_str(), steps_that_worked(&day_after)), ("ok", vec!["visits_kept"]));
        old.wait_for_empty_outbox();
        assert_lacks(&sandbox.telegram.transcript(), ALARM);
    }

    fn a_table_that_has_shrunk_since_the_last_old_run_fails_its_check(backend) {
        let old = Installation::restore(backend);
        old.sandbox.query("DELETE FROM visits WHERE visitor = 'Bo'");
        let run = old.sandbox.etld(&["run", "daily", "--step", "visits_kept", "--json"]).expect_code(1).run();
        assert_eq!(run.step("visits_kept").status, "failed");
    }

    fn a_database_that_is_lost_during_the_upgrade_raises_the_alarm(backend) {
        let old = Installation::restore(backend);
        match backend {
            Backend::Sqlite => fs::remove_file(old.sandbox.path("data/etl.db")).unwrap(),
            Backend::Postgres => drop(old.sandbox.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public")),
        }
        old.sandbox.etld(&["run", "daily"]).expect_stdout(ALARM).expect_stdout("no longer holds what run 8 committed");
    }

    fn old_journal_entries_are_listed_corrected_and_undone(backend) {
        let old = Installation::restore(backend);
        let (sandbox, chat) = (&old.sandbox, &old.sandbox.telegram);
        chat.set_user_clock_offset(timestamp(UPGRADED_AT) - Utc::now().timestamp());
        let _daemon = old.start_daemon();
        let meals = || {
            let paths = sandbox.query("SELECT photo FROM meals ORDER BY taken_at");
            paths.into_iter().map(|path| sandbox.path("data").join(path)).collect::<Vec<_>>()
        };
        let photos = meals();
        assert!(fs::read(&photos[0]).unwrap().starts_with(b"\x89PNG"));
        assert_eq!(fs::read(&photos[1]).unwrap(), b"a cup of coffee");

        let today = chat.ask("/today");
        for entry in ["120/80", "slept badly", "porridge", "118/76", "coffee"] {
            assert_contains(&today, entry);
        }
        assert_lacks(&today, "150/95");

        let edit = |message, text| chat.reply_to(|| chat.user_edits(&message, "text", text));
        assert_contains(&edit(old_message(1001, "2030-01-07T07:50:00Z"), "130/85 70"), "Corrected 130/85, pulse 70");
        assert_contains(&edit(old_message(1004, "2030-01-07T07:53:00Z"), "140/90"), "That entry was undone");

        for removed in ["Removed the meal", "Removed the reading 118/76", "Removed the meal"] {
            assert_contains(&chat.ask("/undo"), removed);
        }
        wait_until("the photos to be deleted", || !photos.iter().any(|photo| photo.exists()));
        assert_eq!(sandbox.query("SELECT systolic, diastolic, pulse FROM blood_pressure"), ["130|85|70"]);
        assert_eq!(sandbox.query("SELECT note FROM notes"), ["slept badly"]);
        assert_lacks(&chat.transcript(), ALARM);
    }
}
