"""A Tensor as something to hold: views, values and its repr."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import ROOT, SOURCES, assert_same, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import make_array, sample_values

VALUES = np.arange(24, dtype="i2").reshape(2, 3, 4)


@given(data=st.data())
def test_views_match_numpy(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    values = sample_values(data.draw(st.sampled_from(["int16", "int4", "complex128"])), shape)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    tensor, expected = fdx.from_dlpack(values)[key], np.asarray(values[key])
    order = data.draw(st.permutations(range(expected.ndim)))
    tensor, expected = tensor.transpose(order), expected.transpose(order)
    assert_same(fdx.to_numpy(tensor), expected)
    for extents in ((-1,), (*expected.shape[:1], 1, -1), (-1, 2), (2, -1, 2), expected.shape[::-1]):
        try:
            wanted = expected.reshape(extents)
        except ValueError:
            with pytest.raises(errors.BadArgumentError, match="cannot become"):
                tensor.reshape(extents)
            continue
        if wanted.size and not np.may_share_memory(wanted, expected):
            with pytest.raises(errors.CopyRequiredError, match='order="C"'):
                tensor.reshape(extents)
            assert_same(fdx.to_numpy(fdx.from_dlpack(tensor, order="C").reshape(extents)), wanted)
        else:
            assert_same(fdx.to_numpy(tensor.reshape(*extents or [()])), wanted)


@pytest.mark.parametrize("source", SOURCES)
def test_a_view_outlives_its_source_and_keeps_its_access(source):
    tensor = fdx.from_dlpack(make_array(source, VALUES))
    facts, start = (tensor.readonly, tensor.device, tensor.stream), tensor.data_ptr
    view = tensor.reshape(6, -1).transpose()[1:, -1]
    del tensor
    assert (view.readonly, view.device, view.stream) == facts and view.data_ptr == start + 42
    assert view.tolist() == [21, 22, 23] and len(view) == 3 and view[0].item() == 21


def test_bad_views():
    tensor = fdx.from_dlpack(VALUES)
    for key in ((0, 3), (0, 0, 0, 0), (..., ...), (0, 2**70)):
        with pytest.raises(IndexError):
            tensor[key]
    for call in (lambda: tensor.transpose(0, 0, 1), lambda: tensor.reshape("a")):
        with pytest.raises(errors.BadArgumentError):
            call()
    with pytest.raises(TypeError, match="one element"):
        tensor.item()
    assert tensor[:, 2**70 :: -(2**70)].tolist() == VALUES[:, 2:].tolist()


def test_numpy_takes_its_dtype():
    for name in ("int16", "bfloat16"):
        assert np.dtype(fdx.empty(1, name).dtype).name == name


def test_the_frameworks_own_constructors_take_it(torch, jax):
    for construct in (np.array, torch.as_tensor, jax.numpy.asarray):
        assert_same(construct(fdx.from_dlpack(VALUES)), VALUES)


def test_repr_shows_the_first_values():
    assert repr(fdx.from_dlpack(VALUES.T)).startswith("fdx.Tensor([0, 12, 4, 16, ...], shape=")
    assert repr(fdx.from_dlpack(2.5)).startswith("fdx.Tensor([2.5], shape=()")
    assert repr(fdx.from_dlpack([])).startswith("fdx.Tensor([], shape=(0,)")
    assert repr(fdx.from_dlpack(np.ones((1,) * 64))).startswith("fdx.Tensor([1.0], ")


def test_repr_survives_a_wrong_pointer():
    script = "import fdx; print(repr(fdx.from_pointer(4096, 3, 'bfloat16', owner=None)))"
    assert run_script(script).startswith("fdx.Tensor(shape=(3,)")


def test_the_version_is_a_release():
    assert f"## {fdx.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
