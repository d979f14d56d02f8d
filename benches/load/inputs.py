"""Generated inputs. Every value is a hash of its row's number and a seed, so they never vary."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from common import duck
from common.report import progress
from common.setup import cache
from load.schema import Schema

TEXT, DATE, INTEGER, FLOAT = "text", "date", "bigint", "double precision"
COPY_OPTIONS = {"csv": "FORMAT csv", "ndjson": "FORMAT json", "json": "FORMAT json, ARRAY true"}


@dataclass(frozen=True)
class Data:
    #: Each name with its type, and DuckDB's SQL for its value in row `n` when `changed` or not.
    columns: dict[str, tuple[str, str]]
    key: list[str]
    rows: int
    #: SQL for the `n` of the file's row `line`.
    order: str = "line"

    @property
    def schema(self) -> Schema:
        return Schema({name: kind for name, (kind, _) in self.columns.items()}, self.key)

    def query(self, changed: str = "false", where: str = "true") -> str:
        cells = ", ".join(f"({value})::{kind} AS {name}" for name, (kind, value) in self.columns.items())
        numbered = f"SELECT {self.order} AS n FROM range({self.rows}) lines(line)"
        return f"SELECT {cells} FROM (SELECT n, ({changed})::int AS changed FROM ({numbered}) WHERE {where})"


def pick(seed: int, count: int, of: str = "n") -> str:
    return f"(hash(({of}) * 1000 + {seed}) % {count})::bigint"


def bars(symbols: int, days: int, by_date: bool = False) -> Data:
    letters = " || ".join(f"chr((65 + n // {days} // {26**place} % 26)::int)" for place in (3, 2, 1, 0))
    cents = f"1000 + {pick(1, 40_000, f'n // {days}')} + {pick(2, 500)}"
    columns = {
        "symbol": (TEXT, letters),
        "date": (DATE, f"DATE '2015-01-01' + (n % {days})::int"),
        "open": (FLOAT, f"({cents}) / 100"),
        "high": (FLOAT, f"({cents} + 100 + {pick(3, 100)}) / 100"),
        "low": (FLOAT, f"({cents} - 100 - {pick(4, 100)}) / 100"),
        "close": (FLOAT, f"({cents} - 99 + {pick(5, 198)} + changed) / 100"),
        "volume": (INTEGER, f"1000 + {pick(6, 50_000_000)}"),
    }
    order = f"line % {symbols} * {days} + line // {symbols}" if by_date else "line"
    return Data(columns, ["symbol", "date"], symbols * days, order)


def wide(rows: int, width: int) -> Data:
    columns = {"id": (INTEGER, "n")}
    for place in range(1, width):
        number = f"({pick(place, 100_000)} + changed)"
        kinds = [(INTEGER, number), (FLOAT, f"{number} / 100"), (TEXT, f"'k' || {number}")]
        columns[f"c{place}"] = kinds[place % len(kinds)]
    return Data(columns, ["id"], rows)


def articles(rows: int) -> Data:
    """About 500 bytes a row, with commas, quotes, line ends and accents, under keys in no order."""
    words = """['market', 'rose,', 'the', 'quarterly', '"outlook"', 'fell', 'Zürich', 'of', 'and', 'earnings.']"""

    def prose(seed: int, length: int) -> str:
        word = f"{words}[1 + {pick(seed, 10, f'n * {length} + place')}]"
        return f"array_to_string(list_transform(range({length}), lambda place: {word}), ' ')"

    columns = {
        "id": (TEXT, "'a' || md5(n::text)"),
        "title": (TEXT, prose(1, 8)),
        "body": (TEXT, f"{prose(2, 30)} || chr(10) || {prose(3, 30)} || repeat(' Updated.', changed)"),
    }
    return Data(columns, ["id"], rows)


@dataclass(frozen=True)
class Input:
    """A file to load, and what the table must hold afterwards."""

    schema: Schema
    format: str
    rows: str
    result: str

    @property
    def file(self) -> Path:
        return cached(self.rows, self.format)

    def prepare(self) -> None:
        if not self.file.exists():
            progress(f"generating {self.file}")
            part = self.file.with_suffix(".part")
            duck.connect().execute(f"COPY ({self.rows}) TO '{part}' ({COPY_OPTIONS[self.format]})")
            # etld would wait for a file this new to settle.
            os.utime(part, (0, 0))
            part.rename(self.file)

    def checksum(self) -> list[int]:
        query = self.schema.checksum(f"({self.result})")
        path = cached(query, "sum")
        if not path.exists():
            path.write_text(json.dumps(duck.connect().execute(query).fetchone()))
        return list(json.loads(path.read_text()))


def cached(query: str, ending: str) -> Path:
    return cache("load") / f"{hashlib.sha256(query.encode()).hexdigest()[:16]}.{ending}"


def whole(data: Data, format: str) -> Input:
    return Input(data.schema, format, data.query(), data.query())


def revised(data: Data, format: str) -> Input:
    """Every row again, with one in a hundred changed."""
    query = data.query(changed=f"{pick(0, 100)} = 0")
    return Input(data.schema, format, query, query)


def corrections(data: Data, format: str, rows: int) -> Input:
    """Only some rows, all changed, from all over the table."""
    chosen = f"n % {data.rows // rows} = 0"
    return Input(data.schema, format, data.query(changed="true", where=chosen), data.query(changed=chosen))
