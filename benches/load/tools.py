"""The command by which each tool does a job. The peers are told the types, which etld must infer."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common.measure import Command
from common.postgres import psql
from load.schema import TABLE, Schema


@dataclass(frozen=True)
class Job:
    etld: Path
    file: Path
    schema: Schema
    url: str
    #: The table has no rows yet.
    is_first: bool
    #: It has been made all the same.
    is_made: bool
    #: The working directory, kept from one phase to the next.
    folder: Path

    def create(self) -> list[str]:
        return [] if self.is_made else [self.schema.create()]


def etld_load(job: Job) -> Command:
    return [job.etld, "load", job.file, "--into", TABLE, "--key", ",".join(job.schema.key), "--database", job.url]


def etld_pipeline(job: Job) -> Command:
    step = {"name": "load", "kind": "load", "from": str(job.file), "into": TABLE, "key": job.schema.key}
    lines = [f"database = {json.dumps(job.url)}", "[[pipeline]]", 'name = "bench"', 'schedule = "manual"']
    lines += ["[[pipeline.step]]", *(f"{key} = {json.dumps(value)}" for key, value in step.items())]
    (job.folder / "etld.toml").write_text("\n".join(lines))
    return [job.etld, "run"]


def sqlite3(job: Job) -> Command:
    def read(table: str) -> str:
        return f".import --csv --skip 1 '{job.file}' {table}"

    if job.is_first:
        work = [*job.create(), read(TABLE)]
    else:
        work = [f"CREATE TEMP TABLE stage ({job.schema.definitions})", read("stage"), job.schema.upsert()]
    # The whole table fits in this cache. The rollback journal is as durable as WAL, and quicker here.
    settings = "PRAGMA synchronous = FULL; PRAGMA cache_size = -262144; PRAGMA temp_store = MEMORY"
    return ["sqlite3", "-bail", job.url.removeprefix("sqlite:"), settings, "BEGIN", *work, "COMMIT"]


def copy(job: Job, table: str, options: str = "") -> str:
    return f"\\copy {table} FROM '{job.file}' (FORMAT csv, HEADER{options})"


def stage(job: Job) -> list[str]:
    return [f"CREATE TEMP TABLE stage ({job.schema.definitions})", copy(job, "stage")]


def psql_usual(job: Job) -> Command:
    work = [*job.create(), copy(job, TABLE)] if job.is_first else [*stage(job), job.schema.upsert()]
    return psql(job.url, "BEGIN", *work, "COMMIT")


def psql_tuned(job: Job) -> Command:
    """With etld's own methods written out: the key built last, and unchanged rows dropped by a join."""
    schema = job.schema
    if job.is_first:
        add_key = f"ALTER TABLE {TABLE} ADD PRIMARY KEY ({schema.key_names})"
        work = [f"CREATE TABLE {TABLE} ({schema.definitions})", copy(job, TABLE, ", FREEZE"), add_key]
    else:
        joined = f"SELECT stage.* FROM stage LEFT JOIN {TABLE} USING ({schema.key_names})"
        upsert = schema.upsert(f"{joined} WHERE {schema.differs('stage')}")
        work = [*stage(job), "ANALYZE stage", "SET work_mem = '64MB'", "SET jit = off", upsert]
    return psql(job.url, "BEGIN", *work, "COMMIT")


def script(name: str) -> Callable[[Job], Command]:
    def command(job: Job) -> Command:
        task = json.dumps([str(job.file), job.url, job.is_first, job.schema.columns, job.schema.key])
        return ["env", f"PYTHONPATH={Path(__file__).parents[1]}", sys.executable, "-m", f"load.{name}", task]

    return command


SHARED = {"etld": etld_load, "pipeline": etld_pipeline}
SCRIPTS = {"duckdb": script("with_duckdb"), "dlt": script("with_dlt")}
TOOLS: dict[str, dict[str, Callable[[Job], Command]]] = {
    "sqlite": {**SHARED, "sqlite3": sqlite3, **SCRIPTS},
    "postgres": {**SHARED, "psql": psql_usual, "psql-tuned": psql_tuned, **SCRIPTS},
}
