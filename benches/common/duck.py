"""DuckDB, with extensions from their wheels: it downloads nothing."""

import sysconfig
from pathlib import Path

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection


def attach(url: str) -> duckdb.DuckDBPyConnection:
    """Opens `sqlite:PATH` or `postgresql://…` under the name `target`."""
    kind = "sqlite" if url.startswith("sqlite:") else "postgres"
    wheel = Path(sysconfig.get_path("purelib"), f"duckdb_extension_{kind}_scanner")
    connection = connect()
    connection.execute(f"LOAD '{next(wheel.rglob('*.duckdb_extension'))}'")
    connection.execute(f"ATTACH '{url.removeprefix('sqlite:')}' AS target (TYPE {kind})")
    return connection
