"""Pickling, Ray's object store, and GPU tensors between processes.

python benchmarks/sharing.py [pickle|gpu|tree|gpu-tree|many]
python tests/loopback.py benchmarks/sharing.py ray
"""

import multiprocessing
import pickle
import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from time import perf_counter_ns, sleep
from typing import Any

import torch
import torch.multiprocessing
from state_dicts import resnet50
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


def opener(pipe: Any, device: str) -> None:
    """Open what arrives, and report the time. The first of each allocation stays open."""
    torch.ones(1, device=device)
    kept = []
    with suppress(EOFError):
        while True:
            data, first = pipe.recv()
            start = perf_counter_ns()
            found = pickle.loads(data)
            is_ours = isinstance(found, fdx.sharing.SharedTensor)
            tensor = fdx.tree.to_torch(found.open()) if is_ours else found
            elapsed = perf_counter_ns() - start
            kept += [tensor] * first
            del found, tensor
            pipe.send(elapsed)


def start_opener(device: str) -> Callable[[Any, bool, bool], int]:
    """The function that sends to it, and gives the time of both sides."""
    pipe, other_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=opener, args=[other_end, device], daemon=True).start()

    def send(tensor: Any, with_fdx: bool, first: bool) -> int:
        start = perf_counter_ns()
        sent = fdx.share(tensor) if with_fdx else tensor
        data = bytes(ForkingPickler.dumps(sent))
        elapsed = perf_counter_ns() - start
        pipe.send((data, first))
        return elapsed + pipe.recv()

    return send


def state_dict(device: str) -> None:
    """Each is new, since torch moves a host tensor to shared memory only once."""
    send, model = start_opener(device), resnet50()
    heading(
        f"Share and open ResNet-50 on {device}", "Size", "fdx", "torch.multiprocessing", "Ratio"
    )
    for label, part in (("102 MB", slice(None)), ("at most 4 KiB each", slice(1024))):
        times: dict[bool, list[int]] = {True: [], False: []}
        for with_fdx in (True, False) * 6:
            state = {k: v.flatten()[part].to(device, copy=True) for k, v in model.items()}
            sleep(0.05)
            times[with_fdx].append(send(state, with_fdx, False))
        ours, theirs = (statistics.median(times[with_fdx][1:]) for with_fdx in (True, False))
        row(label, duration(ours), duration(theirs), f"{theirs / ours:.1f}x")


def many_handles() -> None:
    heading("Handles that are open at once", "Count", "For each")
    for count in (1000, 10_000, 100_000):
        start = perf_counter_ns()
        handles = [fdx.share(b"data") for _ in range(count)]
        del handles
        row(count, duration((perf_counter_ns() - start) / count))


def gpu_sharing() -> None:
    send = start_opener("cuda")
    times: dict[tuple[bool, bool], list[int]] = {}
    tensors = [torch.ones(1 << 24, device="cuda") for _ in range(30)]
    torch.cuda.synchronize()
    for index, tensor in enumerate(tensors):
        for first in [True] + [False] * 20:
            times.setdefault((index % 2 == 0, first), []).append(
                send(tensor, index % 2 == 0, first)
            )
    heading(
        "Share and open 64 MiB on the GPU", "Allocation", "fdx", "torch.multiprocessing", "Ratio"
    )
    for label, first in (("not yet open", True), ("already open", False)):
        ours, theirs = (statistics.median(times[with_fdx, first]) for with_fdx in (True, False))
        row(label, duration(ours), duration(theirs), f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    parts = {"pickle": pickling, "ray": ray_store, "gpu": gpu_sharing, "many": many_handles}
    parts |= {"tree": partial(state_dict, "cpu"), "gpu-tree": partial(state_dict, "cuda")}
    for name in sys.argv[1:] or ["pickle"]:
        parts[name]()
