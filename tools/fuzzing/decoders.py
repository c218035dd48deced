"""Quantized weights, against the gguf package's decoders and a NumPy model of the word layouts.

Each buffer fills an allocation of its own. An input is either valid, and must give the right
values, or has edits, and may be refused.
"""

from collections.abc import Callable
from copy import deepcopy
from random import Random
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

import fdx
from fdx import formats
from fdx.errors import ExchangeError
from fdx.formats.codes import GGML_BLOCKS, Ggml
from fuzzing.mutations import edit_array, edit_data, near, noise
from fuzzing.samples import FLOATS, described
from fuzzing.uses import agree_but_for_nans, take_rows, use

Array = NDArray[Any]
AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # Of each of eight neighbouring codes in their word.
GROUPS = [8, 16, 24, 32, 128]


class Case(NamedTuple):
    describe: Callable[..., fdx.Tensor]  # Takes both dicts as keywords.
    arrays: dict[str, Array]
    options: dict[str, Any]
    values: Array | None  # In float32, where there is a reference.


def draw_blocks(random: Random) -> Case:
    kind, (elements, size) = random.choice(list(GGML_BLOCKS.items()))
    rows = [random.randint(1, 3) for _ in range(random.randrange(3))]
    count = random.choice([1, 2, 3, 5, 1024 // elements + 1])
    data = noise(random, [*rows, count * size])
    try:
        values = gguf.quants.dequantize(data, gguf.GGMLQuantizationType(kind))
    except (NotImplementedError, ValueError):
        values = None
    shape = random.choice([None, [*rows, count * elements]])
    return Case(formats.ggml, {"data": data}, {"kind": Ggml(kind).name, "shape": shape}, values)


def codes_in(words: Array, bits: int, axis: int, places: list[int] | None = None) -> Array:
    shifts = bits * np.array(places or range(32 // bits), "u4")
    codes = np.moveaxis(words.view("u4"), axis, 1)[..., None] >> shifts & (1 << bits) - 1
    return np.moveaxis(codes.reshape(len(codes), -1), 1, axis).astype("i4")


def draw_words(random: Random) -> Case:
    layout = random.choice(["gptq", "gptq_v2", "awq", "rows", "rows"])
    bits, group = 4 if layout == "awq" else random.choice([4, 8]), random.choice(GROUPS)
    inputs, outputs = 8 * random.randint(1, 20), 8 * random.randint(1, 4)
    if random.random() < 0.1:  # Rows that are longer than a tile, and more groups than one holds.
        inputs, outputs = random.choice([(1032, 8), (8, 1032), (8200, 8)])
    outputs -= random.randrange(8) if layout == "rows" else 0
    count, each, groups = -(-inputs // group), 32 // bits, np.arange(inputs, dtype="i4") // group
    arrays, options = {}, {"bits": bits, "group_size": group}
    if layout != "awq" and random.random() < 0.4:
        groups = arrays["g_idx"] = (noise(random, inputs, "uint16") % count).astype("i4")
    grid = (outputs, count) if layout == "rows" else (count, outputs)
    scales = arrays["scales"] = noise(random, grid, random.choice(FLOATS))

    def words(name: str, *shape: int) -> Array:
        arrays[name] = noise(random, shape, "int32")
        return arrays[name]

    if layout == "rows":
        describe, zeros = formats.pack_quantized, np.full(grid, 1 << bits - 1)
        codes = codes_in(words("weight_packed", outputs, inputs // each), bits, 1)
        if random.random() < 0.5:
            zeros = codes_in(words("zero_points", -(-outputs // each), count), bits, 0)[:outputs]
    elif layout == "awq":
        describe, scales, options = formats.awq, scales.T, {"group_size": group}
        codes = codes_in(words("qweight", inputs, outputs // 8), 4, 1, AWQ_PLACES).T
        zeros = codes_in(words("qzeros", count, outputs // 8), 4, 1, AWQ_PLACES).T
    else:
        describe, scales, options["checkpoint_format"] = formats.gptq, scales.T, layout
        codes = codes_in(words("qweight", inputs // each, outputs), bits, 0).T
        ones = np.uint32(0xFFFFFFFF // ((1 << bits) - 1) if layout == "gptq" else 0)
        zeros = codes_in(words("qzeros", count, outputs // each).view("u4") + ones, bits, 1).T
    values = (codes - zeros[:, groups]).astype("f4") * scales.astype("f4")[:, groups]
    return Case(describe, arrays, options, values)


def from_checkpoint(config: object, dtype: str, **layer: Array) -> fdx.Tensor:
    state = {f"layer.{name}": array for name, array in layer.items()}
    return next(iter(formats.checkpoint(state, config, dtype=dtype).values()))


def draw_checkpoint(random: Random) -> Case:
    describe, arrays, options, values = draw_words(random)
    config = {"quant_method": describe.__name__, **options}
    if describe is formats.pack_quantized:
        names = {"scales": "weight_scale", "zero_points": "weight_zero_point"}
        names["g_idx"] = "weight_g_idx"
        arrays = {names.get(name, name): array for name, array in arrays.items()}
        arrays["weight_shape"] = np.array(np.shape(values))
        scheme = {"group_size": options["group_size"], "symmetric": True}
        config = {
            "quant_method": "compressed-tensors",
            "config_groups": {"0": {"format": "pack-quantized", "weights": scheme}},
            "sparsity_config": {"format": "dense"},
        }
    return Case(from_checkpoint, arrays, {"config": config}, values)


def draw_scaled_checkpoint(random: Random) -> Case:
    rows, blocks = random.randint(1, 5), random.randint(1, 3)
    fp8, one = "float8_e4m3fn", ([], "float32")
    tiles = {"weight": ([rows, 4 * blocks], fp8)}, ([-(-rows // 2), blocks], "float32")
    nvfp4 = ([rows, 8 * blocks], "uint8"), {"weight_scale": ([rows, blocks], fp8)}
    method, layer = random.choice([
        ("fp8", {**tiles[0], "weight_scale_inv": tiles[1]}),
        ("fp8", {**tiles[0], "weight_scale": one}),
        ("compressed-tensors", {**tiles[0], "weight_scale": tiles[1]}),
        ("compressed-tensors", {"weight_packed": nvfp4[0], **nvfp4[1], "weight_global_scale": one}),
        ("modelopt", {"weight": nvfp4[0], **nvfp4[1], "weight_scale_2": one}),
        ("mxfp4", {"w_blocks": ([rows, blocks, 16], "uint8"), "w_scales": ([rows, blocks], "u1")}),
    ])  # fmt: skip
    config = {"quant_method": method, "weight_block_size": [2, 4]}
    config["config_groups"] = {"0": {"weights": {"block_structure": [2, 4]}}}
    arrays = {name: noise(random, *form) for name, form in layer.items()}
    return Case(from_checkpoint, arrays, {"config": config}, None)


def edit(random: Random, case: Case) -> None:
    if random.random() < 0.5:
        name = random.choice(list(case.arrays))
        case.arrays[name] = edit_array(random, case.arrays[name])
    elif config := case.options.get("config"):  # It comes from a file, and may hold anything.
        edit_data(random, config, deepcopy(config))
    else:
        name = random.choice(list(case.options))
        if isinstance(value := case.options[name], list):
            axis = random.randrange(len(value))
            value[axis] = near(random, value[axis])
        elif isinstance(value, int):
            case.options[name] = random.choice([near(random, value), None])
        elif name == "kind":
            case.options[name] = random.choice(list(Ggml)).name


def try_input(random: Random) -> bool:
    draw = random.choice([draw_blocks, draw_words] * 3 + [draw_checkpoint, draw_scaled_checkpoint])
    dtype, edits = random.choice(FLOATS), random.choice([0, 0, 0, 1, 1, 2])
    with np.errstate(all="ignore"):
        if random.random() < 0.1:  # The other formats that go through the same loops.
            tensor = described(random)
        else:
            case = draw(random)
            for _ in range(edits):
                edit(random, case)
            try:
                tensor = case.describe(**case.arrays, **case.options, dtype=dtype)
            except ExchangeError:
                if not edits:
                    raise
                return False
            if case.values is not None and not edits:
                found = fdx.to_numpy(tensor)
                assert agree_but_for_nans(found, case.values.astype(found.dtype))
            if "g_idx" in case.arrays and case.arrays["g_idx"].flags.writeable:
                case.arrays["g_idx"][:1] = random.choice([0, -1, 2**31 - 1])  # After the check.
        take_rows(random, tensor)
        use(random, tensor)
    return True
