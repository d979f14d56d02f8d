"""DuckDB, with extensions from their wheels: it downloads nothing."""

import sysconfig
from pathlib import Path

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    return connection


def attach(url: str) -> duckdb.DuckDBPyConnection:
    """Opens a database under the name `target`."""
    connection = connect()
    attach_as(connection, url, "target")
    return connection


def attach_as(connection: duckdb.DuckDBPyConnection, url: str, name: str) -> None:
    """`url` is `sqlite:PATH`, `postgresql://…` or `mysql://…`."""
    kind = url.split(":")[0].replace("postgresql", "postgres")
    wheel = Path(sysconfig.get_path("purelib"), f"duckdb_extension_{kind}_scanner")
    connection.execute(f"LOAD '{next(wheel.rglob('*.duckdb_extension'))}'")
    connection.execute(f"ATTACH '{url.removeprefix('sqlite:')}' AS {name} (TYPE {kind})")


def table_in(connection: duckdb.DuckDBPyConnection, address: str, name: str, table: str) -> str:
    """What a query calls the rows of a file, or `table` in a database, which is attached as `name`."""
    if ":" not in address:
        return f"'{address}'"
    attach_as(connection, address, name)
    return f"{name}.{table}"
