"""Tensor[key], against NumPy's indexing of the decoded values."""

import numpy as np
import pytest

import fdx
from fdx import formats
from fdx.errors import HiddenMeaningError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(0)


def same(found, expected):
    found = fdx.to_numpy(found)
    return found.dtype == expected.dtype and np.array_equal(found, expected, equal_nan=True)


def test_every_kind(samples):
    for name, tensor in samples().items():
        if "paged" in name:
            with pytest.raises(HiddenMeaningError, match="decode"):
                tensor[0]
            continue
        values = fdx.to_numpy(tensor)
        count = len(values)
        keys = [*range(-1, count), slice(0, 0), slice(None, None, -2), [], [2, 0, -1, 2]]
        keys += [slice(start, start + n) for start in range(count) for n in (1, 2, 9)]
        keys += [np.int8(1), np.array([[1, 0], [2, 2]]), range(2)]
        assert len(tensor) == count
        for key in keys:
            part = tensor[key]
            assert same(part, values[key]), (name, key)
            assert part.sidecar is None or formats.findings(part) == [], (name, key)
        row = tensor[1]
        for key in (3, slice(1, 33), [4, 1]) * (row.ndim > 0):
            assert same(row[key], values[1][key]), (name, key)


@pytest.mark.parametrize(
    ("name", "key", "offset"),
    [
        ("Q4_K", 2, 2 * 288),
        ("IQ4_XS", slice(1, 3), 272),
        ("mx4", 3, 3 * 48),
        ("nvfp4", slice(2, 4), 2 * 24),
        ("token", 4, 4 * 35),
        ("channel", slice(3, 9), 3 * 35),
        ("tiles", slice(4, 9), 4 * 35),
        ("tiles", slice(5, 8), 5 * 35),
        ("tiles", slice(3, 5), None),
        ("batch", 2, 2 * 9 * 35),
        ("rows", slice(8, 19), 8 * 40),
        ("rows", 3, None),
        ("rows8", 3, 3 * 80),
        ("f4", 2, 143),
        ("f4", 1, None),
        ("gptq", 0, None),
        ("transposed", slice(0, 2), None),
    ],
)
def test_a_view_wherever_blocks_allow(samples, name, key, offset):
    tensor = samples()[name]
    part = tensor[key]
    if offset is None:
        assert part.sidecar is None and part.is_copied
    else:
        assert part.base.data_ptr - tensor.base.data_ptr == offset and not part.is_copied
        assert part.sidecar.tokens == tensor.sidecar.tokens


def test_many_long_rows():
    data = RANDOM.integers(0, 256, (40, 3001), np.uint8)
    tensor = formats.nf4(data, RANDOM.random(3752, np.float32), (40, 6002), dtype="float16")
    ids = RANDOM.integers(0, 40, 500)
    assert same(tensor[ids], fdx.to_numpy(tensor)[ids])


@pytest.mark.parametrize("name", ["Q4_K", "gptq", "awq", "rows"])
def test_a_description_in_the_other_orientation(samples, name):
    sidecar = samples()[name].sidecar
    description = sidecar.description()
    description["logical"]["transposed"] ^= True
    tensor = formats.rebuild(description, sidecar.arrays)
    for key in (32, slice(32, 64), slice(3, 5)):
        assert same(tensor[key], fdx.to_numpy(tensor)[key])


def test_a_plain_tensor():
    array = np.arange(60, dtype="i2").reshape(5, 4, 3)[::-1, :, ::2]
    tensor = fdx.from_dlpack(array)
    for key in (0, -1, slice(1, None, 2), slice(None, None, -1)):
        assert same(tensor[key], array[key]) and tensor[key].data_ptr == array[key].ctypes.data
    assert same(tensor[[4, 0]], array[[4, 0]]) and tensor[[4]].is_copied
    assert [int(item) for item in tensor[0][1]] == array[0, 1].tolist()
    assert fdx.from_dlpack(b"abc")[1:].readonly


def test_bad_keys(samples):
    for tensor in (samples()["Q4_0"], fdx.from_dlpack(np.zeros((3, 2)))):
        for key in (3, -4, 2**70, [0, 3], np.array([-4]), np.array([2**63], "u8")):
            with pytest.raises(IndexError, match="out of range"):
                tensor[key]
        for key in (True, [True, False, True], np.ones(3, bool), 1.0, (0, [1]), "0"):
            with pytest.raises(TypeError, match="first axis"):
                tensor[key]
    scalar = fdx.from_dlpack(np.array(1.0))
    with pytest.raises(IndexError, match="0 axes"):
        scalar[0]
    with pytest.raises(TypeError, match="len"):
        len(scalar)
