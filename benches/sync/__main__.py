"""Runs the chosen routes with each tool in turn, and checks each table or file that they leave."""

import argparse
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from common import duck, mariadb, postgres, setup
from common.measure import Cost, measure, typical
from common.report import against, machine, progress, table
from sync.routes import FIRST, MAX_MEGABYTES, NEXT, OURS, ROUTES, TOOLS, Job, Route
from sync.shapes import SHAPES, TABLE, Shape
from sync.sources import Sources

PEERS = [tool for tool in TOOLS if tool not in OURS]


def options() -> argparse.Namespace:
    parser = setup.parser("sync", "Mirrors, copies and exports a table with etld and its peers.")
    shapes, routes = [shape.name for shape in SHAPES], [route.name for route in ROUTES]
    for name, choices in [("shapes", shapes), ("routes", routes), ("tools", list(TOOLS))]:
        listed = f"any of {', '.join(choices)} (default: all)"
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices, metavar="NAME", help=listed)
    return parser.parse_args()


def checksum(shape: Shape, address: str) -> object:
    with duck.connect() as connection:
        return connection.execute(shape.checksum(duck.table_in(connection, address, "checked", TABLE))).fetchone()


def empty_target(route: Route, tool: str, folder: Path, server: postgres.Server) -> str:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if route.target == "postgres":
        server.run(f"DROP DATABASE IF EXISTS {tool} WITH (FORCE)", f"CREATE DATABASE {tool}")
        return server.url(tool)
    return f"sqlite:{folder}/target.db" if route.target == "sqlite" else f"{folder}/target.{route.target}"


def run(
    route: Route, shape: Shape, sources: Sources, chosen: argparse.Namespace, folder: Path
) -> Iterator[tuple[str, dict[str, Cost]]]:
    """Each first run starts from an empty target. The nights then follow one another."""
    tools, source = [tool for tool in (*OURS, *route.peers) if tool in chosen.tools], sources.addresses[route.source]
    targets: dict[str, str] = {}
    for phase in [FIRST, NEXT] if route.kind == "sync" else [FIRST]:
        costs: dict[str, list[Cost]] = defaultdict(list)
        for repeat, tool in product(range(chosen.repeats), tools):
            if phase == FIRST:
                targets[tool] = empty_target(route, tool, folder / tool, sources.pg)
            elif tool == tools[0]:
                sources.work_a_day(route.source)
            # What a machine does between one night and the next, so that none of it falls in a run.
            sources.pg.run("VACUUM ANALYZE", "CHECKPOINT", database=tool if route.target == "postgres" else "postgres")
            os.sync()
            cost = measure(
                TOOLS[tool](Job(chosen.etld, route, shape, source, targets[tool], folder / tool)), folder / tool
            )
            what = f"{shape.name}, {route.name}, {phase}, {tool}"
            progress(f"{what}: {cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU, {cost.megabytes:.0f} MB")
            if repeat == chosen.repeats - 1 and checksum(shape, targets[tool]) != checksum(shape, source):
                sys.exit(f"{what}: the target differs from the source")
            costs[tool].append(cost)
        yield phase, {tool: typical(runs) for tool, runs in costs.items()}


def row(route: Route, shape: Shape, phase: str, costs: dict[str, Cost]) -> list[str]:
    ours = [costs[tool] for tool in OURS if tool in costs]
    slower, peak = max(cost.seconds for cost in ours), max(cost.megabytes for cost in ours)

    def cell(tool: str) -> str:
        if tool not in costs:
            return ""
        time = f"{costs[tool].seconds:.{3 if costs[tool].seconds < 0.1 else 2}f}"
        ratio, target = costs[tool].seconds / slower, route.target_against(tool, phase) if shape.has_targets else 0
        return time if tool in OURS else f"{time} ({against(f'{ratio:.2f}x', ratio >= target, f'{target:.2g}x')})"

    path = f"`{route.kind}` {route.source} → {route.target}" + (f", {phase}" if route.kind == "sync" else "")
    memory = against(f"{peak:.0f}", peak <= MAX_MEGABYTES, str(MAX_MEGABYTES))
    return [shape.name, path, *map(cell, OURS), memory, *map(cell, PEERS)]


def main() -> None:
    chosen = options()
    chosen.etld = setup.etld_binary(chosen.etld)
    routes, rows = [route for route in ROUTES if route.name in chosen.routes], []
    with postgres.server(chosen.scratch) as pg, mariadb.server(chosen.scratch) as maria:
        for shape in (shape for shape in SHAPES if shape.name in chosen.shapes):
            with setup.scratch(chosen.scratch) as folder:
                sources = Sources(shape, {route.source for route in routes}, folder, pg, maria)
                for route in routes:
                    rows += [row(route, shape, *outcome) for outcome in run(route, shape, sources, chosen, folder)]
    print(f"Seconds, the median of {chosen.repeats}, on {machine()}.\n")
    print(table(["Shape", "Path", "Command", "Pipeline", "Peak MB", *PEERS], rows), end="")


main()
