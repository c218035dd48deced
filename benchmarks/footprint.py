"""What fdx costs apart from its calls: import time, and memory after many round trips."""

import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from timing import heading, row

import fdx

IMPORT = "import numpy, time; t = time.perf_counter(); import fdx; print(time.perf_counter() - t)"


def resident_kib() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])


def growth_kib(trips: int) -> int:
    array = np.ones((8, 8), np.float32)
    for count in (10_000, trips):
        before = resident_kib()
        for _ in range(count):
            fdx.to_numpy(fdx.to_torch(array))
    return resident_kib() - before


if __name__ == "__main__":
    heading(f"Footprint, torch {torch.__version__}", "Measure", "Result")
    times = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(15)]
    row("`import fdx` after `import numpy`", f"{statistics.median(times) * 1000:.1f} ms")
    row("Growth over ten million NumPy-torch round trips", f"{growth_kib(10_000_000)} KiB")
