"""One whole copy by DuckDB. A table is made anew each time, as that is quicker than any comparison in DuckDB."""

import json
import sqlite3
import sys
from contextlib import closing

from common import duck
from sync.shapes import SHAPES, TABLE


def main() -> None:
    name, source, target = json.loads(sys.argv[1])
    shape = next(shape for shape in SHAPES if shape.name == name)
    connection = duck.connect()
    rows = duck.table_in(connection, source, "source", TABLE)
    if ":" not in target:
        connection.execute(f"COPY (FROM {rows}) TO '{target}'")
    elif target.startswith("sqlite:"):
        with closing(sqlite3.connect(target.removeprefix("sqlite:"))) as database:
            database.executescript(f"DROP TABLE IF EXISTS {TABLE}; {shape.create('sqlite')}")
        connection.execute(f"INSERT INTO {duck.table_in(connection, target, 'target', TABLE)} FROM {rows}")
    else:
        table, run = duck.table_in(connection, target, "target", TABLE), "CALL postgres_execute('target', ?)"
        connection.execute(run, [f"DROP TABLE IF EXISTS {TABLE}; {shape.create('postgres', has_key=False)}"])
        connection.execute("CALL pg_clear_cache()")
        connection.execute(f"INSERT INTO {table} FROM {rows}")
        for statement in shape.add_key():
            connection.execute(run, [statement])


if __name__ == "__main__":
    main()
