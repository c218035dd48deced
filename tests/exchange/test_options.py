"""dtype= and order=."""

from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from support import SOURCES, TARGETS, assert_same, convert_to, places

import fdx
from fdx import SupportLevel, errors
from fdx.conformance.samples import address_of, make_array, read_values, sample_values
from fdx.core.dtypes import ML_DTYPES_NAMES, NUMPY_NAMES

VALUES = np.arange(24, dtype="f4").reshape(2, 3, 4)
LAYOUTS = {
    "C": lambda a: a,
    "F": lambda a: a.T if isinstance(a, np.ndarray) else a.swapaxes(0, 2),
    "mixed": lambda a: a.swapaxes(0, 1),
    "gaps": lambda a: a[:, ::2],
}
ORDERED = places("numpy", "torch", "fdx", "torch@cuda", "cupy@cuda", "fdx@cuda")


@pytest.mark.parametrize("target", ORDERED)
@pytest.mark.parametrize("source", places("numpy", "torch", "torch@cuda", "cupy@cuda"))
def test_order_copies_only_if_it_must(source, target):
    name, _, device = target.partition("@")
    for order in "CF":
        for layout, select in LAYOUTS.items():
            array = select(make_array(source, VALUES))
            result = convert_to(target, array, order=order.lower())
            assert_same(result, select(VALUES))
            strides = fdx.from_dlpack(result).strides
            assert strides == tuple(s // 4 for s in np.array(select(VALUES), order=order).strides)
            shares = layout == order and source.endswith("@cuda") == bool(device)
            assert (address_of(result) == address_of(array)) == shares
            level = fdx.plan(array, name, device=device or "cpu", order=order).level
            assert (level is SupportLevel.NATIVE) == shares
            assert address_of(convert_to(target, array, order=order, copy=True)) != address_of(
                array
            )
            if not shares:
                with pytest.raises(errors.CopyRequiredError):
                    convert_to(target, array, order=order, copy=False)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_casts_between_frameworks(source, target):
    for before, after in [
        ("float32", "float16"), ("float16", "float32"), ("float32", "bfloat16"),
        ("int32", "uint8"), ("uint8", "int32"), ("float32", "int16"), ("int32", "float16"),
        ("bfloat16", "float32"), ("float32", "complex64"), ("int8", "float8_e4m3fn"),
        ("bool", "float32"),
    ]:  # fmt: skip
        values = VALUES.astype(before)
        result = convert_to(target, make_array(source, values), dtype=after.upper())
        assert_same(result, values.astype("f4").astype(after))
    for value, dtype, cause in [(300, "uint8", "300"), (-1, "uint8", "-1"), (2, "bool", "2")]:
        with pytest.raises(errors.BadArgumentError, match=f"{cause} does not fit"):
            convert_to(target, make_array(source, np.array([0, value], "i4")), dtype=dtype)
    for value, cause in [(0.5, "fraction"), (np.nan, "not fit"), (2.0**31, "not fit")]:
        with pytest.raises(errors.BadArgumentError, match=cause):
            convert_to(target, make_array(source, np.array([0, value], "f4")), dtype="int32")


@pytest.mark.gpu
def test_a_later_write_cannot_reach_a_cast_on_another_stream(torch, cupy):
    from gpu_support import delay

    source = torch.ones(1 << 20, device="cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        fdx.to_cupy(source, dtype="float16")  # Compiles the kernel.
        delay(stream.ptr, 200_000_000)
        result = fdx.to_cupy(source, dtype="float16")
        source.zero_()
        assert result.min() == 1


def nearest_even(value, dtype):
    """By exact arithmetic over every finite value of a small float type."""
    every = np.arange(1 << 8 * np.dtype(dtype).itemsize).astype(f"u{np.dtype(dtype).itemsize}")
    with np.errstate(invalid="ignore"):
        floats = every.view(dtype).astype("f8")
    close = np.argsort(np.abs(np.nan_to_num(floats, nan=np.inf) - float(value)))[:3]
    return floats[min(close, key=lambda i: (abs(Fraction(floats[i]) - Fraction(value)), i % 2))]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_floats_round_once(dtype):
    half_step = float(ml_dtypes.finfo(dtype).eps) / 2
    ties = [sign * (1 + odd * half_step) for sign in (1, -1) for odd in (1, 3)]
    values = [tie + nudge for tie in ties for nudge in (0, 2**-40, -(2**-40))]
    found = fdx.to_numpy(np.array(values), dtype=dtype).astype("f8")
    assert found.tolist() == [nearest_even(value, dtype) for value in values]


def test_every_pair_of_dtypes_keeps_a_one():
    names = [name for name in (*NUMPY_NAMES, *ML_DTYPES_NAMES) if sample_values(name) is not None]
    for before, after in product(set(names) - {"int1"}, repeat=2):
        if "complex" in after or "complex" not in before:
            result = fdx.to_numpy(fdx.to_numpy([1.0], dtype=before), dtype=after)
            assert result.dtype.name == after and result.astype("c8") == 1, (before, after)


def test_large_integers_round_once_and_fit_exactly():
    value = 2**60 + 2**52 + 1
    assert float(fdx.to_numpy(np.array(value), dtype="bfloat16")) == 2.0**60 + 2.0**53
    assert fdx.to_numpy(np.array([2**63 - 1], "u8"), dtype="int64")[0] == 2**63 - 1
    for values in (np.array([2**63], "u8"), np.array([2.0**63])):
        with pytest.raises(errors.BadArgumentError, match="does not fit"):
            fdx.to_numpy(values, dtype="int64")
    assert fdx.to_numpy([-8, 7], dtype="int4").tolist() == [-8, 7]
    with pytest.raises(errors.BadArgumentError, match="-8 to 7"):
        fdx.to_numpy([8], dtype="int4")


def test_a_float_too_large_is_infinite_or_refused():
    assert np.isinf(fdx.to_numpy([1e300], dtype="bfloat16"))
    for value, dtype in [
        (500.0, "float8_e4m3fn"),
        (7.0, "float4_e2m1fn"),
        (np.nan, "float4_e2m1fn"),
    ]:
        with pytest.raises(errors.BadArgumentError, match="clip"):
            fdx.to_numpy([value], dtype=dtype)


def test_token_ids_reach_jax(jax):
    ids = np.array([[101, 2**31 - 1]])
    with pytest.raises(errors.UnsupportedDTypeError, match="dtype="):
        fdx.to_jax(ids)
    assert fdx.to_jax(ids, dtype="int32").tolist() == ids.tolist()


def test_the_same_dtype_shares(torch):
    weight = torch.ones(3, requires_grad=True)
    assert fdx.to_torch(weight, dtype=np.float32) is weight
    assert np.shares_memory(fdx.to_torch(VALUES, dtype=torch.float32, copy=False), VALUES)
    assert fdx.to_numpy(VALUES, order="C") is VALUES
    with pytest.raises(errors.AutogradError):
        fdx.to_torch(weight, dtype="float16")
    level, reason = fdx.plan(VALUES, "torch", dtype="int8")
    assert level is SupportLevel.FALLBACK_COPY and "float32 to int8" in reason


def test_both_options_on_awkward_sources(torch):
    values = sample_values("int8", (3, 4))
    swapped, lazy = values.astype(">i4")[::-1], torch.tensor(values * 1j).conj().imag
    for source, expected in [(swapped, values[::-1]), (lazy, -values.astype("f4") + 0)]:
        for order in "CF":
            result = read_values(fdx.to_torch(source, dtype="float32", order=order))
            assert np.array_equal(result, expected) and result.flags[order]
    assert fdx.to_torch(np.broadcast_to(values[0], (2, 4)), dtype="float32").is_contiguous()
    capsule = values.__dlpack__()
    assert_same(fdx.from_dlpack(capsule, dtype="int16", order="F"), values.astype("i2"))
    assert fdx.to_numpy(np.ones((0, 3)), dtype="int8", order="F").shape == (0, 3)


def test_bad_options_are_named(jax):
    for keywords, cause in [({"order": "K"}, "order is"), ({"dtype": "float"}, "width")]:
        for call in (fdx.to, fdx.plan):
            with pytest.raises(errors.BadArgumentError, match=cause):
                call(VALUES, "numpy", **keywords)
    with pytest.raises(errors.BadArgumentError, match="only row-major"):
        fdx.to_jax(VALUES, order="F")
    with pytest.raises(errors.UnsupportedDTypeError, match="imaginary"):
        fdx.to_numpy([1j], dtype="float32")


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "uint32", "uint64"])
def test_int64_at_and_past_each_limit(dtype):
    low, high = (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    high = min(high, 2**63 - 1)
    inside = np.array([low, high] * 20, "i8")
    assert fdx.to_numpy(inside, dtype=dtype).tolist() == inside.tolist()
    for value in (low - 1, -(2**63), *[high + 1, 2**63 - 1] * (dtype != "uint64")):
        for position in (0, 17, 39):
            outside = inside.copy()
            outside[position] = value
            with pytest.raises(errors.BadArgumentError, match=f"{value} does not fit"):
                fdx.to_numpy(outside, dtype=dtype)
