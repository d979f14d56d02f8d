//! Archives, workbooks and Parquet files past a limit of size are refused.

use parquet::data_type::ByteArrayType;

use super::fixtures::{column, parquet, parquet_stating, xlsx, zip, zip_stating};
use super::{CSV, SHEET, assert_refused, bars_parquet};

#[test]
fn a_file_that_would_unpack_past_the_limit_is_refused_unread() {
    let workbook = || xlsx(&[("S", SHEET)]);
    assert_refused("a.zip", "", zip_stating(zip(&[("a.csv", CSV)]), 257 << 20), "limit of 256 MB");
    assert_refused("a.xlsx", "", zip_stating(workbook(), 257 << 20), "limit of 256 MB");
    assert_refused("a.xlsx", "", zip_stating(workbook(), 129 << 20), "limit of 128 MB");
    assert_refused("a.xlsx", "", zip_stating(workbook(), 9), "a.xlsx is cut off, damaged");
    assert_refused("a.parquet", "", parquet_stating(bars_parquet(), 257 << 20), "limit of 256 MB");
}

#[test]
fn a_huge_cell_is_refused_before_the_workbook_is_read() {
    let in_runs = format!("{}</t><t>", "x".repeat(1 << 20)).repeat(9);
    for cell in ["x".repeat(9 << 20), in_runs] {
        assert_refused(
            "a.xlsx",
            "",
            xlsx(&[("S", &format!("a|b\n1|{cell}"))]),
            "a cell that is longer than the limit of 8 MB",
        );
    }
}

#[test]
fn a_parquet_row_that_is_too_long_or_too_wide_is_refused() {
    let long = parquet("required binary a (STRING);", 1, |group, _| {
        column::<ByteArrayType>(group, &[vec![b'x'; 9 << 20].into()], &[]);
    });
    assert_refused("a.parquet", "", long, "limit of 8 MB");
    let fields: String = (0..1601).map(|n| format!("required int32 c{n};")).collect();
    assert_refused("a.parquet", "", parquet(&fields, 0, |_, _| {}), "limit of 1600 columns");
}
