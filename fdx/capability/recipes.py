"""The one mapping from the catalog's operations to array functions, by NumPy's names."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from fdx.capability.catalog import OPS, OpCategory
from fdx.capability.entries import Query
from fdx.capability.kinds import Kind, kind_of

Finder = Callable[[str], Callable[..., Any] | None]

_SAME_NAME = "add sign maximum minimum abs exp log sin cos tanh sqrt rsqrt expm1 log1p erf"
FUNCTION_NAMES = {name: name for name in _SAME_NAME.split()} | {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "rem": "remainder",
    "neg": "negative",
    "conj": "conjugate",
    "clamp": "clip",
    "compare": "less",
    "select": "where",
    "pow": "power",
    "dot_general": "matmul",
    "reduce_sum": "sum",
    "reduce_prod": "prod",
    "reduce_max": "amax",
    "reduce_min": "amin",
    "reduce_sum_squares": "sum",
}


class Recipe(NamedTuple):
    run: Callable[..., Any]
    """Takes the inputs, and maybe `out`."""
    composed: bool
    """Whether it takes two calls, and so a temporary."""


def find_recipe(query: Query, find: Finder) -> Recipe | None:
    """How to run the operation with the functions that `find` gives, if they suffice."""
    op = query.op
    whole_numbers = op == "div" and kind_of(query.dtype) is Kind.INTEGER
    function = find("floor_divide" if whole_numbers else FUNCTION_NAMES[op])
    first = None
    if op == "reduce_sum_squares":
        first = find("square")
    elif op == "rsqrt" and function is None:
        first, function = find("sqrt"), find("reciprocal")
    if function is None:
        return None

    def run(*inputs: Any, **options: Any) -> Any:
        if first is not None:
            inputs = (first(*inputs),)
        if OPS[op].category is OpCategory.REDUCTION:
            options["axis"] = 0
        if FUNCTION_NAMES[op] in ("sum", "prod"):
            # Unless told otherwise, these widen integers; some dtypes work in no other way.
            with suppress(NotImplementedError):
                return function(*inputs, dtype=inputs[0].dtype, **options)
        return function(*inputs, **options)

    return Recipe(run, composed=first is not None)
