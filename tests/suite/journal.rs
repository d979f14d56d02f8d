//! The health journal, and `examples/journal`. `ETLD_TEST_ENTRIES` sets the length of the last test.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::support::process::{Process, Signal, send};
use crate::support::telegram::{CHAT_ID, Failure};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks, wait_until};

const CONFIG: &str = "[journal]\ntimezone = 'America/Sao_Paulo'\n";
const READINGS: &str = "SELECT systolic, diastolic, pulse, note FROM blood_pressure ORDER BY taken_at, entry";

fn open(backend: Backend) -> (Sandbox, Process) {
    let sandbox = Sandbox::on(backend, CONFIG);
    let daemon = sandbox.start_daemon();
    assert_contains(&sandbox.telegram.ask("/start"), "120/80 72 or 12 por 8");
    (sandbox, daemon)
}

/// Each meal's caption, and the content of its photo.
fn meals(sandbox: &Sandbox) -> Vec<(String, Vec<u8>)> {
    let read = |row: String| {
        let (photo, caption) = row.split_once('|').unwrap();
        (caption.to_owned(), std::fs::read(sandbox.path("data").join(photo)).unwrap())
    };
    sandbox.query("SELECT photo, caption FROM meals ORDER BY photo").into_iter().map(read).collect()
}

on_both_databases! {
    fn readings_are_saved_at_the_time_they_were_sent_corrected_by_an_edit_and_undone(backend) {
        let (sandbox, daemon) = open(backend);
        let chat = &sandbox.telegram;
        let mut old = json!(null);
        let saved = chat.reply_to(|| old = chat.user_sends(json!({"text": "12 por 8", "date": 1_767_355_200})));
        assert_eq!(saved, "✅ Saved 120/80 · Fri 2 Jan 09:00 · 1 reading");
        assert_contains(&chat.ask("bp 118/76 pulse 64 after a walk'; DROP TABLE meals; --"), "2 readings");
        assert_contains(&chat.reply_to(|| chat.user_edits(&old, "text", "13 por 8 70")), "Corrected 130/80, pulse 70 · Fri 2 Jan 09:00 · 2 readings");
        assert_eq!(sandbox.query(READINGS), ["130|80|70|NULL", "118|76|64|after a walk'; DROP TABLE meals"]);

        let mut typo = json!(null);
        assert_contains(&chat.reply_to(|| typo = chat.user_says("1200/80")), "Is that a reading?");
        assert_contains(&chat.reply_to(|| chat.user_edits(&typo, "text", "125/80")), "Corrected 125/80");
        assert_contains(&chat.ask("slept badly"), "Saved a note");
        assert_eq!(sandbox.query("SELECT note FROM notes"), ["slept badly"]);
        assert_contains(&chat.ask("/today"), "🩺 125/80");
        assert_contains(&chat.ask("/undo"), "Removed the note");
        assert_contains(&chat.ask("/undo"), "Removed the reading 125/80");

        // An edit can come with nothing changed, and for an entry that was undone.
        chat.user_edits(&old, "text", "13 por 8 70");
        assert_contains(&chat.reply_to(|| chat.user_edits(&typo, "text", "126/80")), "That entry was undone");
        assert_lacks(&chat.ask("/today"), "/80");
        assert_eq!(sandbox.query(READINGS).len(), 2);
        for private in ["118", "walk", "slept"] {
            assert_lacks(&daemon.log().lines().map(|line| line.split_once("Z ").map_or(line, |(_, rest)| rest)).filter(|line| !line.contains("database")).collect::<String>(), private);
        }
        assert_lacks(&sandbox.ledger.dump(), "slept");
    }

    fn photos_albums_and_image_files_are_kept_whole_and_exported(backend) {
        let (sandbox, _daemon) = open(backend);
        let chat = &sandbox.telegram;
        let mut failures = vec![Failure::CutOff, Failure::BadGateway];
        chat.fail_when(move |call| failures.pop_if(|_| call.method == "download"));
        chat.user_sends_photo(b"lunch", json!({"caption": "=rice"}));
        assert_contains(&chat.ask("120/80"), "Saved 120/80");
        chat.user_sends_photo(b"first", json!({"media_group_id": "9"}));
        let second = chat.user_sends_photo(b"second", json!({"media_group_id": "9", "caption": "diner"}));
        chat.user_edits(&second, "caption", "dinner");
        let file = |id: String, size: usize| json!({"document": {"file_id": id, "file_unique_id": id, "file_name": "../../x.png", "mime_type": "image/png", "file_size": size}});
        chat.user_sends(file(chat.host_file(b"\x89PNG"), 4));
        chat.user_sends(file("huge".into(), 30 << 20));
        chat.user_sends(json!({"voice": {"file_id": "v"}}));
        ["Corrected a meal", "4 meals", "20 MB at most", "text and photos only"].into_iter().for_each(|part| drop(chat.wait_for_message(part)));
        let expected = [("=rice", &b"lunch"[..]), ("dinner", b"first"), ("dinner", b"second"), ("NULL", b"\x89PNG")];
        assert_eq!(meals(&sandbox), expected.map(|(caption, bytes)| (caption.to_owned(), bytes.to_vec())));

        chat.user_says("/chart");
        chat.user_says("/export");
        wait_until("two files", || chat.files().len() == 2);
        assert!(chat.files()[0].is_photo);
        let export = String::from_utf8(chat.files().remove(1).bytes).unwrap();
        assert_contains(&export, "\"reading\",120,80,,");
        assert_contains(&export, "\"meal\",,,,\"'=rice\"");
    }

    fn a_locked_database_delays_an_entry_and_commands_are_still_answered(backend) {
        let lock = if backend == Backend::Postgres { "LOCK TABLE blood_pressure" } else { "DELETE FROM notes" };
        let endless = format!("{lock}; WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n");
        let load = crate::support::config::daily(&crate::support::config::sql("long", "sql", &endless));
        let sandbox = Sandbox::on(backend, &format!("{CONFIG}[telegram]\ncommands = true\n{load}"));
        let (daemon, chat) = (sandbox.start_daemon(), &sandbox.telegram);
        chat.ask("/today");
        chat.ask("/run");
        // An /undo with nothing to undo is a harmless write, which shows when the lock is held.
        wait_until("the lock", || {
            chat.user_says("/undo");
            daemon.log().contains("the journal waits")
        });
        chat.user_says("120/80");
        chat.user_says("/status");
        chat.wait_for_message("daily: ⏳ running");
        assert_lacks(&chat.transcript(), "Saved");
        sandbox.etld(&["cancel"]);
        chat.wait_for_message("Saved 120/80");
    }
}

#[test]
fn rows_or_photos_that_go_missing_raise_the_alarm_once() {
    let (sandbox, mut daemon) = open(Backend::Sqlite);
    let chat = &sandbox.telegram;
    chat.ask("120/80");
    chat.reply_to(|| drop(chat.user_sends_photo(b"lunch", json!({}))));
    sandbox.query("DELETE FROM blood_pressure");
    assert_contains(&chat.ask("121/80"), "Gone from its tables: 1 row");
    chat.wait_for_message("Saved 121/80");
    assert_contains(&chat.ask("122/80"), "Saved");
    daemon.stop();

    std::fs::remove_dir_all(sandbox.path("data/photos")).unwrap();
    let mut daemon = sandbox.start_daemon();
    chat.wait_for_message("Missing or damaged: 1 photo");
    daemon.stop();
    glob::glob(&sandbox.path("data/etl.db*").display().to_string())
        .unwrap()
        .for_each(|file| std::fs::remove_file(file.unwrap()).unwrap());
    let _daemon = sandbox.start_daemon();
    chat.wait_for_message("The database no longer holds what was saved");
    assert_eq!(chat.transcript().matches("the journal lost data").count(), 3);
}

#[test]
fn an_entry_that_cannot_be_saved_is_explained_holds_up_no_other_and_goes_in_later() {
    let (sandbox, mut daemon) = open(Backend::Sqlite);
    let chat = &sandbox.telegram;
    sandbox.write("data/photos", "a file where the folder should be");
    chat.user_sends_photo(b"lunch", json!({}));
    let forwarded = json!({"text": "120/80 cardiologist", "forward_origin": {"type": "user", "date": 1_767_355_200}});
    assert_contains(&chat.reply_to(|| drop(chat.user_sends(forwarded))), "Saved 120/80 · Fri 2 Jan 09:00");
    chat.wait_for_message("cannot write a photo");
    std::fs::remove_file(sandbox.path("data/photos")).unwrap();
    chat.wait_for_message("Saved a meal");
    daemon.stop();
    assert_lacks(&sandbox.read("data/ledger.db"), "cardiologist");
}

#[test]
fn the_journal_is_for_a_private_chat_and_can_have_a_bot_and_chat_of_its_own() {
    let sandbox =
        Sandbox::new(CONFIG).with_env("TELEGRAM_CHAT_ID", -100).with_env("TELEGRAM_BOT_TOKEN", "1:another-bot");
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr("private chat only");
    let sandbox =
        sandbox.with_env("JOURNAL_CHAT_ID", CHAT_ID).with_env("JOURNAL_BOT_TOKEN", crate::support::telegram::TOKEN);
    let _daemon = sandbox.start_daemon();
    sandbox.telegram.user_sends(json!({"text": "130/90", "chat": {"id": -100, "type": "group"}}));
    assert_contains(&sandbox.telegram.ask("120/80"), "1 reading");
}

#[test]
fn the_example_reports_its_week_and_its_backup_restores_rows_and_photos() {
    let sandbox = Sandbox::example(Backend::Sqlite, "journal");
    let backup = sandbox.path("backup");
    let sandbox = sandbox.with_env("BACKUP_DIR", backup.display());
    let (mut daemon, chat) = (sandbox.start_daemon(), &sandbox.telegram);
    chat.ask("120/80 60");
    chat.ask("130/90");
    chat.reply_to(|| drop(chat.user_sends_photo(b"lunch", json!({"caption": "rice"}))));
    sandbox.write("old.csv", "taken_at;systolic;diastolic\n31/01/2026 08:00;140;95\n");
    sandbox
        .etld(&["load", "old.csv", "--into", "blood_pressure", "--set", "timezone=America/Sao_Paulo"])
        .expect_code(0);
    assert_eq!(sandbox.query("SELECT min(taken_at) FROM blood_pressure"), ["2026-01-31T11:00:00Z"]);
    let week = sandbox.etld(&["run", "weekly"]).expect_code(0).stdout;
    assert_contains(&week.split_whitespace().collect::<Vec<_>>().join(" "), "n systolic diastolic pulse 2 125 85 60");
    assert!(chat.files()[0].is_photo);

    sandbox.etld(&["run", "backup"]).expect_code(1).expect_stdout("is not mounted");
    std::fs::create_dir(&backup).unwrap();
    sandbox.etld(&["run", "backup"]).expect_code(0);
    daemon.stop();
    let before = (sandbox.query(READINGS), meals(&sandbox));
    std::fs::remove_dir_all(sandbox.path("data")).unwrap();
    let mut restore = Command::new("bash");
    restore.arg(sandbox.path("restore.sh")).env("BACKUP_DIR", backup).env("ETLD_DATA_DIR", sandbox.path("data"));
    sandbox.spawn(&mut restore).wait().expect_code(0);
    assert_eq!((sandbox.query(READINGS), meals(&sandbox)), before);
    let _daemon = sandbox.start_daemon();
    assert_contains(&chat.ask("121/81"), "4 readings");
}

#[test]
fn under_kills_rate_limits_and_stalls_every_entry_is_stored_once_and_every_saved_is_true() {
    let entries: usize = std::env::var("ETLD_TEST_ENTRIES").map_or(1000, |count| count.parse().unwrap());
    let sandbox =
        Sandbox::new(&format!("{CONFIG}[telegram]\nrotate_client = '500ms'\n[daemon]\nrestart_delay = '1ms'"));
    let (chat, mut random, mut faults) = (&sandbox.telegram, fastrand::Rng::with_seed(6), fastrand::Rng::with_seed(7));
    let troubles = [Failure::RetryAfter(1), Failure::Stall, Failure::HangUp, Failure::CutOff, Failure::BadGateway];
    chat.fail_when(move |_| troubles.get(faults.usize(..400)).copied());
    let photo = |number: usize| {
        fastrand::Rng::with_seed(number as u64).alphanumeric().to_string().repeat(1000 + number).into_bytes()
    };
    let mut daemon = sandbox.start_daemon();
    for number in 0..entries {
        match number % 4 {
            0 => chat.user_sends_photo(&photo(number), json!({"caption": format!("n{number}")})),
            1 => chat.user_says(&format!("n{number}")),
            _ => chat.user_says(&format!("{}/80 n{number}", 100 + number % 90)),
        };
        if random.usize(..25) == 0 {
            // The pause is the input: it spreads the kills over the work, and they end any stall.
            std::thread::sleep(Duration::from_millis(random.u64(100..600)));
            if random.bool() {
                daemon.descendants().iter().for_each(|child| send(child.pid, Signal::SIGKILL));
            } else {
                daemon.kill();
                daemon = sandbox.start_daemon();
            }
        }
    }
    chat.recover();
    daemon.kill();
    let _daemon = sandbox.start_daemon();
    let left = "SELECT 1 FROM inbox WHERE content IS NOT NULL UNION ALL SELECT 1 FROM outbox";
    let is_done = || (chat.unconfirmed_updates() == 0 && sandbox.ledger.query(left).is_empty()).then_some(());
    assert!(crate::support::poll(Duration::from_secs(300), is_done).is_some());

    let mut stored = sandbox
        .query("SELECT caption FROM meals UNION ALL SELECT note FROM notes UNION ALL SELECT note FROM blood_pressure");
    stored.sort_by_key(|name| name[1..].parse::<usize>().unwrap());
    assert_eq!(stored, (0..entries).map(|number| format!("n{number}")).collect::<Vec<_>>());
    assert!(meals(&sandbox).into_iter().all(|(caption, bytes)| bytes == photo(caption[1..].parse().unwrap())));
    assert!(sandbox.query("SELECT 1 FROM blood_pressure WHERE systolic <> 100 + substr(note, 2) % 90").is_empty());
    // A reply may come twice. Each has its kind's running count, so distinct ones must match the rows.
    let saved: BTreeSet<String> = chat
        .messages()
        .iter()
        .filter(|message| message.text.contains("Saved"))
        .map(|message| message.first_line().to_owned())
        .collect();
    let confirmations = chat.transcript().matches("✅ Saved").count();
    assert!(confirmations >= entries && saved.len() <= entries, "{confirmations} replies, {} distinct", saved.len());
    assert_contains(&chat.transcript(), &format!("{} readings", entries / 2));
    assert_lacks(&chat.transcript(), "lost data");
}
