import numpy as np
import pytest

from fdx import formats
from fdx.formats.codes import GGML_BLOCKS, Ggml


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
    }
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
