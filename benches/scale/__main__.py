"""Times commands and step kinds on an input and on one ten times its size."""

import json
from collections.abc import Iterator
from pathlib import Path

from common import fakes, setup
from common.measure import Cost, measure, typical
from common.report import against, machine, progress, table
from scale.cases import CASES, Case

FACTOR = 10
#: Beyond this, the cost grows faster than the input by more than noise.
MOST_GROWTH = 15


def page(path: str, _: bytes) -> bytes:
    """Answers /PAGES?page=NUMBER with 100 records."""
    pages, number = map(int, path.lstrip("/").split("?page="))
    ids = range(number * 100, number * 100 + 100) if number <= pages else range(0)
    return json.dumps([{"id": n, "name": f"item {n}"} for n in ids]).encode()


def run(case: Case, size: int, etld: Path, scratch: Path, url: str) -> list[Cost]:
    progress(f"{case.name}, {size:,} {case.unit}")
    with setup.scratch(scratch) as folder:
        (folder / "etld.toml").write_text(case.config(size, folder, url))
        return [measure([etld, *case.arguments(command, size)], folder) for command in case.commands]


def main() -> None:
    parser, names = setup.parser("scale", __doc__), [case.name for case in CASES]
    parser.add_argument("--cases", nargs="+", choices=names, default=names, help="default: all")
    chosen = parser.parse_args()
    etld = setup.etld_binary(chosen.etld)

    def rows(case: Case, url: str) -> Iterator[list[str]]:
        smalls, larges = (
            map(typical, zip(*(run(case, size, etld, chosen.scratch, url) for _ in range(chosen.repeats)), strict=True))
            for size in [case.large // FACTOR, case.large]
        )
        for command, small, large in zip(case.commands, smalls, larges, strict=True):
            growth = large.seconds / small.seconds
            figures = [f"{small.seconds:.3f}", f"{large.seconds:.3f}", f"{large.cpu_seconds:.2f}"]
            marked = against(f"{growth:.1f}x", growth <= MOST_GROWTH, f"{MOST_GROWTH}x")
            shown = f"`{command.split(' --from')[0].replace(' {size}', '')}`"
            yield [f"{case.name}, {case.large:,} {case.unit}", shown, *figures, marked, f"{large.megabytes:.0f}"]

    with fakes.serve(page) as url:
        measured = [row for case in CASES if case.name in chosen.cases for row in rows(case, url)]
    print(f"Seconds, the median of {chosen.repeats}, on {machine()}.\n")
    print(table(["Input", "Command", "A tenth", "Whole", "CPU", "Growth", "Peak MB"], measured), end="")


main()
