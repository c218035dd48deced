"""The inputs of a trial, and the values that it should give."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fdx.capability.catalog import OPS, OpCategory
from fdx.capability.entries import Query
from fdx.capability.kinds import Kind, kind_of
from fdx.capability.libraries import InconclusiveError
from fdx.capability.recipes import find_recipe
from fdx.core.dtypes import as_dtype

# Powers of two, which every float format holds. No difference is negative, and no divisor zero.
_OPERANDS = np.array([[[2, 4], [1, 2]], [[1, 2], [1, 1]], [[2, 2], [4, 4]]])
_WIDEST = {Kind.BOOL: "bool", Kind.INTEGER: "int64", Kind.FLOAT: "float64"}


def sample_inputs(query: Query) -> list[NDArray[Any]]:
    """The operation's inputs, as 2 x 2 host arrays."""
    dtype, kind = query.dtype.numpy, kind_of(query.dtype)
    if dtype is None:
        raise InconclusiveError(f"NumPy has no {query.dtype} in which to write sample values")
    operands = _OPERANDS
    if kind is Kind.BOOL:
        operands = operands > 1
    elif kind is Kind.INTEGER:
        operands = operands.clip(max=min(ml_dtypes.iinfo(dtype).max, operands.max()))
    elif kind is Kind.COMPLEX:
        operands = operands + 0.5j
    inputs = list(operands[: OPS[query.op].min_inputs].astype(dtype))
    if query.op == "select":
        inputs[0] = _OPERANDS[0] > 1
    return inputs


def widen(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(_WIDEST.get(kind_of(as_dtype(values.dtype)), "complex128"))


def _reference_function(name: str) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {
        "erf": np.vectorize(math.erf),
        "rsqrt": lambda x: x**-0.5,
    }
    return functions.get(name) or getattr(np, name)


def expected_values(query: Query, inputs: list[NDArray[Any]]) -> NDArray[Any]:
    """The result according to NumPy at full width."""
    recipe = find_recipe(query, _reference_function)
    assert recipe is not None
    wide = [widen(values) for values in inputs]
    if OPS[query.op].category is OpCategory.ANALYTIC:
        wide = [values + 0.0 for values in wide]  # NumPy would take booleans to float16.
    try:
        with np.errstate(all="raise"):
            return np.asarray(recipe.run(*wide))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InconclusiveError("there are no reference values to check its result by") from error


def agrees(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Whether `actual` is `expected`, as nearly as its dtype can be."""
    if actual.shape != expected.shape:
        return False
    inexact = kind_of(as_dtype(actual.dtype)) in (Kind.FLOAT, Kind.COMPLEX)
    # Three quarters of the digits: room for a fast maths library, none for a narrower dtype.
    tolerance = float(ml_dtypes.finfo(actual.dtype).eps) ** 0.75 if inexact else 0
    rounded = widen(expected.astype(actual.dtype))
    return bool(np.allclose(widen(actual), rounded, tolerance, tolerance, equal_nan=True))
