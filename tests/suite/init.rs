//! `etld init` and its templates. `equities` is run beside its fake market, in that module.

use std::process::Command;

use serde_json::json;

use crate::support::database::Database;
use crate::support::http::{Reply, Server};
use crate::support::{Sandbox, assert_contains};

fn project(template: &str) -> Sandbox {
    let sandbox = Sandbox::new("");
    sandbox.init(&["--template", template]);
    sandbox
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn init_makes_its_folder_and_never_overwrites_a_file() {
    let sandbox = Sandbox::new("");
    sandbox.etld(&["init", "new/one"]).expect_code(0).expect_stdout("docker compose up -d");
    let expected =
        ".dockerignore .env.example .gitignore Dockerfile docker-compose.yml etld.schema.json etld.toml fetch.py";
    assert_eq!(names_in(&sandbox, "new/one").join(" "), expected);
    assert_eq!(sandbox.read("new/one/etld.schema.json"), sandbox.etld(&["schema"]).stdout);

    sandbox.etld(&["init", "new/one", "--template", "journal"]).expect_code(2).expect_stderr("is there already");
    assert_eq!(names_in(&sandbox, "new/one").join(" "), expected);

    sandbox.write("old/fetch.py", "mine");
    std::os::unix::fs::symlink("elsewhere", sandbox.path("old/Dockerfile")).unwrap();
    sandbox.etld(&["init", "old"]).expect_code(0).expect_stdout("kept  old/fetch.py");
    assert_eq!(sandbox.read("old/fetch.py"), "mine");
    assert!(!sandbox.path("old/elsewhere").exists());
    sandbox.etld(&["-c", "old", "validate"]).expect_code(0);

    sandbox.etld(&["init", "old/fetch.py"]).expect_code(1).expect_stderr("cannot write old/fetch.py");
    sandbox.etld(&["init", "x", "--template", "scirpt"]).expect_code(2).expect_stderr("script");
}

#[test]
#[ignore = "needs python3"]
fn the_script_template_takes_99_for_no_data_until_the_data_is_stale() {
    let sandbox = project("script");
    assert_eq!(sandbox.run().statuses(), ["ok", "ok"]);
    assert_eq!(sandbox.run().statuses(), ["no_data", "ok"]);
    assert_eq!(sandbox.query("SELECT COUNT(*) FROM disk_space WHERE free_bytes > 0"), ["1"]);

    sandbox.write("fetch.py", "raise SystemExit(99)");
    sandbox.set_clock_offset(5 * 86_400);
    assert_eq!(sandbox.run().statuses(), ["no_data", "failed"]);
}

#[test]
fn the_api_template_loads_as_it_is_and_with_its_optional_lines() {
    let server = Server::start(|request| match (request.header("authorization"), request.param("page")) {
        (None, _) => Reply::json(200, &json!([{"id": 1, "name": "a"}])),
        (Some("Bearer invented"), Some("1")) => Reply::json(200, &json!({"data": [{"id": 1, "name": "b"}]})),
        (Some("Bearer invented"), Some("2")) => Reply::json(200, &json!({"data": [{"id": 2, "name": "c"}]})),
        _ => Reply::json(200, &json!({"data": []})),
    });
    let sandbox = project("api");
    sandbox.etld(&["run"]).expect_code(2).expect_stderr("API_URL is not set");
    let sandbox = sandbox.with_env("API_URL", server.url() + "/orders").with_env("API_TOKEN", "invented");
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("In the database");
    assert_eq!(sandbox.query("SELECT id, name FROM records"), ["1|a"]);

    let uncomment = |config: String, key: &str| config.replace(&format!("#{key} ="), &format!("{key} ="));
    sandbox.write_config(&["auth", "records", "paginate"].into_iter().fold(sandbox.read("etld.toml"), uncomment));
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(sandbox.query("SELECT id, name FROM records ORDER BY id"), ["1|b", "2|c"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_backup_template_keeps_dumps_that_restore_and_a_failure_removes_none() {
    let (source, restored) = (Database::fresh_postgres(), Database::fresh_postgres());
    source.query("CREATE TABLE orders AS SELECT n, 'order ' || n AS name FROM generate_series(1, 100) n");
    let sandbox = project("backup").with_env("DATABASE_URL", source.url());
    assert_contains(&sandbox.read("docker-compose.yml"), "./backup:/backup");
    for day in 10..24 {
        sandbox.write(format!("backup/database-2020-01-{day}.dump"), "old");
    }
    sandbox.etld(&["run", "--date", "2021-01-01"]).expect_code(0);
    let kept = names_in(&sandbox, "backup");
    assert_eq!((kept.len(), &*kept[0], &*kept[13]), (14, "database-2020-01-11.dump", "database-2021-01-01.dump"));

    let mut restore = Command::new("pg_restore");
    restore.args(["--no-owner", "--dbname", &restored.url()]).arg(sandbox.path("backup").join(&kept[13]));
    sandbox.spawn(&mut restore).wait().expect_code(0);
    assert_eq!(restored.dump(), source.dump());

    drop(source);
    sandbox.write_config(&sandbox.read("etld.toml").replace("retries = 2", ""));
    sandbox.etld(&["run"]).expect_code(1).expect_stdout("does not exist");
    assert_eq!(names_in(&sandbox, "backup"), kept);
}

#[test]
fn the_journal_template_saves_a_reading_and_backs_it_up() {
    let sandbox = project("journal");
    let backup = sandbox.path("backup");
    std::fs::create_dir(&backup).unwrap();
    let sandbox = sandbox.with_env("BACKUP_DIR", backup.display());
    let _daemon = sandbox.start_daemon();
    assert_contains(&sandbox.telegram.ask("120/80 60"), "Saved");
    sandbox.etld(&["run", "backup", "--date", "2021-01-01"]).expect_code(0);
    let snapshot = Database::Sqlite(backup.join("journal-2021-01-01.db"));
    assert_eq!(snapshot.query("SELECT systolic, diastolic FROM blood_pressure"), ["120|80"]);
}

#[test]
fn bash_completes_a_command_and_a_template() {
    let sandbox = Sandbox::new("");
    sandbox.write("etld.bash", sandbox.etld(&["completions", "bash"]).expect_code(0).stdout);
    let script = r#"source "$0"; COMP_WORDS=(etld "$@"); COMP_CWORD=$#; _etld etld "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
                    echo "${COMPREPLY[@]}""#;
    let complete = |words: &[&str]| {
        sandbox
            .spawn(Command::new("bash").args(["-c", script]).arg(sandbox.path("etld.bash")).args(words))
            .wait()
            .stdout
    };
    assert_eq!([complete(&["backf"]), complete(&["init", "--template", "jo"])], ["backfill\n", "journal\n"]);
}
