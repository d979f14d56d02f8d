//! `etld init --from-crontab`.

use crate::support::{Sandbox, assert_contains, assert_lacks};

/// The project made from `crontab`, and what `init` said.
fn convert(crontab: &str, options: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new("").with_env("TZ", "Europe/Lisbon");
    sandbox.write("crontab", crontab);
    let said = sandbox.init(&[&["--from-crontab", "crontab"], options].concat()).stdout;
    (sandbox, said)
}

fn next(sandbox: &Sandbox, pipeline: &str) -> String {
    let slots = sandbox.etld(&["next", pipeline, "--after", "2030-07-01T12:00:00Z"]).expect_code(0).stdout;
    slots.split(' ').next().unwrap().to_owned()
}

#[test]
fn jobs_keep_their_schedules_and_zones() {
    let crontab = "\u{feff}# m h dom mon dow\r\n\r\n  30\t2 * * mon-fri   cd /srv && python3 jobs/sync.py --all\r\n\
                   @annually /usr/bin/true\r\n0 0 */2 * 2 true\r\n0 0 5 * 2 true\r\n\
                   CRON_TZ = 'Asia/Tokyo'\r\n@daily X=1 date";
    let (sandbox, said) = convert(crontab, &[]);
    assert_contains(&said, "Made 5 pipelines");
    assert_contains(&said, "Schedules are in Europe/Lisbon");
    assert_contains(&sandbox.read("etld.toml"), "# m h dom mon dow\n");
    let expected = [
        ("sync", "2030-07-02T02:30:00+01:00"),
        ("true", "2031-01-01T00:00:00Z"),
        ("true-2", "2030-07-09T00:00:00+01:00"),
        ("true-3", "2030-07-02T00:00:00+01:00"),
        ("date", "2030-07-02T00:00:00+09:00"),
    ];
    for (pipeline, slot) in expected {
        assert_eq!(next(&sandbox, pipeline), slot, "{pipeline}");
    }
}

#[test]
fn commands_run_as_cron_ran_them() {
    let crontab = r#"
WORD = " two  words "
@hourly false; printf '\%s\n' "$WORD" 'a\b' '{{.State}}' > one # a remark
WORD=$HOME/other
SHELL=/bin/bash
HOME=inner
@hourly cat > two; [[ -n $WORD ]] && echo "$WORD" >> two%Dear $USER,%%100\% done
"#;
    let (sandbox, said) = convert(crontab, &[]);
    assert_contains(&said, "line 7: what follows the first % is the command's input");
    sandbox.write("inner/.keep", "");
    sandbox.etld(&["run", "false"]).expect_code(0);
    assert_eq!(sandbox.read("one"), " two  words \na\\b\n{{.State}}\n");
    sandbox.etld(&["run", "cat"]).expect_code(0);
    assert_eq!(sandbox.read("inner/two"), "Dear $USER,\n\n100% done\n$HOME/other\n");
}

#[test]
fn what_cannot_be_converted_is_named_and_kept() {
    let lines = [
        ("MAILTO=me@example.com", "MAILTO is not used"),
        ("@reboot start.sh", "@reboot is NOT CONVERTED"),
        ("61 * * * * late.sh", "NOT CONVERTED: \"61 * * * *\" is not a schedule"),
        ("0 0 * * * tar cf $(date +%F).tar .", "NOT CONVERTED: cron would cut"),
        ("0 0 0 * * * six.sh", "NOT CONVERTED"),
        ("0 0 1 * * * six.sh", "NOT CONVERTED: the schedule has more"),
        ("0 0 * * *", "NOT CONVERTED: a job needs"),
        ("@daily echo {{ run_date }}", "NOT CONVERTED: etld would take"),
        ("CRON_TZ=Mars\n@daily far.sh", ""),
    ];
    let (sandbox, said) = convert(&lines.map(|(line, _)| line).join("\n"), &[]);
    let config = sandbox.read("etld.toml");
    for (index, (line, note)) in lines[..8].iter().enumerate() {
        assert_contains(&said, &format!("line {}: {note}", index + 1));
        assert!(index < 2 || config.contains(&format!("# {line}\n")), "{config}");
    }
    assert_contains(&said, "line 10: NOT CONVERTED: CRON_TZ \"Mars\"");
    sandbox.etld(&["validate"]).expect_code(0).expect_stdout("start: 1 step, runs only on request");

    sandbox.write("prose", "no crontab for ana\n");
    sandbox.etld(&["init", "x", "--from-crontab", "prose"]).expect_code(2).expect_stderr("line 1: NOT CONVERTED");
    sandbox.write("huge", format!("LONG={}\n{}", "x".repeat(1 << 20), "@daily true\n".repeat(10_000)));
    sandbox.etld(&["init", "x", "--from-crontab", "huge"]).expect_code(2).expect_stderr("over the limit");
    assert!(!sandbox.path("x").exists());
}

#[test]
fn a_user_column_is_not_taken_for_the_program() {
    let (sandbox, said) = convert("17 * * * * root touch one\n@daily deploy echo > two\n", &[]);
    assert_contains(&said, "line 2: echo ran as deploy");
    sandbox.etld(&["run", "touch"]).expect_code(0);
    assert!(sandbox.path("one").exists());

    assert_contains(&convert("@daily ana touch one", &[]).1, "if it is a user, convert again with --user-column");
    convert("@daily ana touch one", &["--user-column"]).0.etld(&["run", "touch"]).expect_code(0);
}

#[test]
fn a_secret_variable_is_left_for_the_env_file() {
    let crontab = "PGPASSWORD=first-secret\nURL=postgres://u:third-secret@h/d\n@daily true\n\
                   PGPASSWORD=second-secret\n@daily printenv PGPASSWORD > seen";
    let (sandbox, said) = convert(crontab, &[]);
    assert_lacks(&[said, sandbox.read("etld.toml"), sandbox.read(".env.example")].concat(), "-secret");
    assert_contains(&sandbox.read(".env.example"), "#PGPASSWORD_4=");
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr("PGPASSWORD is not set");
    let sandbox = sandbox.with_env("PGPASSWORD", "first").with_env("PGPASSWORD_4", "second").with_env("URL", "u");
    sandbox.etld(&["run", "printenv"]).expect_code(0);
    assert_eq!(sandbox.read("seen"), "second\n");
}

#[test]
fn where_crons_disagree_the_conversion_says_which_it_follows() {
    let lines = [
        ("CRON_TZ=Asia/Tokyo", "CRON_TZ sets the `timezone` of the jobs below, as under cronie"),
        (r"@daily printf '\%s' 'a\\b' > one", r"\\ in the command has become \, as under Debian's cron"),
        ("0 6 */2 * 3 true", "the + makes the day and the weekday both have to match"),
        ("5/15 * * * * date", "5/15 is every 15 from 5 on"),
        ("0 0 9 * * MON-FRI six.sh", "NOT CONVERTED: the schedule has more"),
        ("0 30 9 * * sun six.sh", "NOT CONVERTED: the schedule has more"),
        ("0 9 * * * 2030 six.sh", "NOT CONVERTED: the schedule has more"),
    ];
    let (sandbox, said) = convert(&lines.map(|(line, _)| line).join("\n"), &[]);
    for (index, (_, note)) in lines.iter().enumerate() {
        assert_contains(&said, &format!("line {}: {note}", index + 1));
    }
    sandbox.etld(&["run", "printf"]).expect_code(0);
    assert_eq!(sandbox.read("one"), r"a\b");
}
