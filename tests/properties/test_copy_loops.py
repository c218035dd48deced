"""The host's copy loops against NumPy: any strides, byte swaps, chunks, and sub-byte packing."""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same

import fdx
from fdx.conformance.synthetic import SyntheticProducer

WHOLE = st.sampled_from(["u1", "<i2", ">f2", "<f4", ">u4", "<i8", ">f8", ">c8", "<c16", ">c16"])
NARROW = (
    st.sampled_from(["uint1", "int2", "uint4", "float4_e2m1fn", "float6_e2m3fn"])
    .map(fdx.as_dtype)
    .filter(lambda dtype: dtype.numpy is not None)
)
SHAPES = st.lists(st.sampled_from([1, 2, 3, 4, 5, 9]), max_size=4)
# From gather.pyx: SMALL_COPY, SMALL_CHUNK, and the size at which a second thread starts.
THRESHOLDS = [1 << 16, 1 << 17, 3 << 17, 1 << 20]


def noise(count):
    return np.frombuffer(np.random.default_rng(count).bytes(count), "u1").copy()


def reach(shape, strides):
    """The lowest and the highest offset of an element."""
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def strided(dtype, shape, strides, misalignment=0):
    """The memory ends with the last element, so that a sanitizer sees a read past it."""
    low, high = reach(shape, strides)
    memory = noise(misalignment + high - low + dtype.itemsize)
    return np.ndarray(shape, dtype, memory, misalignment - low, strides)


def draw_strides(data, shape, unit):
    """Often an axis continues its neighbour, which is when the loops merge the two."""
    strides, continued = [], unit
    for extent in reversed(shape):
        usual = st.sampled_from([continued, -continued, 2 * continued, continued + 1, 0])
        strides.insert(0, data.draw(usual | st.integers(-40, 40)))
        continued = strides[0] * extent
    return strides


def check_copy(array):
    copy = fdx.from_dlpack(array, copy=True)
    assert_same(copy, array)
    assert not np.may_share_memory(np.asarray(copy), array)


@settings(max_examples=500)
@given(WHOLE.map(np.dtype), SHAPES, st.integers(0, 17), st.data())
def test_any_byte_strides(dtype, shape, misalignment, data):
    array = strided(dtype, shape, draw_strides(data, shape, dtype.itemsize), misalignment)
    check_copy(array.transpose(data.draw(st.permutations(range(len(shape))))))


@settings(max_examples=150)
@given(
    WHOLE.map(np.dtype),
    st.sampled_from(THRESHOLDS),
    st.integers(-1, 2),
    st.lists(st.sampled_from([1, 3, 4, 7, 37]), max_size=2),
    st.data(),
)
def test_chunks_start_anywhere_in_a_row(dtype, nbytes, excess, inner, data):
    shape = [nbytes // (prod(inner) * dtype.itemsize) + excess, *inner]
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, -1, 2])) for _ in shape]
    room = [extent * abs(step) for extent, step in zip(shape, steps, strict=True)]
    gap = data.draw(st.sampled_from([0, 0, 1]))
    strides = [prod(room[axis + 1 :]) * (dtype.itemsize + gap) * n for axis, n in enumerate(steps)]
    check_copy(strided(dtype, shape, strides, gap).transpose(order))


@pytest.mark.parametrize("strides", [(12, 4), (-13, 4), (4, 0)])
def test_the_chunks_of_a_very_large_copy(strides):
    check_copy(strided(np.dtype(">u4"), ((32 << 20) // 12 + 1, 3), strides))


@settings(max_examples=150)
@given(
    WHOLE.map(np.dtype),
    st.lists(st.sampled_from([9, 63, 64, 65, 130, 257]), min_size=2, max_size=2),
    st.lists(st.sampled_from([2, 3, 5]), max_size=2),
    st.data(),
)
def test_transpositions_end_anywhere_in_a_tile(dtype, long, short, data):
    shape = [*short, *long]
    steps = [slice(None, None, data.draw(st.sampled_from([1, -1, 2]))) for _ in shape]
    array = noise(prod(shape) * dtype.itemsize).view(dtype).reshape(shape)[tuple(steps)]
    check_copy(array[..., ::-1].transpose(data.draw(st.permutations(range(len(shape))))))


@pytest.mark.parametrize("dtype", ["u1", ">f4"])
@pytest.mark.parametrize("channels", [2, 3, 8, 9])
def test_images_with_few_channels(dtype, channels):
    count = 3 * 71 * 1031 * channels
    image = noise(count * np.dtype(dtype).itemsize).view(dtype).reshape(3, 71, 1031, channels)
    check_copy(image[..., ::-1])
    check_copy(image[:, ::2, 1:, ::-1])
    check_copy(image.reshape(3, channels, 71, 1031)[:, :, 1:].transpose(0, 2, 3, 1))


def bits_of(memory):
    return np.unpackbits(memory, bitorder="little")


@settings(max_examples=300)
@given(NARROW, SHAPES, st.data())
def test_packed_elements_with_any_strides_are_unpacked(dtype, shape, data):
    strides = draw_strides(data, shape, 1)
    low, high = (end * dtype.bits for end in reach(shape, strides))
    start = -(low // 8)
    memory = noise(start - (-(high + dtype.bits) // 8))
    producer = SyntheticProducer(
        memory, dtype=(dtype.code, dtype.bits, 1), shape=shape, strides=strides, byte_offset=start
    )
    steps = [stride * dtype.bits for stride in strides]
    bits = np.ndarray((*shape, dtype.bits), "u1", bits_of(memory), 8 * start, (*steps, 1))
    expected = np.packbits(bits, axis=-1, bitorder="little")[..., 0].view(dtype.numpy)
    packed = fdx.from_dlpack(producer)
    assert_same(fdx.to_numpy(packed), expected)
    assert_same(fdx.to_numpy(fdx.from_dlpack(packed, copy=True)), expected)


@settings(max_examples=300)
@given(NARROW, SHAPES, st.data())
def test_padded_elements_with_any_strides_are_packed(dtype, shape, data):
    padded = strided(dtype.numpy, shape, draw_strides(data, shape, 1))
    packed = fdx.from_dlpack(fdx.from_dlpack(padded).__dlpack__())
    stored = fdx.from_pointer(packed.data_ptr, packed.nbytes, "uint8", owner=packed)
    bits = bits_of(padded.view("u1").ravel()).reshape(-1, 8)[:, : dtype.bits]
    assert_same(stored, np.packbits(bits, bitorder="little"))
