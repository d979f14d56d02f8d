"""Runs the chosen cases with the chosen tools in turn, and checks each table that they leave."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from common import duck, postgres, setup
from common.measure import Cost, measure
from common.report import machine, progress
from load.cases import CASES, EVERY, EXISTING, Case
from load.inputs import Input
from load.results import Results
from load.schema import TABLE
from load.tools import TOOLS, Job


def options() -> argparse.Namespace:
    parser = setup.parser("load", "Loads files into SQLite and PostgreSQL with etld and its peers.")
    for name, choices in [("cases", [case.name for case in CASES]), ("tools", EVERY), ("databases", list(TOOLS))]:
        listed = f"any of {', '.join(choices)} (default: all)"
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices, metavar="NAME", help=listed)
    return parser.parse_args()


def check(url: str, loaded: Input, what: str) -> None:
    with duck.attach(url) as connection:
        found = list(connection.execute(loaded.schema.checksum(f"target.{TABLE}")).fetchone() or [])
    if found != loaded.checksum():
        sys.exit(f"{what}: the table's count and checksum are {found}, not {loaded.checksum()}")


def run(
    case: Case, database: str, tool: str, etld: Path, folder: Path, server: postgres.Server
) -> Iterator[tuple[str, Cost]]:
    """Takes one tool through a case's phases, starting from an empty database."""
    server.run("CREATE DATABASE bench")
    url = server.url("bench") if database == "postgres" else f"sqlite:{folder}/bench.db"
    for place, (phase, loaded) in enumerate(case.phases.items()):
        what = f"{case.name}, {phase}, {tool} into {database}"
        if phase == EXISTING and database == "postgres":
            server.run(loaded.schema.create_as_a_user_would(), database="bench")
        elif phase == EXISTING:
            subprocess.run(["sqlite3", folder / "bench.db", loaded.schema.create_as_a_user_would()], check=True)
        # What a server does between one day's load and the next, so that none of it falls in a run.
        server.run("VACUUM ANALYZE", "CHECKPOINT", database="bench")
        job = Job(etld, loaded.file, loaded.schema, url, place == 0, phase == EXISTING, folder)
        cost = measure(TOOLS[database][tool](job), folder)
        progress(f"{what}: {cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU, {cost.megabytes:.0f} MB")
        check(url, loaded, what)
        yield phase, cost
    server.run("DROP DATABASE bench WITH (FORCE)")


def main() -> None:
    chosen = options()
    etld = setup.etld_binary(chosen.etld)
    cases = [case for case in CASES if case.name in chosen.cases]
    results = Results()
    for loaded in (loaded for case in cases for loaded in case.phases.values()):
        loaded.prepare()
    with postgres.server(chosen.scratch) as server:
        for case, database, _, tool in product(cases, chosen.databases, range(chosen.repeats), chosen.tools):
            if database in case.databases and tool in case.tools and tool in TOOLS[database]:
                with setup.scratch(chosen.scratch) as folder:
                    for phase, cost in run(case, database, tool, etld, folder, server):
                        results.add(database, case, phase, tool, cost)
    print(f"Seconds, the median of {chosen.repeats}, on {machine()}.")
    for database in chosen.databases:
        print(f"\nInto {database}:\n\n{results.table(database)}", end="")


main()
