"""Send a bfloat16 torch tensor and a quantized weight to a worker of each engine.

    python examples/engines.py multiprocessing|ray|dask

Every engine stays on the loopback interface, with its dashboard and usage reports off.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import fdx

Work = Callable[..., str]


def inspect(activations: fdx.Tensor, weight: fdx.Tensor) -> str:
    """Runs in the worker, which need not import torch."""
    values, decoded = fdx.to_numpy(activations), fdx.to_numpy(weight)
    return f"{values.dtype} {float(values.sum())}, {decoded.shape} {decoded.sum()}"


def with_multiprocessing(work: Work, *tensors: fdx.Tensor) -> str:
    import multiprocessing

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, tensors)


def start_ray() -> Any:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init(address="local", num_cpus=1, num_gpus=0, include_dashboard=False)
    return ray


def with_ray(work: Work, *tensors: fdx.Tensor) -> str:
    ray = start_ray()
    references = [ray.put(tensor) for tensor in tensors]
    first, again = ray.get(references[0]), ray.get(references[0])
    print(f"zero-copy: {first.data_ptr == again.data_ptr}, read-only: {first.readonly}")
    return str(ray.get(ray.remote(work).remote(*references)))


def with_dask(work: Work, *tensors: fdx.Tensor) -> str:
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    local["scheduler_kwargs"] = {"dashboard": False}
    with LocalCluster(n_workers=1, **local) as cluster, Client(cluster) as client:
        return str(client.submit(work, *tensors).result())


if __name__ == "__main__":
    import torch

    activations = fdx.from_dlpack(torch.arange(4, dtype=torch.bfloat16))
    # Two Q8_0 blocks: a float16 scale of 0.5, then 32 bytes.
    block = np.float16(0.5).tobytes() + bytes(range(32))
    weight = fdx.formats.ggml(block * 2, "Q8_0", (2, 32))
    engines = {"multiprocessing": with_multiprocessing, "ray": with_ray, "dask": with_dask}
    print(engines[sys.argv[1]](inspect, activations, weight))
