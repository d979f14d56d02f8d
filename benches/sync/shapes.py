"""The tables that are mirrored. Each row is worked out from its number, `n`."""

from dataclasses import dataclass

TABLE = "orders"


@dataclass(frozen=True)
class Column:
    postgres: str
    #: In PostgreSQL's SQL.
    value: str

    def type_in(self, engine: str) -> str:
        mariadb = {"uuid": "char(36)", "timestamptz": "datetime(6)", "jsonb": "json", "float8": "double"}
        sqlite = {"bigint": "integer", "uuid": "text", "jsonb": "text", "float8": "real"}
        return {"mariadb": mariadb, "sqlite": sqlite}.get(engine, {}).get(self.postgres, self.postgres)


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    #: Each has an `id`, and an `amount` that a day's work changes.
    columns: dict[str, Column]
    key: str
    has_targets: bool = False

    def create(self, engine: str, has_key: bool = True) -> str:
        columns = [f"{name} {column.type_in(engine)}" for name, column in self.columns.items()]
        key = [f"PRIMARY KEY ({self.key})"] if self.key and has_key else []
        return f"CREATE TABLE {TABLE} ({', '.join(columns + key)})"

    def generate(self) -> str:
        values = ", ".join(f"({column.value})::{column.postgres}" for column in self.columns.values())
        return f"INSERT INTO {TABLE} SELECT {values} FROM generate_series(1::bigint, {self.rows}) n"

    def add_key(self) -> list[str]:
        return [f"ALTER TABLE {TABLE} ADD PRIMARY KEY ({self.key})"] if self.key else []

    def checksum(self, table: str) -> str:
        """In DuckDB's SQL. It is the same whichever database holds the table."""
        texts = [f"sum(hash({name}) % 1000)" for name, column in self.columns.items() if column.postgres == "text"]
        figures = ["count(*)", "sum(id::bigint)", "sum(round(amount::double * 100)::bigint * (id::bigint % 97))"]
        return f"SELECT {', '.join(figures + texts)} FROM {table}"


def day_of_work(day: int) -> list[str]:
    """Changes 1% of the rows and deletes 0.1%, spread over the table."""
    return [
        f"UPDATE {TABLE} SET amount = amount + 1 WHERE id % 100 = {day}",
        f"DELETE FROM {TABLE} WHERE id % 1000 = {550 + day}",
    ]


BASE = {"id": Column("bigint", "n"), "amount": Column("numeric(12,2)", "n * 7919 % 100000 / 100.0")}
UUID = Column("uuid", "md5(n::text)")
PLACED = Column("timestamptz", "timestamptz '2024-01-01Z' + n * interval '31.001237 seconds'")
MIXED = BASE | {
    "customer": UUID,
    "email": Column("text", "'customer' || n * 31 % 50000 || '@example.com'"),
    "note": Column(
        "text", "CASE WHEN n % 7 > 0 THEN 'Leave it at ' || substr(md5('x' || n), 1, 5 + (n % 25)::int) END"
    ),
    "placed": PLACED,
    "paid": Column("boolean", "n % 3 > 0"),
    "extra": Column("jsonb", "jsonb_build_object('items', n % 9, 'channel', 'web')"),
}
NARROW = BASE | {"token": UUID, "placed": PLACED}
WIDE = BASE | {f"reading{place}": Column("float8", f"n * {place} % 9973 / 8.0") for place in range(1, 99)}

SHAPES = [
    Shape("mixed", 1_000_000, MIXED, "id", has_targets=True),
    Shape("uuid-key", 1_000_000, NARROW, "token"),
    Shape("wide-no-key", 100_000, WIDE, ""),
    Shape("small", 1_000, MIXED, "id"),
    Shape("10m-mixed", 10_000_000, MIXED, "id"),
]
