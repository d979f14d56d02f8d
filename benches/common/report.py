"""Results go to stdout as Markdown, progress to stderr."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def against(figure: str, met: bool, target: str) -> str:
    """A figure, marked if it misses its target."""
    return figure if met else f"**{figure}, misses {target}**"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, {memory:.0f} GB"
