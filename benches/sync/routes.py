"""Where rows come from and go, the command by which each tool takes them there, and the targets."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from common import config
from common.measure import Command
from common.postgres import psql
from sync.shapes import TABLE, Shape

FIRST, NEXT = "first", "next night"
OURS = ("etld", "pipeline")
MAX_MEGABYTES = 64


@dataclass(frozen=True)
class Route:
    #: etld's kind of step.
    kind: str
    source: str
    target: str
    peers: tuple[str, ...]
    #: How many times as fast as a peer etld should be at first, on a million mixed rows.
    targets: dict[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.source}-{self.target}"

    def target_against(self, peer: str, phase: str) -> float:
        return 1.5 if phase == NEXT else self.targets.get(peer, 0)


ROUTES = [
    Route("sync", "postgres", "postgres", ("psql", "duckdb"), {"psql": 1 / 1.1, "duckdb": 2}),
    Route("sync", "postgres", "sqlite", ("duckdb",), {"duckdb": 1.5}),
    Route("sync", "mariadb", "postgres", ("duckdb", "adbc"), {"duckdb": 2}),
    Route("sync", "mariadb", "sqlite", ("duckdb",)),
    Route("sync", "sqlite", "postgres", ("duckdb",)),
    Route("sync", "sqlite", "sqlite", ("duckdb",)),
    Route("load", "postgres", "postgres", ("psql", "duckdb"), {"psql": 1, "duckdb": 1}),
    Route("load", "postgres", "sqlite", ("duckdb",), {"duckdb": 1}),
    Route("load", "parquet", "postgres", ("duckdb", "adbc"), {"duckdb": 1}),
    Route("load", "parquet", "sqlite", ("duckdb",), {"duckdb": 1}),
    Route("export", "postgres", "parquet", ("duckdb",), {"duckdb": 1}),
    Route("export", "postgres", "csv", ("duckdb",)),
    Route("export", "sqlite", "parquet", ("duckdb",)),
]


@dataclass(frozen=True)
class Job:
    etld: Path
    route: Route
    shape: Shape
    #: Each is a database's URL or a file's path.
    source: str
    target: str
    folder: Path


def etld_command(job: Job) -> Command:
    if job.route.kind == "export":
        return [job.etld, "export", TABLE, "--to", job.target, "--database", job.source]
    if job.route.kind == "sync":
        return [job.etld, "sync", job.source, "--database", job.target]
    key = ["--key", job.shape.key] if job.shape.key else []
    query = [] if job.route.source == "parquet" else ["--set", f"query=SELECT * FROM {TABLE}"]
    return [job.etld, "load", job.source, "--into", TABLE, "--database", job.target, *key, *query]


def etld_pipeline(job: Job) -> Command:
    keys: dict[str, object] = {"table": TABLE, "to": job.target} if job.route.kind == "export" else {"from": job.source}
    if job.route.kind == "load":
        keys |= {"into": TABLE} | ({"key": job.shape.key} if job.shape.key else {})
        keys |= {} if job.route.source == "parquet" else {"query": f"SELECT * FROM {TABLE}"}
    database = config.lines(database=job.source if job.route.kind == "export" else job.target)
    steps = [config.step("bench", job.route.kind, **keys)]
    (job.folder / "etld.toml").write_text(database + config.pipeline("bench", steps, schedule="manual"))
    return [job.etld, "run"]


def psql_pipe(job: Job) -> Command:
    """The limit for a whole copy: binary, frozen, and with the key built last."""
    create = [f"DROP TABLE IF EXISTS {TABLE}", job.shape.create("postgres", has_key=False)]
    copy_in = f"\\copy {TABLE} FROM pstdin (FORMAT binary, FREEZE)"
    read = psql(job.source, f"COPY {TABLE} TO STDOUT (FORMAT binary)")
    write = psql(job.target, "BEGIN", *create, copy_in, *job.shape.add_key(), "COMMIT")
    return ["bash", "-o", "pipefail", "-c", f"{shlex.join(read)} | {shlex.join(write)}"]


def script(name: str) -> Callable[[Job], Command]:
    def command(job: Job) -> Command:
        task = json.dumps([job.shape.name, job.source, job.target])
        return ["env", f"PYTHONPATH={Path(__file__).parents[1]}", sys.executable, "-m", f"sync.{name}", task]

    return command


TOOLS: dict[str, Callable[[Job], Command]] = {
    "etld": etld_command,
    "pipeline": etld_pipeline,
    "psql": psql_pipe,
    "duckdb": script("with_duckdb"),
    "adbc": script("with_adbc"),
}
