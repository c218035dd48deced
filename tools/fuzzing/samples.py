"""Valid described tensors of random shapes, for the mutations to start from."""

from math import prod
from random import Random
from typing import Any

import numpy as np

import fdx
from fdx import formats
from fdx.formats.codes import BITS, GGML_BLOCKS, Element, Ggml
from fuzzing.mutations import noise

FLOATS = ["float32", "float16", "bfloat16"]


def described(random: Random) -> Any:
    """A Tensor whose sidecar is never None."""
    shape = [random.choice([1, 2, 3, 4]) for _ in range(random.choice([0, 1, 1, 2, 3]))]
    shape.append(random.choice([1, 2, 7, 16, 32, 33, 64, 96, 130, 600]))
    return random.choice(MAKERS)(random, shape)


def _packed_bytes(random: Random, shape: list[int], element: str) -> Any:
    return noise(random, -(-prod(shape) * BITS[Element[element]] // 8))


def _ggml(random: Random, shape: list[int]) -> fdx.Tensor:
    kind, (_, size) = random.choice(list(GGML_BLOCKS.items()))
    return formats.ggml(noise(random, [*shape[:-1], size * random.randint(1, 3)]), Ggml(kind))


def _packed(random: Random, shape: list[int]) -> fdx.Tensor:
    element = random.choice(["F4", "I4", "U4", "B1", "F6E2M3", "F6E3M2"])
    if random.random() < 0.2:
        return formats.packed(noise(random, shape), element, padded=True)
    high_first = "6" not in element and random.random() < 0.5
    data = _packed_bytes(random, shape, element)
    return formats.packed(data, element, shape, high_first=high_first)


def _nf4(random: Random, shape: list[int]) -> fdx.Tensor:
    scales = noise(random, -(-prod(shape) // 64), random.choice(FLOATS))
    data = _packed_bytes(random, shape, "F4")
    return formats.nf4(data, scales, shape, high_first=random.random() < 0.5)


def _mx(random: Random, shape: list[int]) -> fdx.Tensor:
    element = random.choice(["F4", "F6E2M3", "F8E4M3", "F8E5M2"])
    scales = noise(random, [*shape[:-1], -(-shape[-1] // 32)])
    return formats.mx(_packed_bytes(random, shape, element), scales, element, shape)


def _affine(random: Random, shape: list[int]) -> fdx.Tensor:
    grids = {"tensor": [1], "channel": shape[-1:], "token": [*shape[:-1], 1]}
    per, grid = random.choice(list(grids.items()))
    zeros = random.choice([None, noise(random, grid, "int8")])
    data = noise(random, shape, random.choice(["int8", "uint8"]))
    if len(shape) == 2 and random.random() < 0.3:
        data = data.T.copy().T
    return formats.affine(data, noise(random, grid, random.choice(FLOATS)), zeros, per=per)


def _block_affine(random: Random, shape: list[int]) -> fdx.Tensor:
    block = [random.choice([1, 2, 3, 16, 32]) for _ in shape]
    grid = [-(-extent // length) for extent, length in zip(shape, block, strict=True)]
    scales, zeros = (noise(random, grid, random.choice(FLOATS)) for _ in range(2))
    return formats.block_affine(noise(random, shape, "int8"), scales, zeros, block=block)


def _symbolic(random: Random, shape: list[int]) -> fdx.Tensor:
    axis = random.randrange(len(shape))
    extent: Any = random.choice(["n", formats.Extent({"n": 2}, constant=-1)])
    tensor = formats.symbolic(noise(random, shape, random.choice(FLOATS)), {axis: extent})
    return tensor.bind(n=random.randint(1, (shape[axis] + 1) // 2))


def _paged(random: Random, shape: list[int]) -> fdx.Tensor:
    blocks, tokens, sequences, pages = (random.randint(1, 4) for _ in range(4))
    pool = noise(random, [blocks, tokens, *shape[-2:]], random.choice([*FLOATS, "int8"]))
    table = (noise(random, (sequences, pages)) % blocks).astype("int32")
    lengths = np.array([random.randint(0, pages * tokens) for _ in range(sequences)], "int32")
    axis = random.randrange(pool.ndim - 1)
    if random.random() < 0.5:
        return formats.paged(pool, table, lengths, seq_axis=axis)
    return formats.paged(pool, table, length="n", seq_axis=axis).bind(n=int(lengths[0]) or 1)


def _bundle(random: Random, shape: list[int]) -> fdx.Tensor:
    slots = {"y": ("float32", tuple(shape)), "z": ("int8", (3,))}
    return formats.bundle(noise(random, 4 * prod(shape) + 3), slots)


def _annotated(random: Random, shape: list[int]) -> fdx.Tensor:
    return formats.annotate(noise(random, shape, "float32"), tile=(2,), session_id=5)


def _words(random: Random, _shape: list[int]) -> fdx.Tensor:
    count, group, outputs = random.randint(1, 3), random.choice([8, 32]), 8 * random.randint(1, 3)
    inputs, bits = count * group, random.choice([4, 8])
    each, dtype, layout = 32 // bits, random.choice(FLOATS), random.choice(["gptq", "awq", "rows"])
    g_idx = random.choice([None, np.arange(inputs, dtype=np.int32) % count])

    def words(*shape: int) -> Any:
        return noise(random, list(shape), "int32")

    if layout == "rows":
        zeros = random.choice([None, words(outputs // each, count)])
        scales = noise(random, [outputs, count], dtype)
        return formats.pack_quantized(
            words(outputs, inputs // each), scales, zeros, g_idx, bits=bits
        )
    scales = noise(random, [count, outputs], dtype)
    if layout == "awq":
        return formats.awq(words(inputs, outputs // 8), scales, words(count, outputs // 8))
    return formats.gptq(
        words(inputs // each, outputs), scales, words(count, outputs // each), g_idx
    )


def _nvfp4(random: Random, shape: list[int]) -> fdx.Tensor:
    data, scales = (
        _packed_bytes(random, shape, "F4"),
        noise(random, [*shape[:-1], -(-shape[-1] // 16)]),
    )
    return formats.nvfp4(
        data, scales, noise(random, 1, "float32"), shape, divide=random.random() < 0.5
    )


MAKERS = [_ggml, _packed, _nf4, _mx, _affine, _block_affine, _symbolic, _paged, _bundle, _annotated]
MAKERS += [_words, _nvfp4]
