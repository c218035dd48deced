"""Zero-copy conversions against each framework's own route: peer time over fdx time.

python benchmarks/exchange.py [--gpu-only] [--chart FILE.svg]

With FDX_SHORTCUTS=0, it times the public routes.
"""

import argparse
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np
import torch
from timing import Call, describe_machine, duration, heading, race, row

import fdx

SHAPES = [(1000,), (33, 20), (2, 3, 4, 5, 6)]
LARGE = (4096, 4096)
JAX_SHARED = "to_jax(torch, copy=False)"
sections: dict[str, dict[str, tuple[float, str]]] = {}
"""For the chart: in each table, the ratio of each call against its fastest peer."""


def compare(name: str, ours: Call, peer_name: str, peer: Call, make: Any, count: int) -> None:
    ratios, times = [], []
    for fresh in (False, True):
        for shape in SHAPES:

            def inputs(shape: Any = shape, fresh: bool = fresh) -> list[Any]:
                return [make(shape) for _ in range(count)] if fresh else [make(shape)] * count

            times.append(race([ours, peer], inputs))
            ratios.append(f"{times[-1][1] / times[-1][0]:.1f}")
    large = [make(LARGE)] * count
    (large_time,) = race([ours], lambda: large)
    bars, bar = next(reversed(sections.values())), (times[1][1] / times[1][0], peer_name)
    bars[name] = min(bars.get(name, bar), bar)
    ours_ns, peer_ns = map(duration, times[1])
    repeated, once = " / ".join(ratios[:3]), " / ".join(ratios[3:])
    row(f"`{name}`", peer_name, ours_ns, peer_ns, repeated, once, duration(large_time))


def table(title: str) -> None:
    sections[title] = {}
    ratios = ("Repeated: 1 / 2 / 5 axes", "Fresh: 1 / 2 / 5 axes")
    heading(title, "Call", "Against", "fdx", "Peer", *ratios, "fdx, 16M elements")


def share_with_jax(array: Any) -> Any:
    return fdx.to_jax(array, copy=False)


def through_int16(tensor: torch.Tensor) -> Any:
    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def on_cpu() -> None:
    import jax

    def array(shape: Any) -> Any:
        return np.empty(shape, np.float32)

    def read_only(shape: Any) -> Any:
        values = array(shape)
        values.flags.writeable = False
        return values

    def bfloat16(shape: Any) -> Any:
        return torch.empty(shape, dtype=torch.bfloat16)

    def jax_array(shape: Any) -> Any:
        return jax.device_put(array(shape), jax.devices("cpu")[0]).block_until_ready()

    tensor, many = torch.empty, 2000
    table("CPU")
    compare("to_numpy(torch)", fdx.to_numpy, "`Tensor.numpy`", torch.Tensor.numpy, tensor, many)
    compare("to_numpy(torch)", fdx.to_numpy, "`np.from_dlpack`", np.from_dlpack, tensor, many)
    compare("to_numpy(bfloat16)", fdx.to_numpy, "views via int16", through_int16, bfloat16, many)
    compare("to_torch(numpy)", fdx.to_torch, "`torch.from_numpy`", torch.from_numpy, array, many)
    compare("to_torch(numpy)", fdx.to_torch, "`torch.from_dlpack`", torch.from_dlpack, array, many)
    if fdx.plan(read_only(1), "torch").level is fdx.SupportLevel.NATIVE:
        unsafe = torch.from_dlpack
        compare("to_torch(read-only)", fdx.to_torch, "`torch.from_dlpack`", unsafe, read_only, many)
    if find_spec("tvm_ffi"):
        from tvm_ffi import from_dlpack as tvm

        compare("from_dlpack(numpy)", fdx.from_dlpack, "tvm-ffi", tvm, array, many)
        compare("from_dlpack(torch)", fdx.from_dlpack, "tvm-ffi", tvm, tensor, many)
    compare(JAX_SHARED, share_with_jax, "`jnp.from_dlpack`", jax.numpy.from_dlpack, tensor, 200)
    compare("to_numpy(jax)", fdx.to_numpy, "`np.asarray`", np.asarray, jax_array, 200)


def on_gpu() -> None:
    import cupy as cp
    import jax

    def tensor(shape: Any) -> Any:
        return torch.empty(shape, device="cuda")

    def array(shape: Any) -> Any:
        return cp.empty(shape, np.float32)

    def jax_array(shape: Any) -> Any:
        return jax.numpy.zeros(shape).block_until_ready()

    def both_ways(cupy_route: Call, torch_route: Call) -> None:
        for name, ours, peer, make, library in (
            ("to_cupy(torch)", fdx.to_cupy, cupy_route, tensor, "cp"),
            ("to_torch(cupy)", fdx.to_torch, torch_route, array, "torch"),
        ):
            compare(name, ours, f"`{library}.{peer.__name__}`", peer, make, 300)

    table("GPU, one stream")
    both_ways(cp.asarray, torch.as_tensor)
    both_ways(cp.from_dlpack, torch.from_dlpack)
    compare(JAX_SHARED, share_with_jax, "`jnp.from_dlpack`", jax.numpy.from_dlpack, tensor, 50)
    compare("to_torch(jax)", fdx.to_torch, "`torch.from_dlpack`", torch.from_dlpack, jax_array, 50)
    compare("to_cupy(jax)", fdx.to_cupy, "`cp.from_dlpack`", cp.from_dlpack, jax_array, 50)
    table("GPU, two streams")
    with torch.cuda.stream(torch.cuda.Stream()), cp.cuda.Stream(non_blocking=True):
        both_ways(cp.from_dlpack, torch.from_dlpack)


def draw(path: str) -> None:
    from matplotlib import pyplot, rcParams

    rcParams["svg.fonttype"] = "none"
    _, axes = pyplot.subplots(figsize=(8.5, 4.6), layout="constrained")
    position = 0
    for title, bars in sections.items():
        places = range(position, position + len(bars))
        drawn = axes.barh(places, [ratio for ratio, _ in bars.values()], label=title)
        notes = [f"{ratio:.1f}x {peer.replace('`', '')}" for ratio, peer in bars.values()]
        axes.bar_label(drawn, notes, padding=4)
        position += len(bars)
    axes.set_yticks(range(position), [name for bars in sections.values() for name in bars])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Times as fast as the fastest other route")
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    pyplot.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", help="also draw the ratios to this file")
    parser.add_argument("--gpu-only", action="store_true")
    arguments = parser.parse_args()
    describe_machine("numpy", "torch", "jax")
    if not arguments.gpu_only:
        on_cpu()
    if torch.cuda.is_available():
        print(f"\n{torch.cuda.get_device_name()}")
        on_gpu()
    if arguments.chart:
        draw(arguments.chart)
