"""Pickling, Ray's object store, and GPU tensors between processes.

python benchmarks/sharing.py [pickle|gpu]
python tests/loopback.py benchmarks/sharing.py ray
"""

import multiprocessing
import pickle
import statistics
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch
import torch.multiprocessing
from timing import duration, heading, race, row

import fdx


def dump_and_load(tensor: Any) -> Any:
    buffers: list[Any] = []
    return pickle.loads(pickle.dumps(tensor, 5, buffer_callback=buffers.append), buffers=buffers)


def pickling() -> None:
    heading("Protocol 5 dump and load", "Size", "fdx", "torch")
    for label, count, repeats in (("1 KiB", 256, 500), ("64 MiB", 1 << 24, 2)):
        tensor = torch.ones(count)
        calls = [lambda t: dump_and_load(fdx.from_dlpack(t)), dump_and_load]
        (ours,) = race(calls[:1], ([tensor] * 500).copy, 5)
        row(label, duration(ours), duration(race(calls, ([tensor] * repeats).copy, 5)[1]))


def ray_store() -> None:
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    from engines import start_ray

    ray = start_ray()
    ours, theirs = race(
        [
            lambda t: fdx.to_numpy(ray.get(ray.put(fdx.from_dlpack(t)))),
            lambda t: ray.get(ray.put(t)),
        ],
        [torch.ones(1 << 26)].copy,
        5,
    )
    heading("Ray put and get of 256 MiB", "fdx", "torch", "Ratio")
    row(duration(ours), duration(theirs), f"{theirs / ours:.1f}x")


def opener(pipe: Any) -> None:
    """Open what arrives, and report the time. The first of each allocation stays open."""
    torch.ones(1, device="cuda")
    kept = []
    for data, first in iter(pipe.recv, None):
        start = perf_counter_ns()
        found = pickle.loads(data)
        tensor = found if torch.is_tensor(found) else fdx.to_torch(found.open())
        elapsed = perf_counter_ns() - start
        kept += [tensor] * first
        del found, tensor
        pipe.send(elapsed)


def gpu_sharing() -> None:
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(
        target=opener, args=[other_end], daemon=True
    ).start()

    def send(tensor: torch.Tensor, with_fdx: bool, first: bool) -> int:
        start = perf_counter_ns()
        sent = fdx.share(tensor) if with_fdx else tensor
        data = bytes(ForkingPickler.dumps(sent))
        elapsed = perf_counter_ns() - start
        pipe.send((data, first))
        return elapsed + pipe.recv()

    times: dict[tuple[bool, bool], list[int]] = {}
    tensors = [torch.ones(1 << 24, device="cuda") for _ in range(30)]
    torch.cuda.synchronize()
    for index, tensor in enumerate(tensors):
        for first in [True] + [False] * 20:
            times.setdefault((index % 2 == 0, first), []).append(
                send(tensor, index % 2 == 0, first)
            )
    pipe.send(None)
    heading(
        "Share and open 64 MiB on the GPU", "Allocation", "fdx", "torch.multiprocessing", "Ratio"
    )
    for label, first in (("not yet open", True), ("already open", False)):
        ours, theirs = (statistics.median(times[with_fdx, first]) for with_fdx in (True, False))
        row(label, duration(ours), duration(theirs), f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    {"pickle": pickling, "ray": ray_store, "gpu": gpu_sharing}[(sys.argv[1:] or ["pickle"])[0]]()
