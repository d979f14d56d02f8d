"""What etld costs beyond the work of its steps."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from common import config, fakes, setup
from common.measure import Command, measure
from common.report import against, machine, progress, table
from overhead import ledger
from overhead.daemon import running

HERE = Path(__file__).parent
APSCHEDULER: Command = [sys.executable, HERE / "with_apscheduler.py"]
TELL_TIME = config.step("tell", "command", run=["date", "+at %s.%N"])
TICKING = config.pipeline("ticking", [TELL_TIME], schedule="* * * * * *")
SLOTS, STEPS, PIPELINES, RUNS = 15, 100, 1000, 1_000_000
#: For Dagster's default executor, which starts Python for each.
FEW_STEPS = 10
SETTLE_SECONDS = 3

Rows = Iterator[list[str]]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def under(seconds: float, limit: int) -> str:
    return against(milliseconds(seconds), seconds * 1000 < limit, f"{limit} ms")


def share(figure: str, ratio: float, most: float) -> str:
    return against(f"{figure} ({ratio:.2f}x)", ratio <= most, f"{most}x")


@dataclass(frozen=True)
class Bench:
    etld: Path
    root: Path
    repeats: int
    telegram: fakes.Telegram

    def project(self, name: str, text: str) -> Path:
        progress(name)
        folder = self.root / name
        folder.mkdir()
        (folder / "etld.toml").write_text(text)
        return folder

    def idle(self) -> Rows:
        folder = self.project("idle", config.pipeline("daily", config.chain(1), run_on_first_start=True))
        sizes, anonymous, starts = [], [], []
        commands: list[Command] = [[self.etld, "daemon"], [*APSCHEDULER, "daily", "1"]]
        for command in commands:
            with running(command, folder, self.telegram.variables) as daemon:
                while b"daily ok" not in self.telegram.received.get(timeout=30):
                    pass
                time.sleep(SETTLE_SECONDS)
                sizes.append(daemon.mebibytes("Pss"))
                anonymous.append(daemon.mebibytes("Pss_Anon"))
            times = []
            for _ in range(self.repeats * 3):
                with running(command, folder, self.telegram.variables) as daemon:
                    times.append(daemon.seconds_to_ready)
            starts.append(median(times))
        size = share(f"{sizes[0]:.1f} MiB", sizes[0] / sizes[1], 0.5)
        yield ["Idle PSS, after a run and a send", size, f"APScheduler {sizes[1]:.1f} MiB"]
        yield ["Of that, not backed by a file", f"{anonymous[0]:.1f} MiB", f"APScheduler {anonymous[1]:.1f} MiB"]
        start = share(milliseconds(starts[0]), starts[0] / starts[1], 0.2)
        yield ["Start to ready", start, f"APScheduler {milliseconds(starts[1])}"]

    def lateness(self, title: str, folder: Path, pipelines: int) -> Rows:
        with running([self.etld, "daemon"], folder, self.telegram.variables) as daemon:
            ours = daemon.lateness(SLOTS)
        with running([*APSCHEDULER, "ticking", str(pipelines)], folder, self.telegram.variables) as daemon:
            theirs = daemon.lateness(SLOTS)
        yield [f"{title}, median", under(median(ours), 30), f"APScheduler {milliseconds(median(theirs))}"]
        yield [f"{title}, worst of {SLOTS}", under(max(ours), 30), f"APScheduler {milliseconds(max(theirs))}"]

    def punctuality(self) -> Rows:
        return self.lateness("Slot to step", self.project("punctuality", TICKING), 1)

    def chain(self) -> Rows:
        folder = self.project("chain", "".join(config.pipeline(f"of{n}", config.chain(n)) for n in [STEPS, FEW_STEPS]))
        (folder / "chain.sh").write_text("set -e\n" + "/bin/true\n" * STEPS)
        (folder / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")

        def dagster(executor: str, steps: int) -> float:
            variables = {"DAGSTER_HOME": str(folder), "STEPS": str(steps)}
            return measure([sys.executable, HERE / "with_dagster.py", executor], folder, variables).seconds

        # Both make their tables before they are timed.
        measure([self.etld, "run", f"of{FEW_STEPS}"], folder)
        dagster("in-process", 1)
        ours = {steps: self.seconds([self.etld, "run", f"of{steps}"], folder) for steps in [STEPS, FEW_STEPS]}
        shell = self.seconds(["sh", "chain.sh"], folder)
        beside_shell = share(milliseconds(ours[STEPS]), ours[STEPS] / shell, 10)
        yield [f"{STEPS} steps of `/bin/true`", beside_shell, f"`sh` {milliseconds(shell)}"]
        for executor, steps in [("in-process", STEPS), ("default", FEW_STEPS)]:
            theirs = median(dagster(executor, steps) for _ in range(self.repeats))
            ratio = theirs / ours[steps]
            faster = against(f"{milliseconds(ours[steps])} ({ratio:.0f}x faster)", ratio >= 20, "20x")
            yield [f"{steps} steps of `/bin/true`", faster, f"Dagster, {executor} executor, {theirs:.1f} s"]

    def crowd(self) -> Rows:
        folder = self.project("crowd", TICKING + config.dailies(PIPELINES - 1))
        measure([self.etld, "run", "p0"], folder)
        ledger.lengthen(folder / "data/ledger.db", PIPELINES, RUNS)
        os.sync()
        title = f"{PIPELINES:,} pipelines, {RUNS:,} runs"
        yield from self.lateness(f"{title}: slot to step", folder, PIPELINES)
        with running([self.etld, "daemon"], folder, self.telegram.variables) as daemon:
            yield [f"{title}: start to ready", milliseconds(daemon.seconds_to_ready), ""]
            for command in ["status", "history", "health"]:
                yield [f"{title}: `{command}`", under(self.seconds([self.etld, command], folder), 50), ""]

    def rush(self) -> Rows:
        slot = int(time.time()) + 5
        schedule = time.strftime("%S %M %H * * *", time.gmtime(slot))
        pipelines = (config.pipeline(f"p{number}", [TELL_TIME], schedule=schedule) for number in range(PIPELINES))
        with running([self.etld, "daemon"], self.project("rush", "".join(pipelines)), {}) as daemon:
            delays = [daemon.next_reading() - slot for _ in range(PIPELINES)]
        for name, delay in [("first", min(delays)), ("last", max(delays))]:
            yield [f"{PIPELINES:,} pipelines due at once: slot to the {name} step", milliseconds(delay), ""]

    def seconds(self, command: Command, folder: Path) -> float:
        return median(measure(command, folder).seconds for _ in range(self.repeats * 3))


def main() -> None:
    parts = ["idle", "punctuality", "chain", "crowd", "rush"]
    parser = setup.parser("overhead", "Measures etld's own memory and delays, beside APScheduler, sh and Dagster.")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="default: all")
    chosen = parser.parse_args()
    with setup.scratch(chosen.scratch) as root, fakes.telegram(root) as telegram:
        # A copy shares no page with an etld that is running elsewhere.
        etld = Path(shutil.copy(setup.etld_binary(chosen.etld), root / "etld"))
        # Its pages come from disk, as the peers' do: those that were just written are mapped in larger pieces.
        with etld.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        bench = Bench(etld, root, chosen.repeats, telegram)
        rows = [row for part in chosen.parts for row in getattr(bench, part)()]
    print(f"On {machine()}.\n\n{table(['Measure', 'etld', 'Beside'], rows)}", end="")


main()
