"""The time of fdx.validate beside an import by NumPy, and of `fdx check` beside a bare import.

python benchmarks/conformance.py
"""

import subprocess
import sys
from time import perf_counter_ns

import numpy as np
from timing import describe_machine, duration, heading, race, row

import fdx
from fdx.conformance import samples

SHAPES = [(4, 4), (2,) * 16, (8192, 8192)]


def time_validate(places: list[str]) -> None:
    heading("validate", "array", "shape", "fdx.validate", "numpy.from_dlpack", "ratio")
    for place in places:
        for shape in SHAPES:
            arrays = [samples.make_array(place, np.zeros(shape, np.float32))] * 200
            ours, peer = race([fdx.validate, np.from_dlpack], arrays.copy)
            label = shape if len(shape) == 2 else f"{len(shape)} axes"
            row(place, label, duration(ours), duration(peer), f"{ours / peer:.1f}")


def elapsed(*arguments: str) -> int:
    start = perf_counter_ns()
    status = subprocess.run([sys.executable, *arguments], capture_output=True).returncode
    assert status in (0, 1), f"{arguments} ended with {status}"
    return perf_counter_ns() - start


def time_check(places: list[str]) -> None:
    heading("fdx check", "library", "every case", "importing it", "ratio")
    for name in [*places, "fdx"]:
        ours, peer = elapsed("-m", "fdx", "check", name), elapsed("-c", f"import {name}")
        row(name, f"{ours / 1e9:.1f} s", f"{peer / 1e9:.2f} s", f"{ours / peer:.1f}")


if __name__ == "__main__":
    on_host = [place for place in samples.installed_places() if "@" not in place]
    describe_machine(*on_host)
    time_validate(on_host)
    time_check(on_host)
