"""Watches a running scheduler from outside."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from common.measure import Command, bare_environment


class Daemon:
    def __init__(self, process: subprocess.Popen[str], began: float) -> None:
        self.process = process
        self.wait_for(r"\bready$")
        self.seconds_to_ready = time.perf_counter() - began

    def wait_for(self, pattern: str) -> re.Match[str]:
        skipped = []
        for line in self.process.stdout or []:
            if found := re.search(pattern, line):
                return found
            skipped.append(line)
        sys.exit(f"{self.process.args!r} ended:\n{''.join(skipped[-20:])}")

    def next_reading(self) -> float:
        """The time that the next step printed."""
        return float(self.wait_for(r"\bat (\d+\.\d+)$")[1])

    def lateness(self, slots: int) -> list[float]:
        """Seconds from each whole second to the clock reading of the step that was due then."""
        # The first may have been due before the start.
        return [self.next_reading() % 1 for _ in range(slots + 1)][1:]

    def mebibytes(self, field: str) -> float:
        """A field of smaps_rollup, summed over all its processes."""
        family, kibibytes = [str(self.process.pid)], 0
        for pid in family:
            family += " ".join(file.read_text() for file in Path("/proc", pid).glob("task/*/children")).split()
            kibibytes += int(re.findall(rf"^{field}: +(\d+)", Path("/proc", pid, "smaps_rollup").read_text(), re.M)[0])
        return kibibytes / 1024


@contextmanager
def running(command: Command, folder: Path, variables: Mapping[str, str]) -> Iterator[Daemon]:
    environment, began = bare_environment(folder) | dict(variables), time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    try:
        yield Daemon(process, began)
    finally:
        process.terminate()
        process.communicate()
