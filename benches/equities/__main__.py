"""Runs examples/equities and its twin in Python on two days in a row, and checks what they store."""

import os
import shutil
import sqlite3
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from common import config, fakes, setup
from common.measure import Command, Cost, measure, typical
from common.report import against, machine, progress, table
from equities.yahoo import LAST_DAYS, START, Market

PHASES = ["first run", "next day"]
TIMES_FASTER = 5
MEGABYTES = 64
#: Each history is read again once in so many days.
ROTATION_DAYS = 29
COMPARED = {
    "bars": "open high low close adj_close volume",
    "indicators": "return_day return_month return_year average_20 average_50 average_200 high_52w low_52w",
}


def lay_out(folder: Path, yahoo: str, symbols: list[str]) -> None:
    """The example as it is shipped, pointed at the fake and with no cap on its rate."""
    shutil.copytree(setup.ROOT / "examples/equities/sql", folder / "sql")
    shipped, kind = (setup.ROOT / "examples/equities/etld.toml").read_text(), 'kind = "bars"\n'
    keys = config.lines(base_url=yahoo, start=str(START), rate="1000000/s")
    (folder / "etld.toml").write_text(shipped.replace(kind, kind + keys))
    (folder / "holdings.csv").write_text("symbol,shares,cost\n" + "".join(f"{s},10,90.5\n" for s in symbols[:20]))
    # A file that was saved within the last second is waited for, which a user's seldom is.
    os.utime(folder / "holdings.csv", (0, 0))


def make_due(folder: Path, symbols: list[str]) -> None:
    """Gives both tools an ordinary day's share of the histories to read again, which a second day would not have."""
    due = [[symbol] for symbol in symbols[1::ROTATION_DAYS]]
    for name in ["data/etl.db", "python.db"]:
        with closing(sqlite3.connect(folder / name)) as database, database:
            database.executemany("UPDATE bars_symbols SET next_read = '2000-01-01' WHERE symbol = ?", due)


def check(folder: Path, market: Market) -> None:
    """Each tool's tables against the other's, and one indicator against the generator."""
    with closing(sqlite3.connect(folder / "data/etl.db")) as database:
        database.execute("ATTACH ? AS python", [str(folder / "python.db")])
        for name, columns in COMPARED.items():
            # Prices are single-precision, and returns are in percent.
            alike = " AND ".join(f"abs(a.{c} - b.{c}) < 1e-4 + 1e-6 * abs(a.{c})" for c in columns.split())
            both = f"main.{name} a JOIN python.{name} b USING (symbol, date) WHERE {alike}"
            sources = [f"main.{name}", f"python.{name}", both]
            counts = [database.execute(f"SELECT count(*) FROM {source}").fetchone()[0] for source in sources]
            if len(set(counts)) > 1 or (name == "bars" and counts[0] != market.bars):
                sys.exit(f"{name}: the rows of etld, of Python and in common are {counts}")
        totals = "SELECT round(sum(value)), round(sum(day_gain)), round(sum(unrealised)) FROM {}.positions"
        ours, theirs = (database.execute(totals.format(tool)).fetchone() for tool in ["main", "python"])
        if any(abs(a - b) > 1 for a, b in zip(ours, theirs, strict=True)):
            sys.exit(f"the portfolio is {ours} for etld, and {theirs} for Python")
        averages = dict(database.execute("SELECT symbol, average_200 FROM main.today"))
    if any(abs(averages[symbol] - average) > 1e-6 for symbol, average in market.average_200.items()):
        sys.exit("a 200-day average is not the generator's")


def main() -> None:
    parser = setup.parser("equities", "Runs the equity tracker on ten years of bars, beside plain Python.")
    parser.add_argument("--symbols", type=int, default=500, help="how many (default: 500)")
    chosen = parser.parse_args()
    etld = setup.etld_binary(chosen.etld)
    symbols = [f"S{number:04}" for number in range(chosen.symbols)]
    markets = {phase: Market(symbols, day) for phase, day in zip(PHASES, LAST_DAYS, strict=True)}
    variables = {"TICKERS": ",".join(symbols), "MPLCONFIGDIR": str(setup.cache("matplotlib"))}
    # Its list of fonts is made once, and not in a timed run.
    measure([sys.executable, "-c", "import matplotlib.figure"], setup.cache("matplotlib"), variables)
    costs = defaultdict[tuple[str, str], list[Cost]](list)
    fetched: dict[tuple[str, str], int] = {}
    for _ in range(chosen.repeats):
        market: Market
        with (
            setup.scratch(chosen.scratch) as folder,
            fakes.serve(lambda path, _: market.answer(path)) as yahoo,  # noqa: B023
            fakes.telegram(folder) as telegram,
        ):
            lay_out(folder, yahoo, symbols)
            for phase, market in markets.items():
                day, peer = str(market.run_date), Path(__file__).with_name("with_python.py")
                commands: dict[str, Command] = {
                    "etld": [etld, "run", "--date", day],
                    "python": [sys.executable, peer, yahoo, str(START), day],
                }
                for tool, command in commands.items():
                    market.bars_served = 0
                    cost = measure(command, folder, telegram.variables | variables)
                    progress(f"{phase}, {tool}: {cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU")
                    costs[phase, tool].append(cost)
                    fetched[phase, tool] = market.bars_served
                    sent = [telegram.received.get() for _ in range(telegram.received.qsize())]
                    if not all(sign in b"".join(sent) for sign in [b"USD", b"\x89PNG"]):
                        sys.exit(f"{tool} did not send both the portfolio and the chart")
                check(folder, market)
                make_due(folder, symbols)

    def row(phase: str) -> list[str]:
        ours, theirs = typical(costs[phase, "etld"]), typical(costs[phase, "python"])
        ratio = theirs.seconds / ours.seconds
        return [
            phase,
            f"{ours.seconds:.2f}",
            f"{theirs.seconds:.2f}",
            against(f"{ratio:.1f}x", ratio >= TIMES_FASTER, f"{TIMES_FASTER}x"),
            against(f"{ours.megabytes:.0f}", ours.megabytes < MEGABYTES, str(MEGABYTES)),
            f"{theirs.megabytes:.0f}",
            f"{fetched[phase, 'etld']:,}",
            f"{fetched[phase, 'python']:,}",
        ]

    print(f"{len(symbols)} symbols, the median of {chosen.repeats}, on {machine()}.\n")
    header = ["Run", "etld, s", "Python, s", "Faster", "etld, MB", "Python, MB", "etld, bars read", "Python, bars read"]
    print(table(header, map(row, PHASES)), end="")


main()
