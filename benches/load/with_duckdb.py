"""One job done by DuckDB. It cannot upsert into SQLite, so a re-load is a staging table and plain SQL."""

import json
import sqlite3
import sys
from contextlib import closing

from common import duck
from load.schema import TABLE, Schema


def into_sqlite(url: str, schema: Schema, rows: str, is_first: bool) -> None:
    def run(script: str) -> None:
        with closing(sqlite3.connect(url.removeprefix("sqlite:"))) as connection:
            connection.executescript(f"PRAGMA cache_size = -262144; BEGIN; {script}; COMMIT")

    run(schema.create() if is_first else f"CREATE TABLE stage ({schema.definitions})")
    with duck.attach(url) as connection:
        connection.execute(f"INSERT INTO target.{TABLE if is_first else 'stage'} {rows}")
    if not is_first:
        run(f"{schema.upsert()}; DROP TABLE stage")


def into_postgres(url: str, schema: Schema, rows: str, is_first: bool) -> None:
    connection = duck.attach(url)

    def run(script: str) -> None:
        connection.execute("CALL postgres_execute('target', ?)", [script])

    run(schema.create() if is_first else f"CREATE UNLOGGED TABLE stage ({schema.definitions})")
    connection.execute(f"INSERT INTO target.{TABLE if is_first else 'stage'} {rows}")
    if not is_first:
        run(f"{schema.upsert()}; DROP TABLE stage")


def main() -> None:
    file, url, is_first, columns, key = json.loads(sys.argv[1])
    if file.endswith(".csv"):
        # Its parallel reader gives up on the prose, which has line ends inside quotes.
        parallel = set(columns.values()) != {"text"}
        source = f"read_csv('{file}', columns = {columns}, header = true, auto_detect = false, parallel = {parallel})"
    else:
        source = f"read_ndjson('{file}', columns = {columns})"
    load = into_sqlite if url.startswith("sqlite:") else into_postgres
    load(url, Schema(columns, key), f"FROM {source}", is_first)


if __name__ == "__main__":
    main()
