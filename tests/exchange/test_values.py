"""Every pair of frameworks, with every dtype, layout and copy mode."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import PLACES, SOURCES, TARGETS, assert_same, convert_to, places

import fdx
from fdx import SupportLevel, errors
from fdx.conformance.samples import address_of, make_array, read_values, sample_values
from fdx.core.dtypes import ML_DTYPES_NAMES, NUMPY_NAMES

LAYOUTS = {
    "row-major": lambda a: a,
    "transposed": lambda a: a.swapaxes(0, 2),
    "permuted": lambda a: a.swapaxes(0, 1),
    "stepped": lambda a: a[:, ::2],
    "offset": lambda a: a[1:],
    "inner offset": lambda a: a[..., 1:],
    "column": lambda a: a[:, 1:2, 2:3],
    "0-d": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
    "negative": lambda a: a[::-1, :, ::-2],
    "negative on one element": lambda a: a[:1][::-1],
}


@pytest.fixture(autouse=True)
def wide_jax(request):
    if "jax" in PLACES:
        request.getfixturevalue("x64")


def check_all_modes(source, target, expected):
    """The values are right, and the plan, the copy mode and the address all agree."""
    name, _, device = target.partition("@")
    for copy in (None, True, False):
        level = fdx.plan(source, name, device=device or "cpu", copy=copy).level
        if copy is False and level is SupportLevel.UNSUPPORTED:
            with pytest.raises(errors.CopyRequiredError):
                convert_to(target, source, copy=False)
            continue
        result = convert_to(target, source, copy=copy)
        shared = address_of(result) == address_of(source)  # First, since numpy() may copy.
        assert_same(result, expected)
        if expected.size:
            assert shared == (level is SupportLevel.NATIVE)
            assert not (shared and copy) and (shared or copy is not False)
    return level


def has_dtype(place, values):
    if place.startswith("torch") and values.dtype.name == "float4_e2m1fn":
        return True
    return place.startswith("fdx") or make_array(place, values) is not None


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_every_dtype(source, target):
    for dtype in (*NUMPY_NAMES, *ML_DTYPES_NAMES):
        values = sample_values(dtype)
        if values is None or not has_dtype(source, values):
            continue
        array = make_array(source, values)
        if array is None:
            continue
        if has_dtype(target, values):
            check_all_modes(array, target, values)
        else:
            with pytest.raises(errors.UnsupportedDTypeError, match=dtype):
                convert_to(target, array)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", places("numpy", "torch", "torch@cuda", "cupy@cuda"))
def test_every_layout(source, target):
    for dtype in ("uint8", "bfloat16", "float32", "int64", "complex128"):
        values = sample_values(dtype, (3, 4, 6))
        for name, select in LAYOUTS.items():
            if not (name.startswith("negative") and source.startswith("torch")):
                check_all_modes(select(make_array(source, values)), target, select(values))


@pytest.mark.parametrize("target", TARGETS)
def test_layouts_that_only_numpy_has(target):
    values = sample_values("float32", (3, 4))
    record = np.zeros((3, 4), [("tag", "u1"), ("value", "f4")])
    record["value"] = values
    unaligned = np.zeros(49, "u1")[1:].view("f4").reshape(3, 4)
    unaligned[...] = values
    for array in (record["value"], unaligned, values.byteswap().view(">f4")):
        check_all_modes(array, target, values)
    check_all_modes(np.broadcast_to(values, (2, 3, 4)), target, np.stack([values, values]))
    check_all_modes(np.array([1 + 2j], ">c16"), target, np.array([1 + 2j]))
    check_all_modes(values.view(np.recarray), target, values)


@pytest.mark.parametrize("target", TARGETS)
def test_many_axes(target):
    values = sample_values("int16", (2, 1, 2, 1, 3, 1, 1, 2, 2)).T
    check_all_modes(values, target, values)
    check_all_modes(values[::-1], target, values[::-1])


def test_64_axes_through_torch(torch):
    values = np.arange(4).reshape((2, *[1] * 62, 2))
    assert_same(fdx.to_numpy(fdx.to_torch(values)), values)
    with pytest.raises(errors.MalformedTensorError, match="ndim is 65"):
        fdx.to_numpy(torch.ones([1] * 65))


@pytest.mark.parametrize("target", TARGETS)
def test_large_copies_use_several_threads(target):
    values = sample_values("float32", (3, 700, 1001))
    for view in (values, values[:, ::-1], values.T[::2], values.byteswap().view(">f4")):
        assert_same(convert_to(target, view, copy=True), view)


@pytest.mark.parametrize("target", TARGETS)
@given(data=st.data())
def test_random_views_match_numpy(target, data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=7, min_side=0, max_side=3))
    values = sample_values(data.draw(st.sampled_from(["int8", "float16", "complex64"])), shape)
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True, allow_ellipsis=False))
    view = values[(*(index if isinstance(index, tuple) else (index,)), ...)]
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    assert_same(convert_to(target, view), view)


@pytest.mark.parametrize(
    ("source", "target"), [("numpy", "torch"), ("torch", "numpy"), ("torch", "jax")]
)
def test_ordinary_arrays_are_shared(source, target):
    pytest.importorskip(source), pytest.importorskip(target)
    values = sample_values("bfloat16")
    array = make_array(source, values)
    assert check_all_modes(array, target, values) is SupportLevel.NATIVE
    assert check_all_modes(array.T, target, values.T) is SupportLevel.NATIVE


@pytest.mark.parametrize("target", places("jax", "jax@cuda"))
def test_jax_computes_rightly_on_a_permuted_import(jax, target):
    values = np.arange(24, dtype="f4").reshape(2, 3, 4).transpose(2, 0, 1)
    array = convert_to(target, convert_to(target.replace("jax", "fdx"), values, copy=True))
    assert_same(jax.jit(lambda x: (x + 1).reshape(-1))(array), (values + 1).reshape(-1))
    assert_same(array[1], values[1])
    assert_same(fdx.to_numpy(array), values)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", places("torch", "torch@cuda"))
def test_float4_pairs(torch, source, target):
    raw = make_array(source, np.arange(24, dtype="u1").reshape(4, 6) * 11)
    for view in (raw, raw.T, raw[:, ::2]):
        pairs = view.view(torch.float4_e2m1fn_x2)
        result = convert_to(target, pairs)
        assert_same(fdx.to_numpy(result), read_values(pairs))
    assert fdx.to_numpy(raw[0, 3].view(torch.float4_e2m1fn_x2)).tolist() == [0.5, 1.0]


def test_float4_needs_an_even_last_axis_in_torch(torch):
    with pytest.raises(errors.UnsupportedDTypeError, match="even last axis"):
        fdx.to_torch(sample_values("float4_e2m1fn", (2, 3)))


@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "float6_e3m2fn", "int2", "uint1"])
def test_padded_values_are_packed_for_a_legacy_capsule(dtype):
    values = sample_values(dtype, (3, 7))
    if values is None:
        pytest.skip(f"needs an ml_dtypes with {dtype}")
    for view in (values, values.T, values[::-1, ::2]):
        packed = fdx.from_dlpack(fdx.from_dlpack(view).__dlpack__())
        assert packed.nbytes == -(-view.size * packed.dtype.bits // 8)
        assert_same(fdx.to_numpy(packed), view)
        assert_same(fdx.to_numpy(fdx.from_dlpack(packed, copy=True)), view)
