"""Decoding, gathering and exchanging described tensors, against the libraries that own them.

python benchmarks/formats.py [cpu] [exchange] [gpu]
"""

import sys
import tracemalloc
from collections.abc import Iterator
from importlib.util import find_spec
from time import sleep
from typing import Any

import numpy as np
from timing import Call, describe_machine, duration, heading, race, row

import fdx
from fdx import formats
from fdx.formats.codes import GGML_BLOCKS, Ggml

SIDE = 4096
RANDOM = np.random.default_rng(0)


def noise(*shape: int) -> Any:
    """Bytes that are finite and normal also when read as halves or floats."""
    return RANDOM.integers(0x10, 0x40, shape, np.uint8)


def owned_weights(shape: tuple[int, int]) -> Iterator[tuple[str, fdx.Tensor, Call | None]]:
    """Each format with its own library's decoder to float32, where that is installed."""
    for kind, (elements, size) in GGML_BLOCKS.items():
        data, own = noise(shape[0], shape[1] // elements * size), None
        if find_spec("gguf") and kind not in (Ggml.F32, Ggml.Q8_1, Ggml.Q8_K):
            from gguf import GGMLQuantizationType, dequantize

            def own(_: Any, data: Any = data, kind: int = kind) -> Any:
                return dequantize(data, GGMLQuantizationType(kind))

        yield f"GGML {Ggml(kind).name}", formats.ggml(data, kind), own
    if not (find_spec("bitsandbytes") and find_spec("torchao")):
        return
    import torch
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.quantization import Float8Tensor, Int8Tensor, PerRow

    weight = torch.randn(shape)
    pair = quantize_4bit(weight, quant_type="nf4")
    yield "NF4", formats.wrap(pair), lambda _: dequantize_4bit(*pair)
    for name, tensor in {
        "MX F4": MXTensor.to_mx(weight, torch.float4_e2m1fn_x2),
        "MX F8": MXTensor.to_mx(weight, torch.float8_e4m3fn),
        "int8 per row": Int8Tensor.from_hp(weight, PerRow()),
        "float8 per row": Float8Tensor.from_hp(weight, granularity=PerRow()),
    }.items():
        yield name, formats.wrap(tensor), lambda _, tensor=tensor: tensor.dequantize()


def on_cpu() -> None:
    for shape, repeats in (((SIDE, SIDE), 1), ((24, 768), 50)):
        columns = ("fdx", "its library", "speed-up", "time / fill", "again")
        columns += ("to bfloat16", "extra memory")
        heading(f"Decode {shape[0]}x{shape[1]} to float32 on the CPU", "format", *columns)
        for name, tensor, own in owned_weights(shape):
            calls = [
                lambda _, shape=shape: np.full(shape, 1, np.float32),
                fdx.to_numpy,
                fdx.to_numpy,  # Into the block that the first one has just freed.
                lambda described: described.decode("bfloat16"),
            ]
            inputs = [tensor] * repeats
            # torch's threads spin after a call, and would slow whichever call came next.
            calls += [own, lambda _, repeats=repeats: sleep(0.03 / repeats)] * bool(own)
            fill, ours, again, half, *theirs = race(calls, inputs.copy, 9)
            tracemalloc.start()
            size = fdx.to_numpy(tensor).nbytes
            extra = tracemalloc.get_traced_memory()[1] - size
            tracemalloc.stop()
            peer = [duration(theirs[0]), f"{theirs[0] / ours:.1f}x"] if own else ["-", "-"]
            others = (f"{ours / fill:.2f}", duration(again), duration(half), f"{extra} B")
            row(name, duration(ours), *peer, *others)


def exchange() -> None:
    heading("Exchange of a described tensor", "work", "1 KiB", "64 MiB")
    sizes = (1 << 10, 1 << 26)
    weights = [formats.ggml(np.zeros(size // 144 * 144, np.uint8), "Q4_K") for size in sizes]
    caches = [np.zeros((2, size // 16, 8), np.uint8) for size in sizes]
    ranges = [formats.symbolic(cache, {1: "n"}) for cache in caches]
    sums = [formats.symbolic(cache, {1: formats.Extent({"a": 1, "b": 1})}) for cache in caches]
    for name, call, tensors in (
        ("export", lambda t: t.export(accept="ggml"), weights),
        ("export and import", lambda t: fdx.from_dlpack(t.export(accept="ggml")), weights),
        ("bind a range", lambda t: t.bind(n=17), ranges),
        ("bind a sum of two", lambda t: t.bind(a=16, b=1), sums),
        ("bind, then to_numpy", lambda t: fdx.to_numpy(t.bind(n=17)), ranges),
        ("describe Q4_K", lambda t: formats.ggml(t.base, "Q4_K"), weights),
    ):
        repeats = 20 if name.startswith("describe") else 2000
        row(name, *(duration(race([call], ([t] * repeats).copy)[0]) for t in tensors))


def on_gpu() -> None:
    import torch

    rows, columns = 4 * SIDE, 2 * SIDE

    def random_bytes(*shape: int) -> Any:
        return torch.randint(0x10, 0x40, shape, dtype=torch.uint8, device="cuda")

    def scales(*shape: int) -> Any:
        return torch.rand(shape, device="cuda")

    def cases() -> Iterator[tuple[str, fdx.Tensor]]:
        for dtype in ("float32", "bfloat16"):
            for kind, (elements, size) in GGML_BLOCKS.items():
                if elements > 1:
                    data = random_bytes(rows, columns // elements * size)
                    yield f"GGML {Ggml(kind).name}", formats.ggml(data, kind, dtype=dtype)
            nibbles, shape = random_bytes(rows, columns // 2), (rows, columns)
            yield "NF4", formats.nf4(nibbles, scales(rows * columns // 64), shape, dtype=dtype)
            yield "MX F4", formats.mx(nibbles, random_bytes(rows, columns // 32), "F4", dtype=dtype)
            data = random_bytes(*shape).view(torch.int8)
            yield "int8 per row", formats.affine(data, scales(rows, 1), dtype=dtype)
        pool = torch.empty((32768, 16, 8, 128), dtype=torch.float16, device="cuda")
        table = torch.randperm(32768, dtype=torch.int32, device="cuda").view(64, 512)
        lengths = torch.full((64,), 8192, dtype=torch.int32, device="cuda")
        for axis in (0, 1):
            yield f"paged, seq_axis {axis}", formats.paged(pool, table, lengths, seq_axis=axis)

    source = torch.empty(1 << 29, dtype=torch.uint8, device="cuda")
    title = f"Decode {rows}x{columns} and gather 1 GiB on {torch.cuda.get_device_name()}"
    heading(title, "format", "to", "time", "read and written", "of a copy's bandwidth")
    for name, tensor in cases():
        calls = [lambda _: source.clone(), fdx.to_torch]
        copy, ours = race(calls, ([tensor] * 8).copy, 3, torch.cuda.synchronize)
        moved = sum(array.nbytes for array in tensor.sidecar.arrays) + fdx.to_torch(tensor).nbytes
        share = moved / ours / (2 * source.nbytes / copy)
        row(name, tensor.dtype, duration(ours), f"{moved / ours:.0f} GB/s", f"{share:.0%}")


if __name__ == "__main__":
    describe_machine("numpy")
    for part in sys.argv[1:] or ("cpu", "exchange"):
        {"cpu": on_cpu, "exchange": exchange, "gpu": on_gpu}[part]()
