"""Reads the files that tests/suite/export.rs wrote, with other people's readers, and holds them to the rows given."""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

NAMES = ["id", "note", "price", "ratio", "paid", "day", "seen", "sent"]
ROWS = [
    (
        1,
        'São "Paulo", a;b\nline 😀',
        Decimal("-1234.50"),
        0.1,
        True,
        date(2027, 1, 31),
        datetime(2027, 1, 31, 16, 5, 0, 250000),
        datetime(2027, 1, 31, 19, 5, tzinfo=UTC),
    ),
    (2, "007", Decimal("0.05"), 1e-7, False, date(1970, 1, 1), datetime(1999, 12, 31, 23, 59, 59), None),
    (3, "+55 11 5555-0100", None, None, None, None, None, None),
    (4, None, Decimal("9999999999.99"), -2.5e20, None, None, None, None),
]
IS_SQLITE = sys.argv[1] == "Sqlite"


def check(reader, names, rows, expected=ROWS):
    """A float stands for a decimal wherever a format or a database has no decimals."""

    def plain(row):
        return [float(cell) if isinstance(cell, Decimal) else cell for cell in row]

    assert list(names) == NAMES, (reader, names)
    assert [plain(row) for row in rows] == [plain(row) for row in expected], (reader, rows)


for file in ["out.parquet", "out.csv", "out.csv.gz", "out.ndjson", "out.ndjson.gz"]:
    query = f"FROM '{file}'"
    if "ndjson" in file:
        query = f"SELECT * REPLACE (seen::timestamp AS seen, sent::timestamp AT TIME ZONE 'UTC' AS sent) {query}"
    read = duckdb.sql(query)
    check(f"DuckDB, {file}", read.columns, read.fetchall())

parquet = pyarrow.parquet.read_table("out.parquet")
csv = pyarrow.csv.read_csv(
    "out.csv",
    parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
    convert_options=pyarrow.csv.ConvertOptions(strings_can_be_null=True),
)
for reader, table in [("pyarrow, Parquet", parquet), ("pyarrow, CSV", csv)]:
    check(reader, table.column_names, [row.values() for row in table.to_pylist()])
assert pyarrow.json.read_json("out.ndjson")["note"].to_pylist() == [row[1] for row in ROWS]
types = [str(field.type) for field in parquet.schema]
price = "decimal128(38, 2)" if IS_SQLITE else "decimal128(12, 2)"
assert types == ["int64", "string", price, "double", "bool", "date32[day]", "timestamp[us]", "timestamp[us, tz=UTC]"]
assert parquet["price"].to_pylist() == [row[2] for row in ROWS]
assert pyarrow.parquet.read_table("empty.parquet").column_names == NAMES


def as_in_excel(cell):
    if isinstance(cell, datetime):
        return cell.replace(tzinfo=None)
    return datetime(cell.year, cell.month, cell.day) if isinstance(cell, date) else cell


header, *rows = openpyxl.load_workbook("out.xlsx").active.values
check("openpyxl", header, rows, [[as_in_excel(cell) for cell in row] for row in ROWS])
assert list(openpyxl.load_workbook("empty.xlsx").active.values) == [tuple(NAMES)]
cells = openpyxl.load_workbook("texts.xlsx").active[2]
assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
    (text, "s", None) for text in ["=1+1", "{=A1}", "https://example.com", "9007199254740993"]
]
