from importlib.util import find_spec

import numpy as np
import pytest

from fdx import formats
from fdx.formats.codes import GGML_BLOCKS, Family, Ggml
from fdx.formats.describe.quantized import block_formula
from fdx.formats.kind_table import GRID_SIZES, KINDS


def make_samples(put=lambda array: array):
    """One tensor of each kind, over arrays that `put` has placed."""
    random = np.random.default_rng(6)

    def raw(*shape):
        return put(random.integers(0, 256, shape, np.uint8))

    def signed(*shape):
        return put(random.integers(-128, 128, shape, np.int8))

    def real(*shape, dtype=np.float32):
        return put(random.standard_normal(shape).astype(dtype))

    def ids(values):
        return put(np.array(values, np.int32))

    found = {
        Ggml(kind).name: formats.ggml(raw(3, 512 // elements * size), kind)
        for kind, (elements, size) in GGML_BLOCKS.items()
        if find_spec("gguf") or KINDS[Ggml(kind).name] not in GRID_SIZES
    }

    def words(*shape):
        return put(random.integers(-(2**31), 2**31, shape, np.int32))

    def groups():
        return ids(random.permutation(np.arange(80) // 32))

    half = {"dtype": np.float16}
    options = {"group_size": 32, "dtype": "float32"}
    found |= {
        "gptq": formats.gptq(words(10, 24), real(3, 24, **half), words(3, 3), **options),
        "gptq8": formats.gptq(words(20, 24), real(3, 24), words(3, 6), groups(), **options),
        "awq": formats.awq(words(80, 3), real(3, 24, **half), words(3, 3), **options),
        "rows": formats.pack_quantized(words(19, 10), real(19, 3, **half), words(3, 3), **options),
        "rows8": formats.pack_quantized(words(19, 20), real(19, 3), bits=8, **options),
        "rows listed": formats.pack_quantized(words(19, 10), real(19, 3), words(3, 3), groups()),
        "rows banded": formats.pack_quantized(words(24, 10), real(24, 3), words(3, 3), groups()),
        "unaligned": formats.awq(
            words(8, 1), real(9, **half)[1:].reshape(1, 8), words(1, 1), dtype="float32"
        ),
        "nvfp4": formats.nvfp4(raw(5, 24), raw(5, 3), real(1)),
        "nvfp4 divided": formats.nvfp4(raw(5, 24), raw(5, 3), real(1), divide=True),
        "batch": formats.affine(signed(3, 9, 35).swapaxes(1, 2), real(3, 1, 9)),
    }
    for name, other in (("BLOCK_OFFSET", real(9, 5)), ("BLOCK_THEN_GLOBAL", real(1))):
        found[name] = block_formula(
            signed(9, 35), real(9, 5), other, family=Family[name], block=(1, 7), dtype="float32"
        )
    table, lengths = ids([[4, 0, 2], [1, -1, -1]]), ids([11, 3])
    return found | {
        "f4": formats.packed(raw(501), "F4", (7, 143)),
        "f6": formats.packed(raw(751), "F6E3M2", (7, 143)),
        "b1": formats.packed(raw(126), "B1", (7, 143), high_first=True),
        "padded i4": formats.packed(raw(7, 143), "I4", padded=True),
        "nf4": formats.nf4(raw(501), real(16), (7, 143), high_first=True),
        "mx4": formats.mx(raw(5, 48), raw(5, 3), "F4"),
        "mx8": formats.mx(raw(5, 70), raw(5, 3), "F8E5M2"),
        "e4m3": formats.affine(raw(5, 70), real(1), element="F8E4M3"),
        "token": formats.affine(signed(9, 35), real(9, 1), signed(9, 1)),
        "channel": formats.affine(signed(9, 35), real(35, dtype=np.float16)),
        "transposed": formats.affine(signed(9, 35).T, real(1, 9)),
        "tiles": formats.block_affine(signed(9, 35), real(3, 6), real(3, 6), block=(4, 6)),
        "live": formats.symbolic(real(3, 9, 6), {1: "n"}).bind(n=5),
        "paged": formats.paged(real(5, 4, 3, 8, dtype=np.float16), table, lengths, seq_axis=1),
        "paged odd": formats.paged(signed(5, 4, 3), table, length="n", seq_axis=1).bind(n=3),
    }


@pytest.fixture
def samples():
    return make_samples
