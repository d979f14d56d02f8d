//! The `load` kind reads a file as its author meant it, or says why it cannot.

use crate::load::{fails, inbox, lines, loads, rows};
use crate::support::{Backend, assert_contains};

const CLEAN: &str = "symbol,date,adj_close,volume\nAAA,2026-01-31,1234.56,1000000\nNA,2026-02-01,7.5,2500\n";

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_file_as_people_save_it_gives_the_same_table_as_a_clean_one() {
    let spelled = [
        CLEAN.to_owned(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\r\n"),
        CLEAN.replace('\n', "\n\n,,,\n"),
        format!("\u{feff}{}", CLEAN.trim_end()),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Prices, January 2026\n\n{CLEAN}"),
        format!("Prices,,,\nExported:,2026-02-02,,\n{CLEAN}"),
        CLEAN.replace("NA,", "symbol,date,adj_close,volume\nNA,"),
        CLEAN.replace("NA,", "\u{feff}\"Symbol\",\"DATE\",adj_close,Volume\nNA,"),
        "Volume, Adj Close ,DATE,Symbol\n\"1,000,000\", \"1,234.56\",31 Jan 2026,AAA\n\"2,500\",7.5,1 Feb 2026,NA"
            .to_owned(),
        "symbol;date;adj close;volume\nAAA;31/01/2026;1.234,56;1.000.000\nNA;01/02/2026;7,5;2.500\n".to_owned(),
    ];
    for file in spelled.map(String::into_bytes).into_iter().chain([utf16(&format!("\u{feff}{CLEAN}"))]) {
        let sandbox = inbox(Backend::Sqlite, "");
        loads(&sandbox, "a", &file);
        let (table, file) =
            (sandbox.query("SELECT symbol, date, adj_close, volume FROM t"), String::from_utf8_lossy(&file));
        assert_eq!(table, ["AAA|2026-01-31|1234.56|1000000", "NA|2026-02-01|7.5|2500"], "{file}");
        let types = sandbox.query("SELECT type FROM pragma_table_info('t') ORDER BY name");
        assert_eq!(types, ["REAL", "DATE", "TEXT", "INTEGER"], "{file}");
    }
}

#[test]
fn what_a_file_cannot_settle_names_the_setting_that_does() {
    let cases: [(&[u8], _, _); 9] = [
        (b"item,day\nfig,01/02/2026\n", "date_order = 'dmy'", "fig|2026-02-01"),
        (b"item,day\nfig,31-01-26\n", "date_order = 'dmy'", "fig|2026-01-31"),
        (b"item,n\nfig,\"1,234\"\n", "decimal = ','", "fig|1.234"),
        (b"item;n\nfig;1.234\n", "decimal = ','", "fig|1234"),
        (b"item,n\ncaf\xe9,1\n", "encoding = 'windows-1252'", "café|1"),
        (&utf16("item,n\nfig,1\n"), "encoding = 'utf-16le'", "fig|1"),
        (b"fig,1\n", "names = ['item', 'n']", "fig|1"),
        (b"item,2025\nfig,1\n", "header_line = 1", "fig|1"),
        (b"item,n\nfig,soon\npear,1.5\nyam,2\nyew,3\nyuzu,4\nzest,5\n", "nulls = 'soon'", "fig|NULL"),
    ];
    for (file, setting, first_row) in cases {
        assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", file), setting.split(' ').next().unwrap());
        let sandbox = inbox(Backend::Sqlite, setting);
        loads(&sandbox, "a", file);
        assert_eq!(rows(&sandbox)[0], first_row);
    }
}

#[test]
fn an_ambiguous_value_is_never_set_aside_as_a_bad_row() {
    let sandbox = inbox(Backend::Sqlite, "max_rejects = 5");
    assert_contains(&fails(&sandbox, "a", "item,day\nfig,01/01/2026\npear,01/02/2026\n"), "date_order");
}

on_both_databases! {
    fn a_value_late_in_a_file_counts_as_much_as_an_early_one(backend) {
        let sandbox = inbox(backend, "");
        let early = lines("id,n,code,serial,day,late,", 30_000, |id| format!("{id},1,2,3,01/02/2026,,"));
        loads(&sandbox, "a", early + "30000,1.5,007,12345678901234567890,31/01/2026,5,x\n");
        let last = sandbox.query("SELECT * FROM t WHERE id = 30000");
        assert_eq!(last, ["30000|1.5|007|12345678901234567890|2026-01-31|5|x"]);
        assert_eq!(sandbox.query("SELECT count(*) FROM t WHERE day = '2026-02-01'"), ["30000"]);
    }

    fn one_stray_word_fails_the_load_with_its_place_and_nothing_is_written(backend) {
        let sandbox = inbox(backend, "");
        sandbox.write("inbox/a.csv", "item,n\nfig,1\n");
        let file = lines("item,n", 3000, |n| format!("fig,{n}")) + "\r\n\"two\r\nlines\",1\rpear,oops\n";
        assert_contains(&fails(&sandbox, "b", file), "inbox/b.csv line 3005, column n: \"oops\" is not a number");
        assert!(!sandbox.database.tables().contains(&"t".to_owned()));
    }
}

#[test]
fn a_code_does_not_lose_its_zeros_to_a_column_that_began_with_numbers() {
    let sandbox = inbox(Backend::Sqlite, "");
    loads(&sandbox, "a", "town,zip\nAustin,73301\n");
    assert_contains(&fails(&sandbox, "b", "town,zip\nHoltsville,00501\n"), "\"00501\" would lose its start");
}

#[test]
fn quotes_keep_what_they_hold() {
    let sandbox = inbox(Backend::Sqlite, "");
    loads(&sandbox, "a", "n,text\n1,\" a,\"\"b\"\"\nc \"\n2,\"Big\" Joe\n3,5\" nail\n");
    assert_eq!(rows(&sandbox), ["1| a,\"b\"\nc ", "2|\"Big\" Joe", "3|5\" nail"]);
}

#[test]
fn a_broken_or_oversized_file_is_refused_with_its_cause() {
    let sandbox = inbox(Backend::Sqlite, "");
    for (file, cause) in [
        ("n,text\n1,\"open\n2,b\n3,c\n".to_owned(), "line 2: a quote opens here"),
        ("n,text\n1,\"open\n2,\"b\"\n3,c\n".to_owned(), "line 2: a quote opens here"),
        ("n,a,b\n1,x,y\n2,x".to_owned(), "line 3: \"2,x\" has 2 fields"),
        ("a,b\nx,y,z\nu,v,w\n".to_owned(), "line 2: \"x,y,z\" has 3 fields"),
        ("<!DOCTYPE html>\n<p>Sign in, please</p>\n".to_owned(), "HTML"),
        ("{\"error\": \"quota\", \"code\": 1}".to_owned(), "JSON"),
        (format!("n,text\n1,{}\n", "x".repeat(9 << 20)), "line 2: the row is longer than the limit of 8 MB"),
        ("a,".repeat(2000), "limit of 1600 fields"),
    ] {
        assert_contains(&fails(&sandbox, "a", file), cause);
    }
}

#[test]
fn a_company_called_total_is_data() {
    let long = lines("name,n", 5000, |n| format!("fig,{n}")) + "Total,7000\n";
    for file in [
        "name,n\nShell,10\nBP,20\nTotal,25\n",
        "name,id,n\nShell,1,10\nBP,2,20\nTotal,3,25\n",
        "name,note,n\nShell,,10\nBP,x,20\nTotal,,25\n",
        "name,land,n\nShell,UK,10\nBP,UK,20\nTotal Energies,,25\n",
        "name,n\nShell,10\nBP,20\nTotal,30\nEni,5\n",
        "name,n\n\nShell,10\n\nBP,20\n\nTotal SA,\n",
        &long,
    ] {
        let sandbox = inbox(Backend::Sqlite, "");
        loads(&sandbox, "a", file);
        assert_eq!(sandbox.query("SELECT count(*) FROM t WHERE name LIKE 'Total%'"), ["1"], "{file}");
    }
}

#[test]
fn codes_are_not_taken_for_numbers() {
    let sections = "section,title\n1.1,a\n1.10,b\n";
    assert_contains(&fails(&inbox(Backend::Sqlite, "key = 'section'\nmax_rejects = 5"), "a", sections), "`columns`");
    let listed = inbox(Backend::Sqlite, "key = 'section'\ncolumns = { section = 'text' }");
    loads(&listed, "a", sections);
    assert_eq!(rows(&listed), ["1.1|a", "1.10|b"]);
    let later = inbox(Backend::Sqlite, "key = 'section'");
    loads(&later, "a", "section,title\n1.1,a\n");
    assert_contains(&fails(&later, "b", "section,title\n1.10,b\n"), "could be a code");

    let hosts = inbox(Backend::Sqlite, "");
    loads(&hosts, "a", "ip,load\n192.168.100.200,1.250\n172.217.169.110,0.5\n");
    assert_eq!(rows(&hosts), ["172.217.169.110|0.5", "192.168.100.200|1.25"]);
    let dotted = "n,item\n123.456.789,fig\n";
    assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", dotted), "could be a code");
    for settings in ["decimal = ','", "columns = { n = 'integer' }"] {
        let sandbox = inbox(Backend::Sqlite, settings);
        loads(&sandbox, "a", dotted);
        assert_eq!(rows(&sandbox), ["123456789|fig"]);
    }
}
