"""Conversions that must copy on the host, against NumPy's copy and the framework's own import."""

from functools import partial
from math import isqrt
from typing import Any

import jax
import numpy as np
import torch
from timing import Call, describe_machine, duration, heading, race, row

import fdx

SIZES = {"1 KiB": 10, "256 KiB": 18, "16 MiB": 24, "256 MiB": 28}
CPU = jax.devices("cpu")[0]


def via_copy(array: Any) -> Any:
    return torch.from_numpy(array.copy())


def via_astype(array: Any) -> Any:
    return torch.from_numpy(array.astype("f4"))


def via_put(array: Any) -> Any:
    return jax.device_put(array, CPU).block_until_ready()


def floats(count: int, dtype: str = "f4") -> Any:
    return np.ones(count, dtype).reshape(16, -1)


def square(count: int) -> Any:
    return floats(count).reshape(isqrt(count), -1)[::-1].T


CASES: dict[str, tuple[Any, Call, Call]] = {
    "A plain copy to torch": (floats, partial(fdx.to_torch, copy=True), via_copy),
    "Reversed rows to torch": (lambda n: floats(n)[::-1], fdx.to_torch, via_copy),
    "Reversed columns to torch": (lambda n: floats(n)[:, ::-1], fdx.to_torch, via_copy),
    "Reversed and transposed to torch": (lambda n: floats(n)[::-1].T, fdx.to_torch, via_copy),
    "A reversed square, transposed, to torch": (square, fdx.to_torch, via_copy),
    "BGR bytes to torch": (
        lambda n: np.ones((n * 4 // 3, 3), "u1")[:, ::-1],
        fdx.to_torch,
        via_copy,
    ),
    "Broadcast to torch": (
        lambda n: np.broadcast_to(floats(16), (16, n // 16)),
        fdx.to_torch,
        via_copy,
    ),
    "Big-endian to torch": (lambda n: floats(n, ">f4"), fdx.to_torch, via_astype),
    "Stepped to JAX": (lambda n: floats(2 * n)[:, ::2], fdx.to_jax, via_put),
    "Stepped and transposed to JAX": (lambda n: square(4 * n)[::2, ::2], fdx.to_jax, via_put),
    "Unaligned to JAX": (lambda n: floats(n + 16).ravel()[1:], fdx.to_jax, via_put),
}

if __name__ == "__main__":
    describe_machine("numpy", "torch", "jax")
    heading("Host copies", "Case", *SIZES)
    for name, (make, ours, peer) in CASES.items():
        cells = []
        for power in SIZES.values():
            batch = [make(1 << (power - 2))] * max(1, min(200, 1 << 24 >> power))
            fast, slow = race([ours, peer], batch.copy, 3 if power > 24 else 9)
            cells.append(f"{slow / fast:.1f}x ({duration(fast)})")
        row(name, *cells)
