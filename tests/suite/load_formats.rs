//! The `load` kind reads JSON, NDJSON, xlsx, Parquet, gzip and zip exactly, or says why it cannot.

pub mod fixtures;
mod limits;

use parquet::data_type::{ByteArrayType, FloatType, Int32Type, Int64Type, Int96, Int96Type};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use self::fixtures::{column, gzip, parquet, xlsx, zip};
use crate::load::{config, lines, rows};
use crate::support::{Backend, Sandbox, assert_contains};

const CSV: &str = "symbol,date,close,volume\nAAA,2026-01-31,1234.56,1000\nNA,2026-02-01,7,\n";
const FIRST: &str = r#"{"symbol":"AAA","date":"2026-01-31","close":1234.56,"volume":1000}"#;
const SECOND: &str = r#"{"close":7,"date":"2026-02-01","sym\u0062ol":"N\u0041"}"#;
const SHEET: &str = "symbol|date|close|volume\nAAA|@46053|1234.56|1000\nNA|@46054|7";

/// A project whose one input is `content`, in a file called `name`.
fn project(backend: Backend, name: &str, settings: &str, content: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::on(backend, &config(name, settings));
    sandbox.write(name, content);
    sandbox
}

#[track_caller]
fn loaded(backend: Backend, name: &str, settings: &str, content: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = project(backend, name, settings, content);
    assert_ends(&sandbox, "ok", "");
    sandbox
}

#[track_caller]
fn assert_ends(sandbox: &Sandbox, status: &str, message: &str) {
    let run = sandbox.run();
    assert_eq!(run.step("load").status, status, "{message}: {run:#?}");
    assert_contains(run.step("load").message(), message);
}

#[track_caller]
fn assert_refused(name: &str, settings: &str, content: impl AsRef<[u8]>, message: &str) {
    assert_ends(&project(Backend::Sqlite, name, settings, content), "failed", message);
}

fn bars_parquet() -> Vec<u8> {
    let fields =
        "required binary symbol (STRING); required int32 date (DATE); required float close; optional int64 volume;";
    parquet(fields, 1, |group, _| {
        column::<ByteArrayType>(group, &["AAA".into(), "NA".into()], &[]);
        column::<Int32Type>(group, &[20484, 20485], &[]);
        column::<FloatType>(group, &[1234.56, 7.0], &[]);
        column::<Int64Type>(group, &[1000], &[&[1, 0]]);
    })
}

on_both_databases! {
    fn every_format_gives_the_same_table_as_csv(backend) {
        let (array, ndjson) = (format!("[\n {FIRST} ,\n {SECOND}\n]"), format!("{FIRST}\r\n\r\n{SECOND}"));
        let utf16: Vec<u8> = format!("\u{feff}{array}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let titled = format!("|Prices\n\n|{}", SHEET.replace('\n', "\n|||\n|"));
        let files: [(_, _, Vec<u8>); _] = [
            ("a.json", "", array.clone().into()),
            ("a.json", "", utf16),
            ("a.json", "", ndjson.clone().into()),
            ("a.JSONL", "", ndjson.clone().into()),
            ("a.ndjson", "", array.clone().into()),
            ("a.csv", "format = 'json'", array.clone().into()),
            ("a", "records = 'r.1.rows'", format!(r#"{{"error":null,"r":[[1],{{"rows":{array}}}],"n":2}}"#).into()),
            ("a.xlsx", "", xlsx(&[("Empty", ""), ("Bars", SHEET)])),
            ("a.xlsx", "sheet = 'bars'", xlsx(&[("Notes", "x|y\n1|2"), ("Bars", &titled)])),
            ("a", "", bars_parquet()),
            ("a.csv.gz", "", [gzip(&CSV[..30]), gzip(&CSV[30..])].concat()),
            ("a", "", gzip(&ndjson)),
            ("a.parquet.gz", "", gzip(bars_parquet())),
            ("a.zip", "", zip(&[("README.txt", "hello"), ("__MACOSX/._a.csv", "x"), ("d/a.csv", CSV)])),
            ("a.zip", "member = 'b.*'", zip(&[("a.csv", b"x\n1".to_vec()), ("b.xlsx", xlsx(&[("S", SHEET)]))])),
        ];
        let clean = rows(&loaded(backend, "a.csv", "", CSV));
        for (name, settings, content) in files {
            assert_eq!(rows(&loaded(backend, name, settings, content)), clean, "{name} {settings}");
        }
    }

    fn json_values_keep_every_digit_and_nested_objects_flatten(backend) {
        let sandbox = loaded(backend, "a.json", "", r#"[
            {"id": 12345678901234567890, "exact": 0.12345678901234567891, "v": "1.10", "e": "", "at": null, "tags": []},
            {"id": 7, "exact": 2, "v": "007", "e": "a\n\"\ud83d\ude00", "at": {"geo": {"lat": 1.5e2}},
             "tags": [ 1.50, {"a b": 99999999999999999999} ]}]"#);
        assert_eq!(sandbox.query("SELECT id, CAST(exact AS TEXT), v, e, CAST(at_geo_lat AS INTEGER), tags FROM t ORDER BY 1"), [
            "12345678901234567890|0.12345678901234567891|1.10||NULL|[]",
            "7|2|007|a\n\"😀|150|[1.50,{\"a b\":99999999999999999999}]",
        ]);
        assert_eq!(rows(&sandbox)[0].matches('|').count(), 5, "`at` is no column");
    }

    fn a_key_or_a_fraction_first_seen_late_is_kept(backend) {
        let early = lines(r#"{"id":-1,"n":1,"gap":null}"#, 30_000, |n| format!(r#"{{"id":{n},"n":1}}"#));
        let late = r#"{"id":-2,"n":1.5,"late":{"x":"here"},"gap":"2026-01-31T16:05:00+01:00"}"#;
        let sandbox = loaded(backend, "a.ndjson", "key = 'id'", early + late);
        assert_eq!(sandbox.query("SELECT id, n, late_x FROM t WHERE gap IS NOT NULL"), ["-2|1.5|here"]);
        assert_eq!(sandbox.query("SELECT count(*), count(late_x) FROM t"), ["30002|1"]);
        sandbox.write("a.ndjson", "{\"id\":1,\"n\":\"2.5\",\"new\":true}\n{\"id\":2,\"n\":3}\n");
        assert_ends(&sandbox, "ok", "");
        assert_eq!(sandbox.query("SELECT id, n FROM t WHERE new"), ["1|2.5"]);
    }

    fn a_cut_off_or_damaged_file_loads_nothing(backend) {
        let csv = lines("id,n", 40_000, |n| format!("{n},{}", n * 7919));
        let ndjson = lines("", 9000, |n| format!(r#"{{"id":{n}}}"#));
        let json = format!(r#"{{"data":[{}],"more":false}}"#, ndjson.trim().replace('\n', ","));
        let files = [
            ("a.gz", "", gzip(&csv)),
            ("a.zip", "", zip(&[("a.csv", &csv)])),
            ("a.json", "records = 'data'", json.into()),
            ("a.ndjson", "", ndjson.into()),
            ("a.xlsx", "", xlsx(&[("S", SHEET)])),
            ("a.parquet", "", bars_parquet()),
        ];
        for (name, settings, whole) in files {
            let sandbox = loaded(backend, name, &format!("{settings}\nmode = 'replace'\nmax_rejects = 9"), &whole);
            let before = sandbox.query("SELECT * FROM t ORDER BY 1");
            sandbox.write(name, &whole[..whole.len() - 3]);
            assert_ends(&sandbox, "failed", "cut off");
            if name == "a.gz" || name == "a.zip" {
                let mut damaged = whole.clone();
                damaged[whole.len() * 3 / 4] ^= 1;
                sandbox.write(name, damaged);
                assert_ends(&sandbox, "failed", name);
            }
            assert_eq!(sandbox.query("SELECT * FROM t ORDER BY 1"), before, "{name}");
        }
    }

    fn parquet_types_and_nesting_reach_the_table(backend) {
        let fields = "required int64 id; required int64 price (DECIMAL(18,2)); required int64 big (INTEGER(64,false));
            required int64 moment (TIMESTAMP(NANOS,true)); required int96 old;
            optional group info { optional int32 n;
                optional group tags (LIST) { repeated group list { required binary element (STRING); } } }";
        let file = parquet(fields, 2, |group, number| {
            let mut old = Int96::new();
            old.set_data(1000, 0, 2_440_588 + 20_484);
            column::<Int64Type>(group, &(0..300).map(|id| number * 300 + id).collect::<Vec<_>>(), &[]);
            column::<Int64Type>(group, &[-123_456_789_012_345_678; 300], &[]);
            column::<Int64Type>(group, &[-1; 300], &[]);
            column::<Int64Type>(group, &[20_484 * 86_400_000_000_000; 300], &[]);
            column::<Int96Type>(group, &[old; 300], &[]);
            column::<Int32Type>(group, &[5; 150], &[&[0, 2].repeat(150)]);
            let tags = vec![vec!["a".into(), "\"".into()]; 150].concat();
            column::<ByteArrayType>(group, &tags, &[&[0, 3, 3].repeat(150), &[0, 0, 1].repeat(150)]);
        });
        let sandbox = loaded(backend, "a.parquet", "", file);
        let sql = "SELECT CAST(price AS TEXT), big, CAST(old AS TEXT), info_n, replace(CAST(info_tags AS TEXT), ' ', '') FROM t \
                   WHERE id > 597 AND moment = '2026-01-31T00:00:00Z' ORDER BY id";
        let same = "-1234567890123456.78|18446744073709551615|2026-01-31 00:00:00.000001";
        assert_eq!(sandbox.query(sql), [format!("{same}|NULL|NULL"), format!(r#"{same}|5|["a","\""]"#)]);
    }

    fn a_sheet_has_real_dates_and_says_what_it_passed_over(backend) {
        let sheet = "Report\n\nid|seen|opens|zip\n1|@46053|@0.375|'00501\n2|@46053.75|@0.5|73301";
        let sandbox = project(backend, "a.xlsx", "", xlsx(&[("Cover", "Export\nFebruary"), ("Data", sheet)]));
        sandbox.etld(&["run"]).expect_code(0).expect_stdout("not \"Cover\"").expect_stdout("title above line 3");
        assert_eq!(
            sandbox.query("SELECT CAST(seen AS TEXT), opens, zip FROM t ORDER BY id"),
            ["2026-01-31 00:00:00|09:00:00|00501", "2026-01-31 18:00:00|12:00:00|73301"]
        );
    }
}

#[test]
fn an_error_in_place_of_records_is_neither_data_nor_no_data() {
    const AT: &str = "records = 'data'";
    for (name, settings, content, message) in [
        ("a.json", "", r#"{"error": "quota"}"#, "quota"),
        ("a.ndjson", "", r#"{"error": {"why": "quota"}, "code": 1}"#, "quota"),
        ("a.json", "", r#"[{"message": "quota"}]"#, "quota"),
        ("a.json", "", r#"{"Note": "quota"}"#, "quota"),
        ("a.json", AT, r#"{"data": [], "error": "quota"}"#, "quota"),
        ("a.json", AT, r#"{"success": false, "data": []}"#, "reports an error"),
        ("a.json", AT, r#"{"data": [{"a": 1}], "errors": [{"message": "quota"}]}"#, "quota"),
        ("a.json", AT, r#"{"data": null}"#, "no array at `records`"),
        ("a.json", AT, "\n<!DOCTYPE html><p>Sign in", "HTML"),
        ("a.xlsx", "", "<html></html>", "HTML"),
        ("a.json", "", "Too many requests", "Too many requests"),
        ("a", "", "Too many requests\n", "Too many requests"),
        ("a.csv.gz", "", "", "cut off"),
    ] {
        assert_refused(name, settings, content, message);
    }
    for (settings, content) in [("", " [ ] "), (AT, r#"{"data": [], "errors": [], "status": "ok"}"#)] {
        assert_ends(&project(Backend::Sqlite, "a.json", settings, content), "no_data", "no new rows");
    }
}

#[test]
fn a_sheets_totals_and_notes_are_set_aside() {
    for last in ["|=SUM(B2:B3)=3", "Overall|=SUM(B2:B3)=3", "\nGenerated by SAP"] {
        let sandbox = loaded(Backend::Sqlite, "a.xlsx", "", xlsx(&[("S", &format!("a|b\nx|1\ny|2\n{last}"))]));
        assert_eq!(rows(&sandbox), ["x|1", "y|2"], "{last}");
    }
}

#[test]
fn what_is_unclear_is_refused_with_its_place_and_remedy() {
    let words = "{\"n\":1.5}\n".repeat(5) + "\n{\"n\":\"oops\"}";
    for (name, content, message) in [
        ("a.json", r#"{"r": {"rows": [{"a": 1}]}, "more": [{"b": 1}]}"#.into(), r#"one of: "r.rows", "more""#),
        ("a.json", r#"[{"a": 1, "a": 2}]"#.into(), "twice"),
        ("a.json", "[{\"a\": 1},\n{\"a\": 2,}]".into(), "line 2: this is not valid JSON"),
        ("a.json", r#"[{"a": 1}] oops"#.into(), "not valid JSON"),
        ("a.json", "[[1, 2]]".into(), "`names`"),
        ("a.json", b"[{\"a\": \"caf\xe9\"}]".to_vec(), "encoding"),
        ("a.ndjson", words.into(), "line 7, column n: \"oops\" is not a number"),
        ("a.xlsx", xlsx(&[("S", &format!("a|b\n{}z|oops", "x|1.5\n".repeat(5)))]), "a.xlsx line 7, column b"),
        ("a.xlsx", xlsx(&[("S", "a|b\nx|=1+1")]), "no saved result"),
        ("a.xlsx", xlsx(&[("A", SHEET), ("B", SHEET)]), r#"set `sheet` to one of: "A", "B""#),
        ("a.zip", zip(&[("a.csv", CSV), ("b.csv", CSV)]), "(a.csv, b.csv); set `member`"),
    ] {
        assert_refused(name, "", content, message);
    }
    assert_refused("a.xlsx", "sheet = 'Bar'", xlsx(&[("Bars", SHEET)]), "did you mean `Bars`?");
}

#[test]
fn settings_read_one_object_arrays_and_quoted_numbers() {
    let one = loaded(Backend::Sqlite, "a.json", "records = '.'", r#"{"message": "hi", "code": 1}"#);
    assert_eq!(rows(&one), ["hi|1"]);
    let settings = "names = ['n', 'close']\ncolumns = { close = 'float' }\nnulls = ['-999']";
    let arrays = loaded(Backend::Sqlite, "a.json", settings, r#"[[1, "1.50"], [-999, "2.25"]]"#);
    assert_eq!(rows(&arrays), ["NULL|2.25", "1|1.5"]);
}

#[test]
fn a_broken_ndjson_line_can_be_set_aside() {
    let sandbox =
        loaded(Backend::Sqlite, "a.ndjson", "max_rejects = 2", "{\"n\":1}\n{\"m\":\n{\"n\":3}\n4\n{\"n\":5}\n");
    assert_eq!(sandbox.query("SELECT * FROM t"), ["1", "3", "5"]);
    let kept = sandbox.query("SELECT place, record FROM _etld_rejects ORDER BY serial");
    assert_eq!(kept, ["a.ndjson line 2|{\"m\":", "a.ndjson line 4|4"]);
}

#[test]
fn a_grown_file_is_never_appended_twice() {
    let (one, two) = ("{\"n\":1}\n", "{\"n\":2,\"m\":3}\n");
    let plain = loaded(Backend::Sqlite, "a.ndjson", "", one);
    plain.write("a.ndjson", [one, two].concat());
    assert_ends(&plain, "ok", "");
    assert_eq!(rows(&plain), ["1|NULL", "2|3"]);
    for grown in [gzip([one, two].concat()), [gzip(one), gzip(two)].concat()] {
        let packed = loaded(Backend::Sqlite, "a.ndjson.gz", "", gzip(one));
        packed.write("a.ndjson.gz", grown);
        assert_ends(&packed, "ok", "");
        packed.write("a.ndjson.gz", gzip([two, one].concat()));
        assert_ends(&packed, "failed", "set a `key`");
        assert_eq!(rows(&packed), ["1|NULL", "2|3"]);
    }
}

#[test]
fn the_same_records_in_other_bytes_load_once() {
    let first = "id,v\n1,10\n2,20\n";
    for mode in ["append", "replace"] {
        let sandbox = Sandbox::new(&config("in/*", &format!("mode = '{mode}'")));
        sandbox.write("in/a.csv", first);
        sandbox.write("in/b.csv.gz", gzip(first));
        assert_ends(&sandbox, "ok", "");
        sandbox.write("in/c.csv", first.replace('\n', "\r\n"));
        sandbox.write("in/d.csv", "V;ID\n10;1\n20;2");
        sandbox.write("in/e.xlsx", xlsx(&[("S", "id|v\n1|10\n2|20")]));
        assert_ends(&sandbox, "no_data", "nothing new");
        assert_eq!(rows(&sandbox), ["1|10", "2|20"]);
    }
}

#[test]
fn a_file_saved_again_or_rotated_gives_only_its_new_rows() {
    let sandbox = Sandbox::new(&config("in/*", ""));
    sandbox.write("in/a.csv", "id,v\n1,10\n");
    assert_ends(&sandbox, "ok", "");
    sandbox.write("in/a.csv", "id,v\r\n1,10\r\n");
    sandbox.write("in/b.csv", "id,v\n9,90\n");
    assert_ends(&sandbox, "ok", "");
    sandbox.write("in/a.csv", "id,v\n5,50\n1,10\n");
    assert_ends(&sandbox, "failed", "has changed");
    std::fs::remove_file(sandbox.path("in/a.csv")).unwrap();
    sandbox.write("in/a.csv.gz", gzip("id,v\n1,10\n2,20\n"));
    assert_ends(&sandbox, "ok", "");
    sandbox.write("in/c.csv", "id,v\r\n1,10\r\n2,20\r\n3,30\r\n");
    assert_ends(&sandbox, "failed", "begins with all of");
    assert_eq!(rows(&sandbox), ["1|10", "2|20", "9|90"]);
}

#[test]
fn a_json_number_keeps_its_spelling_in_a_text_column() {
    let sandbox = project(Backend::Sqlite, "a.json", "", r#"[{"id": 1.10, "v": 1.50}, {"id": 1e3, "v": 2}]"#);
    sandbox.query("CREATE TABLE t (id TEXT, v REAL)");
    assert_ends(&sandbox, "ok", "");
    assert_eq!(sandbox.query("SELECT id, v = 1.5 FROM t"), ["1.10|1", "1e3|0"]);
}

#[test]
fn one_time_in_nanoseconds_makes_its_column_text() {
    let (fine, whole) = ("2026-01-01T10:00:00.123456789Z", "2026-01-01T10:00:00Z");
    for count in [1, 3000] {
        let json = lines("", count, |_| format!(r#"{{"t":"{whole}"}}"#)) + &format!(r#"{{"t":"{fine}"}}"#);
        for (name, content) in [("a.ndjson", json), ("a.csv", lines("t", count, |_| whole.into()) + fine)] {
            let sandbox = loaded(Backend::Sqlite, name, "", content);
            assert_eq!(sandbox.query("SELECT DISTINCT t FROM t ORDER BY 1"), [fine, whole]);
        }
    }
}

#[test]
fn input_past_a_limit_is_refused_and_a_large_document_streams_under_a_memory_cap() {
    let endless = |start: &str, filler: &str| [gzip(start), gzip(filler.repeat(1 << 20)).repeat(1000)].concat();
    let wide = lines("", 2000, |n| format!(r#"{{"k{n}":1}}"#));
    let beside = format!(r#""{}","#, "x".repeat(1 << 20));
    let large = [gzip(r#"{"skipped":["#), gzip(beside).repeat(120), gzip(r#"0],"data":[{"n":1}]}"#)].concat();
    for (settings, content, outcome) in [
        ("", endless("[{\"a\":\"", "x"), "limit of 8 MB"),
        ("", endless("[{\"a\":", "["), "limit of 64 levels"),
        ("records = 'data'", endless("", "{\"a\":"), "limit of 64 levels"),
        ("", endless("PAR1\x15", " "), "limit of 256 MB"),
        ("", wide.into(), "limit of 1600 keys"),
        ("records = 'data'", large, "1 row (1 new)"),
    ] {
        let sandbox = project(Backend::Sqlite, "a.json.gz", settings, content);
        let capped = ["sh", "-c", "ulimit -d 100000 && exec \"$@\"", "sh"];
        sandbox.spawn(&mut sandbox.command(&capped, &["run"])).wait().expect_stdout(outcome);
    }
}

#[test]
fn any_json_array_in_a_record_reads_back_the_same() {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e30..1e30).prop_map(Value::from),
        r#"[ "\\\n\t\[\]{},:aé😀]{0,12}"#.prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(4, 24, 4, |inner| {
        let object = prop::collection::btree_map("[ a\"]{0,3}", inner.clone(), 0..4).prop_map(|members| json!(members));
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), object]
    });
    let values = prop::collection::vec(value, 3000).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let records: Vec<_> = values.iter().map(|value| json!({"list": [value], "text": format!(" {value}")})).collect();
    let document = serde_json::to_string_pretty(&json!({"before": values, "data": records})).unwrap();
    let sandbox = loaded(Backend::Sqlite, "a.json", "records = 'data'", document);
    let expected: Vec<_> = values.iter().map(|value| format!("[{value}]| {value}")).collect();
    assert_eq!(sandbox.query("SELECT list, text FROM t ORDER BY rowid"), expected);
}
