"""Arrow's nested types give the values that the types define."""

from itertools import permutations

import numpy as np
import pytest
from support import assert_same

import fdx
from fdx import errors

pa = pytest.importorskip("pyarrow")


def column_of(stored, permutation=None, flat=None):
    flat = pa.array(stored.ravel()) if flat is None else flat
    kind = pa.fixed_shape_tensor(flat.type, stored.shape[1:], permutation=permutation)
    return pa.ExtensionArray.from_storage(
        kind, pa.FixedSizeListArray.from_arrays(flat, stored[0].size)
    )


@pytest.mark.parametrize("dtype", ["int32", "bool"])
@pytest.mark.parametrize("permutation", list(permutations(range(3))))
def test_a_permuted_tensor_column(permutation, dtype):
    stored = (np.arange(5 * 24).reshape(5, 2, 3, 4) % 7).astype(dtype)
    column = column_of(stored, permutation)
    # Logical axis i is stored axis permutation[i].
    expected = stored.transpose(0, *(axis + 1 for axis in permutation))
    cases = [
        (column, expected),
        (column[1:4][1:], expected[2:4]),
        (column[3:4], expected[3:4]),
        (column[:0], expected[:0]),
        (column[3], expected[3]),
        (pa.chunked_array([column[3:], column[:1]]), expected[[3, 4, 0]]),
    ]
    for source, values in cases:
        for copy in (None, True):
            assert_same(fdx.to_numpy(source, copy=copy), values)


def test_a_column_is_shared_and_read_only():
    stored = np.arange(12.0).reshape(2, 2, 3)
    view = fdx.to_numpy(column_of(stored, [1, 0]), copy=False)
    assert view.ctypes.data == stored.ctypes.data and not view.flags.writeable


def test_an_offset_counts_at_every_depth():
    pairs = pa.FixedSizeListArray.from_arrays(pa.array(range(15))[1:], 2)[1:]
    rows = pa.FixedSizeListArray.from_arrays(pairs, 3)[1:]
    assert fdx.to_numpy(rows).tolist() == rows.to_pylist()


def test_a_null_is_refused_at_any_depth_but_only_within_the_slice():
    column = column_of(np.empty((2, 2)), flat=pa.array([1, None, 3, 4]))
    absent = pa.ExtensionArray.from_storage(column.type, pa.array([None], column.storage.type))
    for source in (column, column[0], pa.chunked_array([column[1:], column]), absent, absent[0]):
        with pytest.raises(errors.HiddenMeaningError, match="null"):
            fdx.to_numpy(source)
    assert fdx.to_numpy(column[1:]).tolist() == [[3, 4]]


def test_a_strided_arrow_tensor():
    values = np.arange(24, dtype="f4").reshape(2, 3, 4)
    for view in (values, values.T, values[:, ::2].swapaxes(0, 1)):
        assert_same(fdx.to_numpy(pa.Tensor.from_numpy(view)), view)


def test_codes_for_other_values_are_refused():
    numbers = pa.array([7, 7, 9])
    for source in (numbers.dictionary_encode(), pa.array([[1], [2, 3]])):
        with pytest.raises(errors.UnsupportedDTypeError, match="cast it"):
            fdx.to_numpy(source)
