"""The workloads and their targets."""

from dataclasses import dataclass

from load.inputs import Data, Input, articles, bars, corrections, revised, whole, wide

FIRST, AGAIN, TOP_UP, EXISTING = "first load", "re-load", "500 more", "into an empty table"
MAX_MEGABYTES = 48
#: How many times as fast as a peer etld should be on a million bars, by database and peer.
TARGETS = {
    ("sqlite", "sqlite3"): {FIRST: 2.5, AGAIN: 2.0, EXISTING: 2.5},
    ("sqlite", "duckdb"): {FIRST: 2.0, AGAIN: 2.0},
    ("sqlite", "dlt"): {FIRST: 10.0, AGAIN: 10.0},
    ("postgres", "psql"): {FIRST: 1.25, AGAIN: 2.0, EXISTING: 1.25},
    ("postgres", "dlt"): {FIRST: 2.5, AGAIN: 4.0},
}
#: The same for 500 rows into ten million, against dlt's time for the case `small`.
TOP_UP_TARGET = 10.0

OURS = ("etld", "pipeline")
EVERY = (*OURS, "sqlite3", "psql", "psql-tuned", "duckdb", "dlt")
#: The two shells do not read JSON.
JSON_READERS = (*OURS, "duckdb", "dlt")


@dataclass(frozen=True)
class Case:
    name: str
    #: Loaded one after another into one table.
    phases: dict[str, Input]
    tools: tuple[str, ...]
    has_targets: bool = False
    databases: tuple[str, ...] = ("sqlite", "postgres")


def twice(data: Data, format: str) -> dict[str, Input]:
    return {FIRST: whole(data, format), AGAIN: revised(data, format)}


BY_KEY, BY_DATE = bars(1000, 1000), bars(1000, 1000, by_date=True)
HUGE, HUGE_BY_DATE = bars(4000, 2500), bars(4000, 2500, by_date=True)
CASES = [
    Case("csv", twice(BY_KEY, "csv"), EVERY, has_targets=True),
    Case("csv-by-date", twice(BY_DATE, "csv"), EVERY, has_targets=True),
    Case("existing", {EXISTING: whole(BY_DATE, "csv")}, (*OURS, "sqlite3", "psql"), has_targets=True),
    Case("ndjson", twice(BY_KEY, "ndjson"), JSON_READERS, has_targets=True),
    Case("ndjson-by-date", twice(BY_DATE, "ndjson"), (*OURS, "duckdb"), has_targets=True),
    Case("json", {FIRST: whole(BY_KEY, "json")}, ("etld",)),
    Case("wide", twice(wide(20_000, 200), "csv"), EVERY),
    Case("text", twice(articles(100_000), "csv"), EVERY),
    Case("small", {FIRST: whole(bars(500, 1), "csv")}, EVERY),
    Case("10m-csv", {FIRST: whole(HUGE, "csv"), TOP_UP: corrections(HUGE, "csv", 500)}, ("etld",)),
    Case("10m-csv-by-date", {FIRST: whole(HUGE_BY_DATE, "csv")}, ("etld",), databases=("sqlite",)),
    Case("10m-ndjson", {FIRST: whole(HUGE, "ndjson")}, ("etld",), databases=("sqlite",)),
    Case("10m-json", {FIRST: whole(HUGE, "json")}, ("etld",), databases=("sqlite",)),
]
