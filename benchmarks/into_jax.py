"""to_jax with its default copy: peer time over fdx time. Each call waits for its result.

python benchmarks/into_jax.py
"""

from typing import Any

import numpy as np
import torch
from timing import Call, describe_machine, duration, heading, race, row

import fdx

SIZES = {"1 KiB": 10, "32 KiB": 15, "1 MiB": 20, "16 MiB": 24, "256 MiB": 28}


def compare(name: str, peer_name: str, peer: Call, make: Call, sizes: list[int]) -> None:
    cells = []
    for power in sizes:
        arrays = [make(1 << power - 2)] * max(2, 200 >> max(power - 18, 0))
        ours, theirs = race(
            [lambda x: fdx.to_jax(x).block_until_ready(), lambda x: peer(x).block_until_ready()],
            lambda arrays=arrays: arrays,
            rounds=9,
        )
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
    sizes = list(SIZES.values())
    with jax.default_device(jax.devices("cpu")[0]):
        compare("NumPy", "jnp.array", jax.numpy.array, host_array, sizes)
        compare("torch", "jnp.array", jax.numpy.array, torch.ones, sizes)
    if torch.cuda.is_available():
        compare("torch, GPU", "jnp.from_dlpack", jax.numpy.from_dlpack, gpu_tensor, sizes)


if __name__ == "__main__":
    main()
