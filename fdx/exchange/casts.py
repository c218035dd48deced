"""The checked casts behind dtype=, done by NumPy on the host, and by torch or CuPy on a GPU."""

from collections.abc import Callable
from functools import cache, partial
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.core.dtypes import NUMPY_NAMES, DType
from fdx.errors import BadArgumentError, UnsupportedDTypeError
from fdx.host.ranges import surely_fits

_INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")
_ON_GPU = (*_INTEGERS, "float16", "bfloat16", "float32", "float64")
_astype_quietly = np.errstate(over="ignore", invalid="ignore")(np.ndarray.astype)


@cache
def check_cast(source: DType, wanted: DType) -> None:
    if source.numpy is None or wanted.numpy is None:
        raise UnsupportedDTypeError(f"fdx cannot cast {source} to {wanted}: NumPy lacks one")
    if "complex" in source.name and "complex" not in wanted.name:
        raise UnsupportedDTypeError(
            f"a cast from {source} to {wanted} would drop the imaginary part; pass x.real or abs(x)"
        )


def gpu_can_cast(source: DType, wanted: DType) -> bool:
    """The frameworks reach a 16-bit float through float32, which would round twice."""
    return source.name in _ON_GPU and wanted.name in _ON_GPU and not _rounds_twice(source, wanted)


def cast_on_gpu(array: Any, source: DType, wanted: DType, module: Any) -> Any:
    """For an array of torch or CuPy, which is `module`."""
    if _is_integer(wanted):
        _whole_number_check(source, wanted)(array)
    if module.__name__ == "torch":
        return array.to(getattr(module, wanted.name))
    if source.name == "bool":  # CuPy would keep a byte that is neither 0 nor 1.
        array = array.view("u1") != 0
    return array.astype(wanted.numpy)


def cast_on_host(values: NDArray[Any], source: DType, wanted: DType, order: Any) -> NDArray[Any]:
    for step in _steps_on_host(source, wanted):
        values = step(values)
    result: NDArray[Any] = _astype_quietly(values, wanted.numpy, order)
    return result


@cache
def _steps_on_host(source: DType, wanted: DType) -> list[Callable[[Any], Any]]:
    """What must come before NumPy's own cast. Each returns the values, changed or just checked."""
    steps: list[Callable[[Any], Any]] = []
    if source.name not in NUMPY_NAMES:  # ml_dtypes' types lack some casts, and these hold them all.
        steps.append(methodcaller("astype", "c8" if "complex" in source.name else "f4"))
    if _is_integer(wanted):
        return [*steps, _whole_number_check(source, wanted)]
    if _rounds_twice(source, wanted) and wanted.name != "float16":
        steps.append(_rounded_to_odd)
    elif wanted.name not in NUMPY_NAMES and source.name in NUMPY_NAMES and _is_integer(source):
        steps.append(methodcaller("astype", "f4"))
    return steps + [partial(_require_range, wanted)] * (wanted.bits <= 8)


def _is_integer(dtype: DType) -> bool:
    return "int" in dtype.name or dtype.name == "bool"


def _rounds_twice(source: DType, wanted: DType) -> bool:
    part_bits = wanted.bits // (2 if "complex" in wanted.name else 1)
    is_wider_than_float32 = source.name in ("float64", "complex128") or (
        _is_integer(source) and source.bits > 16
    )
    return is_wider_than_float32 and part_bits < 32 and not _is_integer(wanted)


def _rounded_to_odd(values: NDArray[Any]) -> NDArray[Any]:
    """float32 whose last bit is set if anything was lost, so that the next rounding is right."""
    if values.dtype.kind == "c":
        return _rounded_to_odd(np.stack([values.real, values.imag], -1)).view("c8")[..., 0]
    exact = values if values.dtype.kind == "f" else values.astype(np.longdouble)
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = exact.astype("f4")
        bits = nearest.view("u4")
        inexact = nearest != exact
        bits -= np.abs(nearest) > np.abs(exact)
        bits |= inexact
    return nearest


def _limits(dtype: DType) -> tuple[int, int]:
    bits = 1 if dtype.name == "bool" else dtype.bits
    low = -(1 << bits - 1) if dtype.name.startswith("int") else 0
    return low, low + (1 << bits) - 1


@cache
def _whole_number_check(source: DType, wanted: DType) -> Callable[[Any], Any]:
    low, high = _limits(wanted)
    is_integer = _is_integer(source)
    lowest, highest = _limits(source) if is_integer else (-np.inf, np.inf)
    extremes = [methodcaller("min")] * (lowest < low) + [methodcaller("max")] * (highest > high)

    def check(array: Any) -> Any:
        if 0 in array.shape or (is_integer and surely_fits(array, low, high)):
            return array
        for extreme in extremes:
            if not low <= (value := extreme(array).item()) <= high:
                raise BadArgumentError(
                    f"the value {value} does not fit in {wanted}, which holds {low} to {high}; "
                    "pass a wider dtype"
                )
        if not is_integer and (array.round() != array).any():
            raise BadArgumentError(
                f"a value has a fraction, which {wanted} would drop; round it first"
            )
        return array

    return check


def _require_range(wanted: DType, values: NDArray[Any]) -> NDArray[Any]:
    """Without an infinity, a float that is too large becomes NaN or the largest value."""
    import ml_dtypes

    with np.errstate(over="ignore", invalid="ignore"):
        infinity, nan = np.array([np.inf, np.nan], "f4").astype(wanted.numpy).astype("f4")
    if np.isinf(infinity):
        return values
    limits = ml_dtypes.finfo(wanted.numpy)
    lost = (values < np.float32(limits.min)) | (values > np.float32(limits.max))
    if lost.any() or (not np.isnan(nan) and np.isnan(values).any()):
        raise BadArgumentError(
            f"a value is outside {wanted}, which holds {limits.min} to {limits.max}; clip it first"
        )
    return values
