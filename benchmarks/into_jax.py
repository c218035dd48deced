"""to_jax with its default copy: peer time over fdx time.

python benchmarks/into_jax.py
"""

from typing import Any

import numpy as np
import torch
from timing import Call, describe_machine, duration, heading, race, row

import fdx

SIZES = {"1 KiB": 10, "32 KiB": 15, "1 MiB": 20, "16 MiB": 24, "256 MiB": 28}


def waiting(call: Call) -> Call:
    return lambda array: call(array).block_until_ready()


def settle() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def compare(name: str, peer_name: str, peer: Call, make: Call, wait_each: bool = True) -> None:
    cells = []
    for power in SIZES.values():
        arrays = [make(1 << power - 2)] * max(2, 200 >> max(power - 18, 0))
        calls = [waiting(call) if wait_each else call for call in (fdx.to_jax, peer)]
        ours, theirs = race(calls, lambda arrays=arrays: arrays, 9, settle)
        cells.append(f"{theirs / ours:.1f}x ({duration(ours)})")
    row(name, f"`{peer_name}`", *cells)


def main() -> None:
    import jax

    def host_array(count: int) -> Any:
        return np.ones(count, np.float32)

    def gpu_tensor(count: int) -> Any:
        return torch.ones(count, device="cuda")

    describe_machine("numpy", "torch", "jax")
    heading("Into JAX", "From", "Against", *SIZES)
    with jax.default_device(jax.devices("cpu")[0]):
        compare("NumPy", "jnp.array", jax.numpy.array, host_array)
        compare("torch", "jnp.array", jax.numpy.array, torch.ones)
    if torch.cuda.is_available():
        for name, wait_each in (("torch, GPU", False), ("the same, waiting for each", True)):
            compare(name, "jnp.from_dlpack", jax.numpy.from_dlpack, gpu_tensor, wait_each)


if __name__ == "__main__":
    main()
