"""Each case lays out an input of a given size, and names the commands to time on it, in order."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from common.config import chain, dailies, pipeline, step


@dataclass(frozen=True)
class Case:
    name: str
    #: What the size counts.
    unit: str
    large: int
    #: Takes the size, the folder and the fake API's URL, and gives the config.
    config: Callable[[int, Path, str], str]
    #: `{size}` is the size, and `{last}` the last of that many days from `FIRST_DAY`.
    commands: tuple[str, ...] = ("run",)

    def arguments(self, command: str, size: int) -> list[str]:
        last = FIRST_DAY + timedelta(days=size - 1) if "{last}" in command else None
        return command.format(size=size, first=FIRST_DAY, last=last).split()


FIRST_DAY = date(2020, 1, 1)


def one(kind: str, **keys: object) -> str:
    return pipeline("p", [step("s", kind, **keys)])


def series(size: int, columns: str) -> str:
    return f"WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {size}) SELECT {columns} FROM s"


def fan(size: int, *_: object) -> str:
    steps = (step(f"s{number}", "command", run=["/bin/true"], needs=["s0"] * (number > 0)) for number in range(size))
    return pipeline("p", steps, parallel=4)


def skipped(size: int, *_: object) -> str:
    return pipeline("p", [step("first", "command", run="exit 99", on_no_data="stop"), *chain(size)])


def drop_folder(size: int, folder: Path, _: str) -> str:
    (folder / "inbox").mkdir()
    for number in range(size):
        rows = "".join(f"{number * 10 + row},item {row}\n" for row in range(10))
        (folder / f"inbox/{number}.csv").write_text(f"id,name\n{rows}")
    return one("load", into="t", key="id", settle="0s", **{"from": "inbox/*.csv"})


def api(size: int, _: Path, url: str) -> str:
    return one("load", into="t", key="id", **{"from": f"{url}/{size}"}) + 'paginate = { page = "page" }\n'


def script(size: int, folder: Path, _: str) -> str:
    inserts = "".join(f"INSERT INTO t VALUES ({number}, :run_date);\n" for number in range(size))
    (folder / "script.sql").write_text(f"CREATE TABLE t (n, day);\n{inserts}")
    return one("sql", file="script.sql")


POINTS = "datetime('2020-01-01', n || ' hours') AS time, n * 7919 % 1000 AS value"
CASES = [
    Case("chain", "steps", 5000, lambda n, *_: pipeline("p", chain(n)), ("validate", "run", "history --json", "logs")),
    Case("fan", "steps", 5000, fan),
    Case("skipped", "steps", 5000, skipped),
    Case("pipelines", "pipelines", 5000, lambda n, *_: dailies(n), ("validate", "status", "run p0", "pause p0")),
    Case("slots", "slots", 100_000, lambda *_: pipeline("p", chain(1), schedule="@hourly"), ("next --count {size}",)),
    Case("output", "lines", 1_000_000, lambda n, *_: one("command", run=f"seq {n}"), ("run", "logs")),
    Case("notes", "notes", 100_000, lambda n, *_: one("command", run=f"seq -f '::note %g' {n}")),
    Case("folder", "files", 5000, drop_folder, ("run", "run --step s")),
    Case("api", "pages", 500, api),
    Case("script", "statements", 50_000, script),
    Case("check", "violations", 1_000_000, lambda n, *_: one("check", sql=series(n, "n"), warn=True)),
    Case("chart", "rows", 50_000, lambda n, *_: one("report", sql=series(n, POINTS), chart="line")),
    Case("attach", "rows", 200_000, lambda n, *_: one("report", sql=series(n, POINTS), attach=True)),
    Case(
        "backfill",
        "days",
        1000,
        lambda *_: pipeline("p", chain(1)),
        ("backfill --from {first} --to {last}", "history --limit {size}"),
    ),
]
