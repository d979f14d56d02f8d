"""A table's shape, and the SQL that the peers are given for it."""

from dataclasses import dataclass

TABLE = "loaded"


@dataclass(frozen=True)
class Schema:
    #: Each name with a type that SQLite, PostgreSQL and DuckDB all know.
    columns: dict[str, str]
    key: list[str]

    @property
    def key_names(self) -> str:
        return ", ".join(self.key)

    @property
    def definitions(self) -> str:
        return ", ".join(f"{name} {kind}" for name, kind in self.columns.items())

    @property
    def values(self) -> list[str]:
        return [name for name in self.columns if name not in self.key]

    def create(self) -> str:
        return f"CREATE TABLE {TABLE} ({self.definitions}, PRIMARY KEY ({self.key_names}))"

    def create_as_a_user_would(self) -> str:
        """With the types that people choose, which are not those that etld would."""
        return self.create().replace(" text", " varchar(20)").replace(" double precision", " numeric(12,4)")

    def differs(self, other: str) -> str:
        old, new = (", ".join(f"{table}.{name}" for name in self.values) for table in (TABLE, other))
        return f"({old}) IS DISTINCT FROM ({new})"

    def upsert(self, rows: str = "SELECT * FROM stage WHERE true") -> str:
        """Writes only the rows that differ, which is several times quicker than writing all."""
        assignments = ", ".join(f"{name} = excluded.{name}" for name in self.values)
        return (
            f"INSERT INTO {TABLE} {rows} ON CONFLICT ({self.key_names}) "
            f"DO UPDATE SET {assignments} WHERE {self.differs('excluded')}"
        )

    def checksum(self, source: str) -> str:
        """DuckDB's SQL for the row count and the sum of a hash of each whole row."""
        cells = ", ".join(f"{name}::{kind}" for name, kind in self.columns.items())
        return f"SELECT count(*), sum(hash({cells})) FROM {source}"
