"""Writes the parts of an `etld.toml`."""

import json
from collections.abc import Iterable


def lines(**keys: object) -> str:
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def step(name: str, kind: str, **keys: object) -> str:
    return "[[pipeline.step]]\n" + lines(name=name, kind=kind, **keys)


def pipeline(name: str, steps: Iterable[str], **keys: object) -> str:
    return "[[pipeline]]\n" + lines(name=name, **keys) + "".join(steps)


def chain(length: int) -> list[str]:
    """Steps that do nothing."""
    return [step(f"s{number}", "command", run=["/bin/true"]) for number in range(length)]


def dailies(count: int) -> str:
    """Pipelines at many times of day, in a zone with daylight saving."""
    schedules = (f"{number % 60} {number % 24} * * *" for number in range(count))
    return "".join(
        pipeline(f"p{number}", chain(1), schedule=schedule, timezone="America/New_York")
        for number, schedule in enumerate(schedules)
    )
