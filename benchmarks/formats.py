"""Decoding, gathering and exchanging described tensors, against the libraries that own them.

python benchmarks/formats.py [cpu] [ggml] [checkpoints] [rows] [exchange] [gpu]

`ggml` needs the path of llama.cpp's libggml-base in GGML_LIBRARY.
"""

import ctypes
import os
import runpy
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
from timing import Call, describe_machine, duration, heading, race, row

import fdx
from fdx import formats
from fdx.formats.codes import GGML_BLOCKS, Family, Ggml
from fdx.formats.describe.quantized import block_formula

SIDE = 4096
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
POOL = ThreadPoolExecutor(THREADS)
RANDOM = np.random.default_rng(0)


def noise(*shape: int) -> Any:
    """Bytes that are finite and normal also when read as halves or floats."""
    return RANDOM.integers(0x10, 0x40, shape, np.uint8)


def owned_weights(shape: tuple[int, int]) -> Iterator[tuple[str, fdx.Tensor, Call | None]]:
    """Each format with its own library's decoder to float32, where that is installed."""
    for kind, (elements, size) in GGML_BLOCKS.items():
        data, own = noise(shape[0], shape[1] // elements * size), None
        if find_spec("gguf") and kind not in (Ggml.F32, Ggml.Q8_1, Ggml.Q8_K, Ggml.Q1_0):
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


def filling(nbytes: int) -> Call:
    """The floor: every thread writes its part of memory that is already touched."""
    parts = np.array_split(np.ones(nbytes // 4, np.float32), THREADS)
    return lambda _: list(POOL.map(lambda part: part.fill(1), parts))


def against_ggml() -> None:
    """ggml writes into memory that is already touched, and fdx into the block it has just freed."""
    library, out = ctypes.CDLL(os.environ["GGML_LIBRARY"]), np.ones((SIDE, SIDE), np.float32)
    columns = ("fdx", "ggml", "speed-up", "time / fill")
    heading(f"Decode {SIDE}x{SIDE} to float32 on {THREADS} threads", "type", *columns)
    for kind, (elements, size) in GGML_BLOCKS.items():
        name = kind.name.lower().replace("_k", "_K")
        if not hasattr(library, f"dequantize_row_{name}"):
            continue
        data, decode = noise(SIDE, SIDE // elements * size), library[f"dequantize_row_{name}"]
        decode.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        parts = np.array_split(data, THREADS), np.array_split(out, THREADS)

        def part(source: Any, target: Any, decode: Any = decode) -> None:
            decode(source.ctypes.data, target.ctypes.data, target.size)

        calls = [
            filling(out.nbytes),
            lambda _, parts=parts, part=part: list(POOL.map(part, *parts)),
            fdx.to_numpy,
        ]
        tensor = formats.ggml(data, kind)
        fill, theirs, ours = race(calls, [tensor].copy, 41)
        assert np.array_equal(fdx.to_numpy(tensor), out, equal_nan=True), name
        row(
            kind.name,
            duration(ours),
            duration(theirs),
            f"{theirs / ours:.1f}x",
            f"{ours / fill:.2f}",
        )


def names_in(package: str, path: str) -> dict[str, Any]:
    """One file of a package whose own import needs a GPU or an old transformers."""
    spec: Any = find_spec(package)
    return runpy.run_path(str(Path(spec.origin).parent / path))


def word_layers(make: Any, rows: int, columns: int) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each layout's call and its arrays, in groups of 128. make(shape, kind) gives an array."""
    groups = columns // 128
    scales, shuffled = make((groups, rows), "scales"), make((columns,), "groups")
    for bits in (4, 8):
        each = 32 // bits
        arrays = [make((columns // each, rows)), scales, make((groups, rows // each))]
        yield f"GPTQ, {bits} bits", formats.gptq, arrays
        yield f"GPTQ, {bits} bits, g_idx", formats.gptq, [*arrays, shuffled]
    yield "AWQ", formats.awq, [make((columns, rows // 8)), scales, make((groups, rows // 8))]
    arrays = [make((rows, columns // 8)), make((rows, groups), "scales"), make((rows // 8, groups))]
    yield "pack-quantized", formats.pack_quantized, arrays
    yield "pack-quantized, g_idx", formats.pack_quantized, [*arrays, shuffled]


def torch_maker(device: str) -> Any:
    import torch

    def make(shape: tuple[int, ...], kind: str = "words") -> Any:
        if kind == "scales":
            return torch.rand(shape, device=device).half()
        if kind == "groups":
            return torch.randperm(shape[0], dtype=torch.int32, device=device) // 128
        # No code is the largest, on whose zero point GPTQ's readers disagree.
        return torch.randint(2**31, shape, device=device).int() & 0x6EEEEEEE

    return make


def owned_layers() -> Iterator[tuple[str, fdx.Tensor, Call]]:
    """It needs auto-gptq, autoawq, compressed-tensors, transformers, torchao and bitsandbytes."""
    import bitsandbytes as bnb
    import torch
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.quantization import to_nf4
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def compressed(
        name: str, preset: str, layout: str, **state: Any
    ) -> tuple[str, fdx.Tensor, Call]:
        scheme = preset_name_to_scheme(preset, ["Linear"])
        config = {"quant_method": "compressed-tensors", "config_groups": {"": scheme.model_dump()}}
        decompress = BaseCompressor.get_value_from_registry(layout).decompress
        return (
            name,
            formats.checkpoint(state, config)["weight"],
            lambda _: decompress(state, scheme),
        )

    gptq_layer = names_in("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]
    awq = names_in("awq", "utils/packing_utils.py")["dequantize_gemm"]
    for name, describe, arrays in word_layers(torch_maker("cpu"), SIDE, SIDE):
        if describe is formats.gptq:  # Its decoder is inside forward(), which gets one row here.
            layer = gptq_layer(4 if "4" in name else 8, 128, SIDE, SIDE, False)
            layer.qweight, layer.scales, layer.qzeros, layer.g_idx = [*arrays, layer.g_idx][:4]
            yield name, describe(*arrays), lambda _, f=layer: f(torch.ones(1, SIDE).half())
        elif describe is formats.awq:
            yield name, describe(*arrays), lambda _, a=arrays: awq(a[0], a[2], a[1], 4, 128)
        elif len(arrays) == 3:
            names = ("weight_packed", "weight_scale", "weight_zero_point", "weight_shape")
            state = dict(zip(names, [*arrays, torch.tensor([SIDE, SIDE])], strict=True))
            yield compressed(name, "W4A16_ASYM", name, **state)
    weight, nibbles = torch.randn(SIDE, SIDE).bfloat16(), torch.from_numpy(noise(SIDE, SIDE // 2))
    state = {"weight": weight.to(torch.float8_e4m3fn), "weight_scale": weight[:32, :32].abs()}
    yield compressed("block FP8", "FP8_BLOCK", "float-quantized", **state)
    state = {"weight_packed": nibbles, "weight_global_scale": torch.tensor([3.0])}
    state["weight_scale"] = weight[:, : SIDE // 16].abs().to(torch.float8_e4m3fn)
    yield compressed("NVFP4", "NVFP4A16", "nvfp4-pack-quantized", **state)
    experts = nibbles.view(4, SIDE // 4, -1, 16), torch.from_numpy(noise(4, SIDE // 4, SIDE // 32))
    state = dict(zip(("a_blocks", "a_scales"), experts, strict=True))
    tensor = formats.checkpoint(state, {"quant_method": "mxfp4"})["a"]
    yield "gpt-oss MXFP4", tensor, lambda _: convert_moe_packed_tensors(*experts)
    nvfp4, nf4 = NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=torch.tensor(0.1)), to_nf4(weight)
    yield "torchao NVFP4", formats.wrap(nvfp4), lambda _: nvfp4.dequantize()
    yield "torchao NF4", formats.wrap(nf4), lambda _: nf4.get_original_weight()
    int8 = bnb.nn.Int8Params(weight, requires_grad=False).to("cpu")
    own = bnb.functional.int8_vectorwise_dequant
    yield "bitsandbytes int8", formats.wrap(int8), lambda _: own(int8.data, int8.SCB)


def checkpoints() -> None:
    columns = ("to", "fdx", "its library", "speed-up", "time / fill")
    heading(f"Decode {SIDE}x{SIDE} on the CPU", "layout", *columns)
    for name, tensor, own in owned_layers():
        calls = [filling(SIDE * SIDE * tensor.dtype.itemsize), fdx.to_numpy, own]
        fill, ours, theirs, _ = race([*calls, lambda _: sleep(0.03)], [tensor].copy, 9)
        times = (duration(ours), duration(theirs), f"{theirs / ours:.0f}x", f"{ours / fill:.2f}")
        row(name, tensor.dtype, *times)


def rows_of_a_table() -> None:
    import gguf

    columns = ("wrap", "table[i]", "decoded", "table[[i]]", "gguf", "speed-up")
    heading("One row of a table of 50,000 x 768, as an ndarray", "type", *columns)
    for name in ("Q8_0", "Q4_0", "Q4_K", "Q6_K", "IQ4_XS", "IQ2_XS"):
        kind, (elements, size) = gguf.GGMLQuantizationType[name], GGML_BLOCKS[Ggml[name]]
        with tempfile.NamedTemporaryFile() as file:
            writer = gguf.GGUFWriter(file.name, "table")
            writer.add_tensor("table", noise(50_000, 768 // elements * size), raw_dtype=kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            stored = gguf.GGUFReader(file.name).tensors[0]
        table = formats.wrap(stored)
        calls = [
            lambda _, stored=stored: formats.wrap(stored),
            table.__getitem__,
            lambda i, table=table: fdx.to_numpy(table[i]),
            lambda i, table=table: fdx.to_numpy(table[[i]]),
            lambda i, stored=stored, kind=kind: gguf.dequantize(stored.data[i], kind),
        ]
        times = race(calls, lambda: RANDOM.integers(0, 50_000, 500).tolist())
        row(name, *map(duration, times), f"{times[4] / times[2]:.0f}x, {times[4] / times[3]:.0f}x")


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
        row(name, *(duration(race([call], ([t] * 2000).copy)[0]) for t in tensors))
    arrays = iter(
        [np.zeros((n, 144), np.uint8) for n in range(start, start + 20)]
        for start in range(1, 999, 20)
    )
    first = race([lambda array: formats.ggml(array, "Q4_K")], arrays.__next__)[0]
    row("describe a shape for the first time", duration(first), "-")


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
            for name, describe, arrays in word_layers(torch_maker("cuda"), rows, columns):
                yield name, describe(*arrays, dtype=dtype)
            fp8, tiles = data.view(torch.float8_e4m3fn), scales(rows // 128, columns // 128)
            yield "block FP8", formats.block_affine(fp8, tiles, block=(128, 128), dtype=dtype)
            factors = random_bytes(rows, columns // 16), scales(1)
            yield "NVFP4", formats.nvfp4(nibbles, *factors, dtype=dtype)
            yield "NVFP4, divided", formats.nvfp4(nibbles, *factors, divide=True, dtype=dtype)
            options = {"family": Family.BLOCK_THEN_GLOBAL, "block": (1, columns), "dtype": dtype}
            yield "bitsandbytes int8", block_formula(data, scales(rows), scales(1), **options)
            options |= {"family": Family.BLOCK_OFFSET, "block": (1, 128), "element": "I4"}
            factors = [scales(columns // 128, rows).bfloat16().T for _ in range(2)]
            yield "torchao int4", block_formula(nibbles, *factors, **options)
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
    parts = {"cpu": on_cpu, "ggml": against_ggml, "checkpoints": checkpoints}
    parts |= {"rows": rows_of_a_table, "exchange": exchange, "gpu": on_gpu}
    for part in sys.argv[1:] or ("cpu", "exchange"):
        parts[part]()
