"""Copies between pageable host memory and the GPU, against the faster of torch and CuPy.

With --busy, each batch starts while torch's threads still spin on every core.
"""

import sys
from time import sleep
from typing import Any

import cupy as cp
import numpy as np
import torch
from timing import Call, describe_machine, duration, heading, race, row

import fdx

SIZES = {"1 KiB": 10, "32 KiB": 15, "256 KiB": 18, "1 MiB": 20, "4 MiB": 22, "16 MiB": 24}
SIZES |= {"256 MiB": 28, "2 GiB": 31}
REST_SECONDS = 0.03  # torch's threads spin on every core for a while after its turn.
BUSY = "--busy" in sys.argv
WORK = torch.ones(1 << 22)


def compare(nbytes: int, source: Any, *calls: Call) -> str:
    """Each batch ends with the GPU idle, so a queued copy counts in full."""
    batch = [source] * max(1, min(100, (32 << 20) // nbytes))
    rounds = 3 if nbytes > 1 << 26 else 9

    def prepared() -> list[Any]:
        sleep(REST_SECONDS)
        if BUSY:
            WORK.neg_()
        return batch

    ours, *peers = race(calls, prepared, rounds, torch.cuda.synchronize)
    speed = f", {nbytes / ours:.0f} GB/s" if nbytes >= 1 << 24 else ""
    return f"{min(peers) / ours:.1f}x ({duration(ours)}{speed})"


def upload(nbytes: int, array: Any) -> str:
    return compare(nbytes, array, fdx.to_cupy, cp.asarray, lambda a: torch.from_numpy(a).cuda())


def download(nbytes: int, array: Any) -> str:
    tensor = fdx.to_torch(array)
    return compare(nbytes, array, fdx.to_numpy, cp.asnumpy, lambda _: tensor.cpu().numpy())


def main() -> None:
    describe_machine("numpy", "torch")
    columns = ("To the GPU", "To the GPU, strided", "To the host", "To the host, strided")
    heading(torch.cuda.get_device_name(), "Size", *columns)
    for label, power in SIZES.items():
        nbytes, strided = 1 << power, power <= 24
        host = np.random.default_rng(0).random((64, (nbytes << strided) // 256), np.float32)
        gpu = cp.asarray(host)
        half = slice(32 if strided else None)
        row(
            label,
            upload(nbytes, host[half]),
            upload(nbytes, host[:, ::2]) if strided else "",
            download(nbytes, gpu[half]),
            download(nbytes, gpu[:, ::2]) if strided else "",
        )


if __name__ == "__main__":
    main()
