"""Decoded values, against ml_dtypes and plain NumPy."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_script

import fdx
from fdx import formats
from fdx.errors import BadArgumentError, UnsupportedDTypeError
from fdx.formats import codes, errors

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(0)
HALVES = (np.float16, ml_dtypes.bfloat16)


def same(tensor, expected):
    """Bit for bit, but for the payload of a NaN."""
    found = fdx.to_numpy(tensor)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    kind = f"u{found.itemsize}"
    assert np.all(
        (found.view(kind) == expected.view(kind)) | (np.isnan(found) & np.isnan(expected))
    )


def pack(values, bits, order="little"):
    stream = np.unpackbits(values.reshape(-1, 1), axis=1, bitorder=order)
    return np.packbits(stream[:, :bits] if order == "little" else stream[:, -bits:], bitorder=order)


@pytest.mark.parametrize("count", [0, 1, 7, 1025, 5003])
@pytest.mark.parametrize(
    "name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "int4", "uint4"]
)
def test_packed(name, count):
    bits = fdx.as_dtype(name).bits
    stored = RANDOM.integers(0, 2**bits, count, np.uint8)
    values = stored.view(getattr(ml_dtypes, name))
    expected = values.astype(np.float32)
    same(formats.packed(pack(stored, bits), name, count), expected)
    same(formats.packed(values), expected)
    same(fdx.from_dlpack(values).decode(), expected)
    if bits == 4:
        same(formats.packed(pack(stored, 4, "big"), name, count, high_first=True), expected)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("count", [5, 1036, 4099])
def test_bits(order, count):
    bits = RANDOM.integers(0, 2, count, np.uint8)
    data = np.packbits(bits, bitorder=order)
    same(formats.packed(data, "b1", count, high_first=order == "big"), bits.astype(np.float32))


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "int16"]
)
def test_every_value_of_a_small_type(name):
    dtype = fdx.as_dtype(name)
    values = np.arange(2**dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    for view in (values, values[::-1]):  # Runs, and single elements.
        same(fdx.from_dlpack(view).decode("float32"), view.astype(np.float32))


@pytest.mark.parametrize("half", HALVES)
def test_rounding(half):
    tops = np.arange(2**20, dtype=np.uint32) << 12  # Every tie of both types, and its neighbours.
    values = np.concatenate([tops - 1, tops, tops + 1]).view(np.float32)
    for view in (values, values[::-1]):
        same(fdx.from_dlpack(view).decode(half), view.astype(half))


def test_a_result_too_large_for_the_caches():
    """It is written past them, in other steps. Its halves are each small enough not to be."""
    blocks = np.random.default_rng(0).integers(0, 0x7C, (2, 2**17 + 3, 18), np.uint8)
    whole = fdx.to_numpy(formats.ggml(blocks, "IQ4_NL"))
    for found, half in zip(whole, blocks, strict=True):
        assert np.array_equal(found, fdx.to_numpy(formats.ggml(half, "IQ4_NL")))


def test_halves_are_the_rounded_floats(samples):
    for tensor in samples().values():
        exact = fdx.to_numpy(tensor).astype(np.float32)
        for dtype in (np.float32, *HALVES):
            same(tensor.decode(dtype), exact.astype(dtype))


@pytest.mark.parametrize(
    ("kind", "scale", "head", "count"), [("Q8_1", "f2", 4, 32), ("q8k", "f4", 4, 256)]
)
def test_ggml_types_that_gguf_cannot_decode(kind, scale, head, count):
    tail = 32 * (count == 256)
    fields = {"d": (scale, 0), "q": (f"({count},)i1", head)}
    blocks = np.zeros(9, np.dtype({**fields, **({"sums": ("(16,)i2", 260)} if tail else {})}))
    blocks["d"], blocks["q"] = RANDOM.random(9), RANDOM.integers(-128, 128, (9, count))
    expected = blocks["d"].astype(np.float32)[:, None] * blocks["q"]
    same(formats.ggml(blocks.tobytes(), kind, (9, count)), expected)


@given(st.data())
def test_any_blocks_with_any_strides(data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 33, 64]), min_size=1, max_size=3))
    block = [data.draw(st.sampled_from([1, 2, 5, 16, 32, extent])) for extent in shape]
    grid = [-(-extent // length) for extent, length in zip(shape, block, strict=True)]
    stored = RANDOM.integers(-128, 128, shape, np.int8)
    scales, zeros = RANDOM.random(grid, np.float32), RANDOM.integers(-9, 9, grid, np.int32)
    scales = data.draw(st.sampled_from([scales, np.asfortranarray(scales), scales[::-1]]))
    spread = np.ix_(*(np.arange(n) // length for n, length in zip(shape, block, strict=True)))
    expected = (stored - zeros[spread]).astype(np.float32) * scales[spread]
    same(formats.block_affine(stored, scales, zeros, block=block), expected)
    for flat_or_not in (scales, scales.ravel()):
        same(formats.block_affine(stored, flat_or_not, block=block), stored * scales[spread])


@pytest.mark.parametrize("shape", [(5, 7), (2, 5, 7), (1031, 1500), (0, 4), (4, 0)])
@pytest.mark.parametrize("per", ["tensor", "token", "channel"])
def test_affine(shape, per):
    stored = RANDOM.integers(0, 256, shape, np.uint8)
    grid = {"tensor": (), "token": (*shape[:-1], 1), "channel": shape[-1:]}[per]
    scales, zeros = np.asarray(RANDOM.random(grid), np.float32), np.full(grid, 128, np.uint8)
    expected = (stored.astype(np.float32) - zeros) * scales
    same(formats.affine(stored, scales, zeros, per=per), expected)
    same(formats.affine(stored, scales.ravel(), zeros.ravel(), per=f"Per_{per}"), expected)
    if stored.size:
        same(formats.affine(stored, scales, zeros), expected)
        if len(shape) == 2:
            same(formats.affine(np.asfortranarray(stored), scales, zeros, per=per), expected)
            same(formats.affine(np.asfortranarray(stored), scales, zeros), expected)


def test_square_scales_must_say_their_axis():
    stored, scales = np.ones((4, 4), np.int8), np.ones(4, np.float32)
    with pytest.raises(errors.ScaleShapeMismatch, match="both"):
        formats.affine(stored, scales)
    with pytest.raises(errors.ScaleShapeMismatch):
        formats.affine(stored, scales[None], per="token")


def test_nf4_and_true_fp4():
    stored, scales = RANDOM.integers(0, 16, (33, 65), np.uint8), RANDOM.random(34, np.float32)
    spread = scales.repeat(64)[: stored.size].reshape(stored.shape)
    same(formats.nf4(pack(stored, 4), scales, (33, 65)), np.float32(codes.NF4)[stored] * spread)
    fp4 = formats.block_affine(pack(stored, 4), scales, block=64, element="F4", shape=(33, 65))
    same(fp4, stored.view(ml_dtypes.float4_e2m1fn).astype(np.float32) * spread)


@pytest.mark.parametrize("axis", [0, 1])
def test_mx(axis):
    stored = RANDOM.integers(0, 64, (96, 64), np.uint8)
    scales = RANDOM.integers(0, 256, (96, 2) if axis else (3, 64), np.uint8)
    powers = scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float32).repeat(32, axis)
    expected = stored.view(ml_dtypes.float6_e2m3fn).astype(np.float32) * powers
    for given_scales in (scales, scales.ravel()):
        same(formats.mx(pack(stored, 6), given_scales, "F6E2M3", (96, 64), axis=axis), expected)


def test_a_layout_never_changes_the_values():
    stored, scales = RANDOM.integers(0, 256, (4, 6), np.uint8), RANDOM.random(6, np.float32)
    columns = np.asfortranarray(stored)
    expected = fdx.to_numpy(formats.block_affine(stored, scales, block=(2, 2)))
    same(formats.block_affine(columns, scales, block=np.array([2, 2])), expected)
    with pytest.raises(BadArgumentError, match="transposed"):
        formats.block_affine(columns, scales, block=4)
    with pytest.raises(BadArgumentError, match="shape"):
        formats.packed(columns, "U4")
    with pytest.raises(errors.CapacityNotBacked, match="rows"):
        formats.packed(columns, "U4", (4, 12))
    with pytest.raises(errors.CapacityNotBacked, match="outermost"):  # GGUF lists axes backwards.
        formats.ggml(np.zeros((32, 36), np.uint8), "Q4_0", (64, 32))
    assert formats.ggml(np.zeros((64, 18), np.uint8), "Q4_0", (32, 64)).shape == (32, 64)


def test_bad_arguments():
    data = np.zeros((4, 36), np.uint8)
    with pytest.raises(BadArgumentError, match=r"IQ9_XS.*Q4_K"):
        formats.ggml(data, "IQ9_XS")
    with pytest.raises(BadArgumentError, match="contiguous"):
        formats.ggml(data[:, :18], "Q4_0")
    with pytest.raises(BadArgumentError, match="negative"):
        formats.ggml(data, "Q4_0", (-4, -64))
    with pytest.raises(BadArgumentError, match="sidecar already"):
        formats.packed(formats.ggml(data, "Q4_0"), "U4")
    with pytest.raises(UnsupportedDTypeError, match="bfloat16"):
        formats.ggml(data, "Q4_0").decode("float64")


def test_nothing_is_read_past_a_buffer(samples):
    """Each buffer ends at a page that cannot be read."""
    script = """
        import ctypes, mmap, runpy, sys, numpy as np, fdx, support

        def fenced(array):
            size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
            memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
            fence = ctypes.c_void_p(memory.ctypes.data + size)
            assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
            placed = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
            placed[...] = array
            return placed

        make = runpy.run_path(str(support.ROOT / "tests/formats/conftest.py"))["make_samples"]
        made = make(fenced)
        print(len([t.decode(dtype) for t in made.values() for dtype in (None, "float16")]))
        last_rows = [t[[-1]] for name, t in made.items() if "paged" not in name]
    """
    assert run_script(script) == str(2 * len(samples()))
