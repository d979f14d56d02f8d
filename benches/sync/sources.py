"""One shape's table in each kind of source."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from common import duck, mariadb, postgres
from sync.shapes import TABLE, Shape, day_of_work

DATABASE = "source"


class Sources:
    def __init__(self, shape: Shape, kinds: set[str], folder: Path, pg: postgres.Server, maria: mariadb.Server) -> None:
        """The table is made in PostgreSQL, and copied from there to the other `kinds`."""
        self.pg, self.maria, self.sqlite_file, self.days = pg, maria, folder / "source.db", 0
        self.addresses = {
            "postgres": pg.url(DATABASE),
            "mariadb": maria.url(DATABASE),
            "sqlite": f"sqlite:{self.sqlite_file}",
            "parquet": str(folder / "source.parquet"),
        }
        pg.run(f"DROP DATABASE IF EXISTS {DATABASE}", f"CREATE DATABASE {DATABASE}")
        self.run("postgres", shape.create("postgres", has_key=False), shape.generate(), *shape.add_key())
        maria.run(f"DROP DATABASE IF EXISTS {DATABASE}", f"CREATE DATABASE {DATABASE}")
        with duck.connect() as connection:
            rows = duck.table_in(connection, pg.url(DATABASE), "origin", TABLE)
            if "parquet" in kinds:
                connection.execute(f"COPY (FROM {rows}) TO '{self.addresses['parquet']}'")
                # A step waits for a file that is younger than its `settle`.
                time.sleep(1)
            for kind in kinds & {"mariadb", "sqlite"}:
                self.run(kind, shape.create(kind))
                connection.execute(
                    f"INSERT INTO {duck.table_in(connection, self.addresses[kind], kind, TABLE)} FROM {rows}"
                )

    def run(self, kind: str, *statements: str) -> None:
        if kind == "postgres":
            self.pg.run(*statements, "VACUUM ANALYZE", database=DATABASE)
        elif kind == "mariadb":
            self.maria.run(f"USE {DATABASE}", *statements)
        else:
            with closing(sqlite3.connect(self.sqlite_file)) as connection:
                connection.executescript("; ".join(statements))

    def work_a_day(self, kind: str) -> None:
        self.days += 1
        self.run(kind, *day_of_work(self.days))
