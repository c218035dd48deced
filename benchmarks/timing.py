"""Interleaved timing, and the table that every benchmark prints."""

import gc
import os
import platform
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from importlib.metadata import version
from time import perf_counter_ns
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

Call = Callable[[Any], Any]


def race(
    calls: Sequence[Call],
    inputs: Callable[[], Sequence[Any]],
    rounds: int = 15,
    settle: Callable[[], object] = lambda: None,
) -> list[float]:
    """The median nanoseconds of each call, its result freed inside the timing.

    The calls take turns, so that a change in the machine's speed reaches all of them.
    """
    times: list[list[float]] = [[] for _ in calls]
    gc.disable()
    for _ in range(rounds + 1):
        for call, record in zip(calls, times, strict=True):
            arrays = inputs()
            settle()
            start = perf_counter_ns()
            deque(map(call, arrays), maxlen=0)
            settle()
            record.append((perf_counter_ns() - start) / len(arrays))
    gc.enable()
    return [statistics.median(record[1:]) for record in times]


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.0f} ns"


def describe_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"Python {platform.python_version()}, {versions}; {os.cpu_count()} cores")
