"""The options, folders and binary of a benchmark run."""

import argparse
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]


def parser(name: str, description: str) -> argparse.ArgumentParser:
    """A parser with the options that all benchmarks share."""
    options = argparse.ArgumentParser(prog=f"benches/run {name}", description=description)
    options.add_argument("--etld", type=Path, help="the binary to measure (default: a static release build, made now)")
    options.add_argument("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    options.add_argument(
        "--scratch", type=Path, default=Path("/var/tmp"), help="a folder on the disk to measure (default: /var/tmp)"
    )
    return options


def etld_binary(given: Path | None) -> Path:
    if given:
        return given.resolve(strict=True)
    target = ROOT / "target"
    # As the image builds it.
    build = ["cargo", "rustc", "--release", "--locked", "--bin", "etld", "--target-dir", str(target)]
    subprocess.run([*build, "--", "-C", "target-feature=+crt-static"], cwd=ROOT, check=True)
    return target / "release/etld"


def cache(name: str) -> Path:
    """A folder that outlives the run."""
    folder = Path(os.environ["ETLD_BENCH_CACHE"], name).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix="etld-bench-", dir=parent) as folder:
        yield Path(folder).resolve()
