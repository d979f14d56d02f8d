"""Times a command from its start to its exit."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    #: Of the command and its children, and so not of a database server.
    cpu_seconds: float
    #: The peak resident size of the largest process.
    megabytes: float


def bare_environment(folder: Path) -> dict[str, str]:
    """Keeps the caller's bot token and database settings out of a run."""
    return {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}


def measure(command: Command, folder: Path, variables: Mapping[str, str] | None = None) -> Cost:
    """Ends the benchmark if the command fails."""
    environment = bare_environment(folder) | dict(variables or {})
    with NamedTemporaryFile("r") as usage:
        # A child of this process would inherit its peak size; a child of GNU time does not.
        timed: Command = ["time", "--format", "%U %S %M", "--output", usage.name, *command]
        start = time.perf_counter()
        done = subprocess.run(timed, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr).decode()}")
        user, system, kibibytes = map(float, usage.read().split())
    return Cost(seconds, user + system, kibibytes * 1024 / 1e6)


def typical(costs: Sequence[Cost]) -> Cost:
    """The median times and the highest peak."""
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median(cost.cpu_seconds for cost in costs),
        max(cost.megabytes for cost in costs),
    )
