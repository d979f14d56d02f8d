//! A file's separator, header, body and footer are found with no settings, or the load asks, and its advice works.

use crate::load::{config, ends, fails, inbox, lines, loads, rows, runs_clean, runs_with_warning};
use crate::load_formats::fixtures::{xlsx, xlsx_with};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

fn columns(sandbox: &Sandbox) -> String {
    sandbox.query("SELECT name FROM pragma_table_info('t')").join(" ")
}

/// Each case is a file, its columns, its rows, and what the summary says.
const ORDINARY: [(&str, &str, &str, &str); 45] = [
    (
        "IBAN;XX00 1234\nHolder;Kim Lee\nBank;Example\nPeriod;December\n\nDay;Payee;Amount\n01.12.2026;Shop;-1.234,56\n\nClosing balance:;4,00 EUR\n",
        "day payee amount",
        "2026-12-01|Shop|-1234.56",
        "set aside line 9 (\"Closing balance:\")",
    ),
    (
        "Index of 25/03/26\nCode;Kind;Count;Share\nAA3;ON NM;1.300.000;65,000;\nBB4;PN;700.000;35,000;\nTheoretical Total;;2.000.000;100,000\nDivisor;;9,87654\n",
        "code kind count share",
        "AA3|ON NM|1300000|65 BB4|PN|700000|35",
        "line 6 (\"Divisor\")",
    ),
    (
        "Run 7 by Kim,Taken Monday, March 2\nwave,level\n1.5,9.5\n",
        "wave level",
        "1.5|9.5",
        "skipped the title above line 2",
    ),
    ("Cities\nname,land\nRome,Italy\nOslo,Norway\n", "name land", "Oslo|Norway Rome|Italy", "skipped the title"),
    ("# made by a logger\n# version: 2\nt,v\n1,2\n# restarted\n3,4\n", "t v", "1|2 3|4", "set aside line 5"),
    (",Cups a day,\nTown,Tea,Coffee\nAsh,1,2\nElm,3,4\n", "town tea coffee", "Ash|1|2 Elm|3|4", "skipped the title"),
    (
        "North,,South,\nlow,high,low,high\n1,2,3,4\n",
        "north_low north_high south_low south_high",
        "1|2|3|4",
        "joined 2 header rows",
    ),
    ("depth,mass\n(m),(kg)\n1,2\n", "depth_m mass_kg", "1|2", "joined 2 header rows"),
    (
        "Price,Close,Close\nTicker,AA,BB\nDate,,\n2026-01-02,1.5,2.5\n2026-01-05,1.5,3.5\n",
        "date close_aa close_bb",
        "2026-01-02|1.5|2.5 2026-01-05|1.5|3.5",
        "joined",
    ),
    ("id|name\n--|----\n1|fig\n2|pear\n(2 rows)\n", "id name", "1|fig 2|pear", "2 rows, as the source states"),
    ("land,2024,2025\nA,1.5,2\nB,3.5,4\n", "land 2024 2025", "A|1.5|2 B|3.5|4", ""),
    ("land,2025\nA,1\nB,2\nC,3\n", "land 2025", "A|1 B|2 C|3", ""),
    ("id,name,yes,no\n1,Ash\n2,Bay\n", "id name yes no", "1|Ash|NULL|NULL 2|Bay|NULL|NULL", "rows end after \"name\""),
    (
        "name,code,n\nAsh,10,1\nBay,X/7,2b\nCob,20,8\nDew,30,9\n",
        "name code n",
        "Ash|10|1 Bay|X/7|2b Cob|20|8 Dew|30|9",
        "code is text, as it has \"X/7\"",
    ),
    ("  x    y  name\n1.5    2  fig\n10.5  20  pear\n", "x y name", "1.5|2|fig 10.5|20|pear", ""),
    ("day,n\n2026-03-14,1\n2026-03-15,2\nTotal,7\n", "day n", "2026-03-14|1 2026-03-15|2", "set aside line 4"),
    ("day,n\n2026-03-14,1\nSource: a survey, 2026, revised\n", "day n", "2026-03-14|1", "set aside line 3"),
    (
        "group,item,n\nIn:,,\n,Sales,10\n,Fees,5\n,Total In,15\nOut:,,\n,Rent,7\n,Total Out,7\nClosing balance,,8\n",
        "group item n",
        "NULL|Fees|5 NULL|Rent|7 NULL|Sales|10",
        "and 2 more, as totals or notes",
    ),
    (
        "zone,town,n\nN,a,1\nN,b,2\nN Total,,3\nS,c,4\nS Total,,4\nGrand Total,,7\n",
        "zone town n",
        "N|a|1 N|b|2 S|c|4",
        "line 7",
    ),
    ("town,n\nAsh,10\nBay,20\nGrand Rapids,30\n", "town n", "Ash|10 Bay|20 Grand Rapids|30", ""),
    ("name,n\nShell,1\nBP,2\nTotal,3\nEni,4\n", "name n", "BP|2 Eni|4 Shell|1 Total|3", "as data, not as totals"),
    (
        "dept,name,n\nA,Al,1\nA,Bo,2\nA,Total,3\nB,Cy,4\nB,Di,5\nB,Total,9\n",
        "dept name n",
        "A|Al|1 A|Bo|2 B|Cy|4 B|Di|5",
        "line 4",
    ),
    ("page,views,rate\na,1,40%\nb,3,50%\n,4,45%\n", "page views rate", "a|1|0.4 b|3|0.5", "set aside line 4"),
    ("zone,x,y\nA,1,2\nB,4,7\nC,9,3\nAll,14,12\n", "zone x y", "A|1|2 B|4|7 C|9|3", "set aside line 5"),
    ("name,x\nA,60\nB,80\nC,73\nAverage,71\n", "name x", "A|60 B|80 C|73", "set aside line 5"),
    (
        "day,text,n,left\n2026-03-01,Tea,1,9\n2026-03-31,Closing balance,,9\n",
        "day text n left",
        "2026-03-01|Tea|1|9",
        "line 3",
    ),
    ("day;text;n\n13.03.2026;Tea;1\nKontostand;;9\n", "day text n", "2026-03-13|Tea|1", "set aside line 3"),
    ("video,views\nTotal,7\na,3\nb,4\n", "video views", "a|3 b|4", "set aside line 2"),
    ("item,n\nPan,2\nTotal,2\n", "item n", "Pan|2", "set aside line 3"),
    (
        ",day,n\nCash,,\n,2026-03-01,1\n,2026-03-02,2\nTotal for Cash,,3\n",
        "day n",
        "2026-03-01|1 2026-03-02|2",
        "line 2",
    ),
    (
        "+----+------+\n| id | name |\n+----+------+\n|  1 | Al   |\n|  2 | Bo   |\n+----+------+\n",
        "id name",
        "1|Al 2|Bo",
        "",
    ),
    ("UF;Ano\nUF;2021\nAcre;906\nBahia;14\n", "uf ano_2021", "Acre|906 Bahia|14", "joined"),
    (",0\na,1.5\nb,2.5\n", "column_1 0", "a|1.5 b|2.5", ""),
    ("name,sort code\nAl,20-11-14\nBo,09-01-28\n", "name sort_code", "Al|20-11-14 Bo|09-01-28", ""),
    ("name;n\nLee, Kim;1,5\nRoe, Jo;2,5\n", "name n", "Lee, Kim|1.5 Roe, Jo|2.5", ""),
    ("id,name,amount\n,,$\n1,Ash,1.5\n2,Bay,2.5\n", "id name amount", "1|Ash|1.5 2|Bay|2.5", "joined 2 header rows"),
    (
        "n,kind,sum,day\n1,fee,5,2026-01-02\n2,fee,6,2026-01-03\n3,fee,7,2026-01-04\n,Opening amount,,\n,Closing amount,9,\n",
        "n kind sum day",
        "1|fee|5|2026-01-02 2|fee|6|2026-01-03 3|fee|7|2026-01-04",
        "set aside line 5",
    ),
    ("town,n\nAsh,1\nElm,2\n=====\nFootnotes\n1 - Counted in May\n", "town n", "Ash|1 Elm|2", "set aside line 4"),
    ("name,fix version\nAsh,1.10\nBay,1.1\n", "name fix_version", "Ash|1.10 Bay|1.1", ""),
    (
        "n,name,born,died\n1,Ash,1901\n2,Bay,1902,1990\n3,Cy,1903\n4,Dee\n5,Eve,1905,1999\n",
        "n name born died",
        "1|Ash|1901|NULL 2|Bay|1902|1990 3|Cy|1903|NULL 4|Dee|NULL|NULL 5|Eve|1905|1999",
        "rows end after",
    ),
    (
        "day,kind,sum\nPosted items\n2026-01-02,fee,1.5\n2026-01-03,fee,2.5\n",
        "day kind sum",
        "2026-01-02|fee|1.5 2026-01-03|fee|2.5",
        "set aside line 2",
    ),
    ("Land;Zahl\nOst;3\nWest;4\nInsgesamt;7\n______\n© Amt, 2026\n", "land zahl", "Ost|3 West|4", "Insgesamt"),
    (
        "Tag;An;Text;Umsatz\n30.03.2026;Kim;Lohn;5,00\n17.03.2026;Lee;Brot;2,00\n\n01.03.2026;;Anfangssaldo;1,00\n31.03.2026;;Endsaldo;4,00\n",
        "tag an text umsatz",
        "2026-03-17|Lee|Brot|2 2026-03-30|Kim|Lohn|5",
        "set aside line 5",
    ),
    (
        "clip,title,views\nTotal,,35\naB3,Intro,20\nxY9,Next,10\n",
        "clip title views",
        "aB3|Intro|20 xY9|Next|10",
        "set aside line 2",
    ),
    (
        "id,day,kind,who,note,amount,opening,closing\n,,,,,,0,\n1,2026-01-02,a,Kim,x,5,,\n2,2026-01-03,b,Lee,y,6,,\n,,,,,,,11\n",
        "id day kind who note amount opening closing",
        "1|2026-01-02|a|Kim|x|5|NULL|NULL 2|2026-01-03|b|Lee|y|6|NULL|NULL",
        "set aside line 2",
    ),
];

#[test]
fn ordinary_files_load_with_no_setting_and_no_warning() {
    for (file, names, table, said) in ORDINARY {
        let sandbox = inbox(Backend::Sqlite, "");
        sandbox.write("inbox/a.csv", file);
        assert_contains(&runs_clean(&sandbox), said);
        assert_eq!((columns(&sandbox), rows(&sandbox).join(" ")), (names.to_owned(), table.to_owned()), "{file}");
    }
}

#[test]
fn a_sheet_is_read_as_its_csv_is() {
    for (file, names, table, _) in [5, 6, 10, 15, 17, 18].map(|case| ORDINARY[case]) {
        let sandbox = Sandbox::new(&config("a.xlsx", ""));
        sandbox.write("a.xlsx", xlsx(&[("a", &file.replace(',', "|"))]));
        runs_clean(&sandbox);
        assert_eq!((columns(&sandbox), rows(&sandbox).join(" ")), (names.to_owned(), table.to_owned()), "{file}");
    }
}

#[test]
fn where_a_careful_reader_would_ask_each_piece_of_advice_gives_its_table() {
    let two_tables = "a,b,c\nx,1,2\ny,3,4\nz,5,6\n\nk,l,m,n\n".to_owned() + &"p,1,2,3\n".repeat(5);
    let two_headers = "q1,q2\nAge,Height\n30,170\n40,180\n";
    for (file, advice, settings, first_row) in [
        ("Shop,food,$12.40\nBus,travel,$30.00\n", "`names`", "names = ['a', 'b', 'c']", "Bus|travel|30"),
        (
            "My list\n\nfig,1\npear,2\n",
            "`names` and set header_line = 3",
            "names = ['a', 'b']\nheader_line = 3",
            "fig|1",
        ),
        ("Ash,food\nBay,food\nCob,food\n", "looks like data", "names = ['a', 'b']", "Ash|food"),
        ("a,b\nx,y,z\nu,v,w\n", "`names` and set header_line = 2", "names = ['i', 'a', 'b']\nheader_line = 2", "u|v|w"),
        ("a,b;c\nx,y;z\n", "set delimiter = \";\" or \",\"", "delimiter = ';'", "x,y|z"),
        (two_headers, "header_line = 2 for the names", "header_line = 2", "30|170"),
        (two_headers, "header_line = 1 and header_rows = 2", "header_line = 1\nheader_rows = 2", "30|170"),
        (two_headers, "only header_line = 1 if the second is data", "header_line = 1", "30|170"),
        (
            "Title,Prices\nCode,X1\nUnit,Index\nNotes,\n2001,1.5\n2002,2.5\n",
            "`names` and set header_line = 5",
            "names = ['a', 'b']\nheader_line = 5",
            "2001|1.5",
        ),
        (
            "x y\na 1 2\nb 3 4\nc 5 6\n",
            "`names` and set header_line = 2",
            "names = ['a', 'x', 'y']\nheader_line = 2",
            "a|1|2",
        ),
        (&two_tables, "set header_line = 6", "header_line = 6", "p|1|2|3"),
    ] {
        assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", file), advice);
        let sandbox = inbox(Backend::Sqlite, settings);
        loads(&sandbox, "a", file);
        assert_eq!(rows(&sandbox)[0], first_row, "{file}");
    }
}

#[test]
fn totals_are_set_aside_unless_they_are_said_to_be_data() {
    let long = lines("name,n", 5000, |n| format!("fig,{n}")) + "Total,12497500\n";
    for (file, data) in [
        ("Nome;Valor\na;1,50\nb;2,50\nTotal;4,00\n", 2),
        ("a,b,v\nx,y,1\nz,w,2\n,Total,3\n", 2),
        ("name,x,n\nbob,a,1\nann,b,2\nSubtotal,,3\ncy,a,4\nSubtotal,,4\nTotal geral,,7\n", 3),
        ("name,n,mean\nbob,$10,1.5\nann,$20,2.5\nTOTAL:,$30,2\n", 2),
        ("name,n\nbob,1\nann,5\n,6\n", 2),
        ("name,n\nbob,1\nann,5\n,\nGenerated on Monday,\nPage one,\n", 2),
        (&long, 5000),
    ] {
        let sandbox = inbox(Backend::Sqlite, "");
        assert_contains(&loads(&sandbox, "a", file), "as totals or notes");
        assert_eq!(rows(&sandbox).len(), data, "{file}");
        for settings in ["keep_totals = true", "header_line = 1"] {
            let sandbox = inbox(Backend::Sqlite, settings);
            assert_lacks(&loads(&sandbox, "a", file), "set aside");
            assert!(rows(&sandbox).len() > data);
        }
    }
}

#[test]
fn a_last_row_that_is_cut_short_is_no_footer() {
    for last in ["2026-03-16,Gra", "2026-0", "2026-03-16"] {
        let file = format!("day,town,n\n2026-03-14,Ash,1\n2026-03-15,Bay,2\n{last}");
        assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", file), "line 4");
    }
    assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", "town,n\nAsh,1\nBay,2\nGrand Rap"), "line 4");
}

#[test]
fn a_file_that_grows_above_its_footer_is_appended_once() {
    let sandbox = inbox(Backend::Sqlite, "");
    loads(&sandbox, "a", "day,n\n2026-03-14,1\nTotal,1\n");
    loads(&sandbox, "a", "day,n\n2026-03-14,1\n2026-03-15,2\nTotal,3\n");
    assert_eq!(rows(&sandbox), ["2026-03-14|1", "2026-03-15|2"]);
}

#[test]
fn a_footer_that_is_a_table_or_states_more_rows_warns() {
    let body = lines("day,n,a,b", 9, |n| format!("2026-03-1{n},1,2,3"));
    for (footer, warning) in
        [("\nFees,cost,tax\ncard,1,2\nwire,3,4\n", "may be another"), ("(12 rows)\n", "states 12 records")]
    {
        let sandbox = inbox(Backend::Sqlite, "");
        sandbox.write("inbox/a.csv", body.clone() + footer);
        runs_with_warning(&sandbox, warning);
    }
}

#[test]
fn what_many_files_have_in_common_is_said_once() {
    let sandbox = inbox(Backend::Sqlite, "");
    (1..=3).for_each(|n| sandbox.write(format!("inbox/{n}.csv"), format!("A title\n\nid,n\n{n},1\n")));
    let summary = runs_clean(&sandbox);
    assert_eq!(summary.matches("skipped the title").count(), 1);
    assert_contains(&summary, "likewise in 2 more files");
}

#[test]
fn a_file_with_no_table_loads_nothing() {
    let sandbox = inbox(Backend::Sqlite, "");
    for file in [
        "EXPORT;;\nAccount;Day;Amount\n",
        "Day;Amount\nNo transactions found\n",
        "item,n,m\nNo data,,\n",
        "item,n\nTotal,0\n",
    ] {
        sandbox.write("inbox/a.csv", file);
        ends(&sandbox, "no_data");
    }
    for (file, kind) in
        [("OFXHEADER:100\n\n<OFX>\n", "OFX"), ("!Type:Bank\nD1/2/26\n^\n", "QIF"), (":20:X\n:25:1,5\n", "MT940")]
    {
        assert_contains(&fails(&sandbox, "a", file), kind);
    }
}

#[test]
fn a_workbook_whose_formulas_were_never_computed_is_refused() {
    let sandbox = Sandbox::new(&config("a.xlsx", ""));
    let workbook =
        |result| xlsx_with(&[("a", &format!("n|twice\n1|=A2*2={result}"))], r#"<calcPr fullCalcOnLoad="1"/>"#);
    sandbox.write("a.xlsx", workbook(0));
    assert_contains(&ends(&sandbox, "failed"), "line 2: a formula has no saved result");
    sandbox.write("a.xlsx", workbook(2));
    runs_clean(&sandbox);
}

#[test]
fn the_only_array_of_records_in_a_document_is_loaded_and_named() {
    let sandbox = Sandbox::new(&config("a.json", "key = 'id'"));
    sandbox
        .write("a.json", r#"{"meta": {"total_count": 1, "tags": ["x"]}, "errors": [], "hits": [{"id": 1, "n": 2}]}"#);
    let summary = runs_clean(&sandbox);
    assert_contains(&summary, "read the records in \"hits\"");
    assert_contains(&summary, "1 row, as the source states");
    sandbox.write("a.json", r#"{"hits": []}"#);
    ends(&sandbox, "no_data");
    for document in [r#"{"a": [{"id": 1}], "b": [{"id": 2}]}"#, r#"{"a": [], "b": [{"id": 2}]}"#] {
        sandbox.write("a.json", document);
        assert_contains(&ends(&sandbox, "failed"), "one of: \"a\", \"b\"");
    }
    assert_eq!(rows(&sandbox), ["1|2"]);
}

#[test]
fn a_bad_byte_in_a_declared_encoding_fails_with_its_line() {
    let mut file: Vec<u8> = "\u{feff}a,b\n1,x\n2,".encode_utf16().flat_map(u16::to_le_bytes).collect();
    file.extend([0x00, 0xd8, b'\n', 0x00]);
    assert_contains(&fails(&inbox(Backend::Sqlite, ""), "a", file), "line 3: these bytes are not text");
}

#[test]
fn following_the_advice_to_list_names_gives_the_table() {
    for (name, file, settings, table) in [
        ("a.json", r#"[["NAME","Pop"],["Ash",5],["Bay",7]]"#, &["names=['name','pop']"][..], &["Ash|5", "Bay|7"][..]),
        (
            "a.csv",
            "code,alias\nA1,x\nB2,y,z\nC3,w\n",
            &["names=['code','a','b']", "header_line=2"],
            &["A1|x|NULL", "B2|y|z", "C3|w|NULL"],
        ),
    ] {
        let sandbox = Sandbox::new("");
        sandbox.write(name, file);
        let load = vec!["load", name, "--into", "t"];
        sandbox.etld(&load).expect_code(1).expect_stderr("`names`");
        sandbox.etld(&[load, settings.iter().flat_map(|setting| ["--set", setting]).collect()].concat()).expect_code(0);
        assert_eq!(sandbox.query("SELECT * FROM t"), table);
    }
}
