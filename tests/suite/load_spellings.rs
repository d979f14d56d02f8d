//! Numbers and dates are read as people write them, and what one file settles holds for the next.

use crate::load::{config, fails, inbox, lines, loads, rows, runs_clean, runs_with_warning};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

on_both_databases! {
    fn amounts_are_numbers_and_words_for_no_value_are_null(backend) {
        let sandbox = inbox(backend, "");
        sandbox.write("inbox/a.csv", "id,price,change,day,land\n1,\"$1,200.25\",1.5%,2026-01-14,NA\n2,($7.75),N/A,-,UK\n");
        let summary = runs_clean(&sandbox);
        for said in ["price as amounts in $", "5% is 0.05", "2 cells such as \"N/A\" as NULL, in change, day"] {
            assert_contains(&summary, said);
        }
        assert_eq!(rows(&sandbox), ["1|1200.25|0.015|2026-01-14|NA", "2|-7.75|NULL|NULL|UK"]);
        assert_lacks(&loads(&sandbox, "b", "id,price,change,day,land\n3,$1,2%,2026-01-15,UK\n"), "amounts");
    }

    fn a_text_column_that_exists_keeps_amounts_as_they_are_written(backend) {
        let sandbox = inbox(backend, "");
        sandbox.query("CREATE TABLE t (id INTEGER, price TEXT)");
        loads(&sandbox, "a", "id,price\n1,$5\n2,NA\n");
        assert_eq!(rows(&sandbox), ["1|$5", "2|NA"]);
    }

    fn what_one_file_settles_holds_for_the_next_and_a_contradiction_stops_the_load(backend) {
        let sandbox = inbox(backend, "");
        loads(&sandbox, "a", "day;n\n25/03/2026;1,5\n");
        let summary = loads(&sandbox, "b", "N;Day\n1.200;03/04/2026\n");
        assert_contains(&summary, "read Day with the day first, as in other input with that header");
        assert_eq!(sandbox.query("SELECT day FROM t WHERE n = 1200"), ["2026-04-03"]);
        assert_contains(&fails(&sandbox, "c", "day,n\n04/05/2026,1\n"), "set date_order");
        assert_contains(&fails(&sandbox, "c", "day;n\n25/04/2026;2.5\n"), "has a decimal point in n");
        assert_contains(&fails(&sandbox, "c", "day;n\n04/25/2026;7\n"), "has the month first in day");
        sandbox.etld(&["reset", "daily", "--step", "load", "--keep"]).expect_code(0);
        runs_clean(&sandbox);
        loads(&sandbox, "d", "day;n\n05/06/2026;8\n");
        assert_eq!(sandbox.query("SELECT day FROM t WHERE n IN (7, 8) ORDER BY n"), ["2026-04-25", "2026-05-06"]);
    }
}

#[test]
fn files_that_come_together_settle_one_another_and_an_assumption_is_held_to() {
    let sandbox = inbox(Backend::Sqlite, "");
    sandbox.write("inbox/a.csv", "day,n\n03/04/2026,1.250\n");
    assert_contains(&loads(&sandbox, "b", "day,n\n25/04/2026,2\n"), "read n with a decimal point, as is usual");
    assert_eq!(rows(&sandbox), ["2026-04-03|1.25", "2026-04-25|2"]);
    assert_contains(&fails(&sandbox, "c", "day,n\n26/04/2026,\"1.250,5\"\n"), "has a decimal comma in n");
}

#[test]
fn the_command_reads_a_file_like_the_others_that_it_loaded_into_the_table() {
    let sandbox = Sandbox::new("");
    for (name, day) in [("a.csv", "25/03/2026"), ("b.csv", "03/04/2026")] {
        sandbox.write(name, format!("day,n\n{day},1\n"));
        sandbox.etld(&["load", name, "--into", "t", "--database", &sandbox.database.url()]).expect_code(0);
    }
    assert_eq!(rows(&sandbox), ["2026-03-25|1", "2026-04-03|1"]);
}

#[test]
fn the_other_columns_and_enough_groups_show_the_decimal_mark() {
    let grouped = |mark: char| lines("id,n", 9, |n| format!("{n},\"1{mark}{n}00\"")) + "9,987\n";
    for (file, first_row) in [
        ("close,volume\n131.240,\"3,31B\"\n".to_owned(), "131240|3,31B"),
        ("close,change\n131.240,\"0,24%\"\n".to_owned(), "131240|0.0024"),
        (grouped(','), "0|1000"),
        (grouped('.'), "0|1000"),
    ] {
        let sandbox = inbox(Backend::Sqlite, "");
        loads(&sandbox, "a", &file);
        assert_eq!(rows(&sandbox)[0], first_row, "{file}");
    }
    assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", "day,close\n24.03.2025,131.240\n"), "set decimal");
}

#[test]
fn a_column_keeps_to_one_unit() {
    let mixed = inbox(Backend::Sqlite, "");
    assert_contains(&loads(&mixed, "a", "id,n\n1,$5\n2,€6\n"), "n is text, as it mixes $ and €");
    for (first, later, cause) in [
        ("$5", "€6", "amounts in €"),
        ("5%", "6", "plain numbers"),
        ("5", "6%", "amounts in %"),
        ("$5", "$6\n3,€7", "not in the unit"),
    ] {
        let sandbox = inbox(Backend::Sqlite, "");
        loads(&sandbox, "a", format!("id,n\n1,{first}\n"));
        assert_contains(&fails(&sandbox, "b", format!("id,n\n2,{later}\n")), cause);
        if cause == "not in the unit" {
            sandbox.write_config(&config("inbox/*.csv", "columns = { n = 'text' }"));
        } else {
            sandbox.etld(&["reset", "--keep"]).expect_code(0);
        }
        runs_clean(&sandbox);
        assert!(rows(&sandbox).len() > 1);
    }
}

#[test]
fn odd_cells_make_a_new_column_text_unless_they_are_rare_or_may_be_rejected() {
    let file = |rows, value: &str| lines("id,n", rows, |id| format!("{id},{value}")) + "9999,x\n";
    for (file, settings, is_text) in [
        (file(99, "1"), "", true),
        (file(100, "1"), "", false),
        (file(4, "1.5"), "", true),
        (file(5, "1.5"), "", false),
        (file(5, "2026-01-31"), "", false),
        (file(2, "1"), "max_rejects = 1", false),
        // The share is that of the whole file, and not of its first rows.
        ("id,n\n".to_owned() + &"1,x\n".repeat(30) + &"1,1\n".repeat(5000), "", false),
    ] {
        let sandbox = inbox(Backend::Sqlite, settings);
        sandbox.write("inbox/a.csv", file);
        let said = sandbox.etld(&["run"]).stdout;
        assert_contains(&said, if is_text { "n is text, as it has \"x\"" } else { "\"x\" is not a" });
    }
}

#[test]
fn a_year_of_birth_and_a_short_year_that_may_be_first_stop_the_load() {
    for (day, advice, settings, stored) in [
        ("25/11/63", "could be in 2063 or in 1963; set latest_year", "latest_year = 2027", "1963-11-25"),
        ("25/11/63", "the latest year that can occur", "latest_year = 2070", "2063-11-25"),
        ("26-03-01", "the year first; set date_order", "date_order = 'ymd'", "2026-03-01"),
        ("26/03/01\n2,26/03/09", "the year first; set date_order", "date_order = 'ymd'", "2026-03-01"),
    ] {
        let sandbox = inbox(Backend::Sqlite, "");
        sandbox.set_clock("2027-01-02T12:00:00Z");
        assert_contains(&fails(&sandbox, "a", format!("id,day\n1,{day}\n")), advice);
        sandbox.write_config(&config("inbox/*.csv", settings));
        runs_clean(&sandbox);
        assert_eq!(rows(&sandbox)[0], format!("1|{stored}"));
    }
}

#[test]
fn date_format_reads_other_spellings_and_leaves_other_columns_alone() {
    for (settings, day, stored) in [
        ("date_format = '%Y%m%d'", "20260131", "2026-01-31"),
        ("date_format = ['%b %Y', '%Y-%m']", "2026-03", "2026-03-01"),
        ("date_format = '%d|%m|%y %Hh%M'", "01|02|26 16h05", "2026-02-01 16:05:00"),
        ("date_format = '%s'\ncolumns = { day = 'timestamptz' }", "86400", "1970-01-02T00:00:00Z"),
    ] {
        let sandbox = inbox(Backend::Sqlite, settings);
        sandbox.write("inbox/a.csv", format!("id,day\n7,{day}\n"));
        runs_clean(&sandbox);
        assert_eq!(rows(&sandbox), [format!("7|{stored}")]);
    }
    let sandbox = inbox(Backend::Sqlite, "date_format = '%Y%m%d'");
    sandbox.write("inbox/a.csv", "id,day\n7,2026W05\n");
    runs_with_warning(&sandbox, "`date_format` fits no column");
    inbox(Backend::Sqlite, "date_format = 'DD/MM/YYYY'").etld(&["validate"]).expect_code(2).expect_stderr("strftime");
}

#[test]
fn a_dry_run_shows_the_first_rows_with_their_types_and_what_was_assumed() {
    let sandbox = inbox(Backend::Sqlite, "");
    sandbox.write("a.csv", lines("day;price", 9, |n| format!("0{}.03.2026;{n},50 €", 9 - n)));
    let shown = sandbox.etld(&["load", "a.csv", "--into", "t", "--key", "day", "--dry-run"]).expect_code(0).stdout;
    for part in ["day date, price float", "with the day first", "amounts in €", "2026-03-09    0.5", "2026-03-05"] {
        assert_contains(&shown, part);
    }
    assert_lacks(&shown, "2026-03-04");
    let json = sandbox.etld(&["load", "a.csv", "--into", "t", "--dry-run", "--json"]).expect_code(0).stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["first_rows"][1], serde_json::json!({"day": "2026-03-08", "price": 1.5}));
    assert!(!sandbox.database.tables().contains(&"t".to_owned()));
}
