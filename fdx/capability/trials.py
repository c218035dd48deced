"""Running one operation on one dtype, once for each axis, and judging what comes out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.capability.catalog import output_dtype
from fdx.capability.entries import BackendId, Capability, Query
from fdx.capability.levels import SupportLevel
from fdx.capability.libraries import InconclusiveError, Library
from fdx.capability.operands import agrees, expected_values, sample_inputs, widen
from fdx.capability.recipes import Recipe, find_recipe
from fdx.core.dtypes import as_dtype

UNSUPPORTED, FALLBACK_COPY, NATIVE = SupportLevel
_PASSING_FAILURES = ("out of memory", "outofmemory", "resource_exhausted", "alloc_failed")


def try_operation(library: Library, query: Query) -> Capability:
    """The library's answer, or an InconclusiveError."""
    backend = BackendId(library.name)
    recipe = find_recipe(query, library.function)
    if recipe is None:
        return Capability(backend, *query, None, note=f"{library.name} has no such function")
    trial = _Trial(library, query, recipe)
    try:
        result = trial.run()
    except Exception as error:  # Each library refuses with its own types.
        _rule_out_accident(error)
        _run_control(library, query.op)
        return Capability(backend, *query, None, note=_summary(error))
    expected = expected_values(query, trial.inputs)
    if not agrees(result, expected):
        return Capability(backend, *query, None, note="it runs, and gives wrong values")

    output, note = as_dtype(result.dtype), ""
    unpromoted = output_dtype(*query) or ("bool" if query.op == "compare" else query.dtype)
    if output != unpromoted:
        note = f"the result is {output}"
    elif recipe.composed:
        note = "it takes two calls"
    best = FALLBACK_COPY if note else NATIVE
    is_matmul = query.op == "dot_general"
    # BLAS takes no operand without a unit stride, so a matmul that accepts one has copied it.
    best_strided = FALLBACK_COPY if is_matmul else best
    return Capability(
        backend,
        *query,
        output,
        result=best,
        read_inputs=min(best_strided, _judge(lambda: trial.read_views(expected))),
        write_output=min(best, _judge(lambda: trial.write(result, step=1))),
        strided_output=min(best_strided, _judge(lambda: trial.write(result, step=2))),
        accumulation=(
            min(best, _judge(lambda: trial.accumulate(result)))
            if is_matmul and library.accumulate_matmul
            else None
        ),
        note=note,
    )


class _Trial:
    def __init__(self, library: Library, query: Query, recipe: Recipe) -> None:
        self.library, self.recipe, self.inputs = library, recipe, sample_inputs(query)

    def _arrays(self) -> list[Any]:
        return [self.library.from_host(values) for values in self.inputs]

    def run(self) -> NDArray[Any]:
        return self.library.to_host(self.recipe.run(*self._arrays()))

    def read_views(self, expected: NDArray[Any]) -> SupportLevel:
        library = self.library
        bases = [library.from_host(_spread(values, step=2)) for values in self.inputs]
        views = [base[..., ::2] for base in bases]
        if not agrees(library.to_host(self.recipe.run(*views)), expected):
            return UNSUPPORTED
        return NATIVE if library.address(views[0]) == library.address(bases[0]) else FALLBACK_COPY

    def write(self, result: NDArray[Any], step: int) -> SupportLevel:
        # Every element starts out wrong, so that an ignored `out` cannot pass.
        before = _spread((result.copy().view(np.uint8) ^ 1).view(result.dtype), step)
        base = self.library.from_host(before)
        self.recipe.run(*self._arrays(), out=base[..., ::step])
        after = self.library.to_host(base)
        changed = after.tobytes() != before.tobytes()
        return NATIVE if changed and agrees(after, widen(_spread(result, step))) else UNSUPPORTED

    def accumulate(self, result: NDArray[Any]) -> SupportLevel:
        assert self.library.accumulate_matmul is not None
        (a, b), out, alpha, beta = self._arrays(), self.library.from_host(result), 2, 3
        self.library.accumulate_matmul(a, b, out, alpha, beta)
        right = agrees(self.library.to_host(out), (alpha + beta) * widen(result))
        return NATIVE if right else UNSUPPORTED


def _spread(values: NDArray[Any], step: int) -> NDArray[Any]:
    """An array whose every `step`th column is a column of `values`."""
    spread = np.zeros((*values.shape[:-1], values.shape[-1] * step), values.dtype)
    spread[..., ::step] = values
    return spread


def _judge(attempt: Callable[[], SupportLevel]) -> SupportLevel:
    try:
        return attempt()
    except Exception as error:
        _rule_out_accident(error)
        return UNSUPPORTED


def _rule_out_accident(error: Exception) -> None:
    text = f"{type(error).__name__} {error}".lower()
    if isinstance(error, MemoryError | ImportError) or any(
        sign in text for sign in _PASSING_FAILURES
    ):
        raise InconclusiveError(_summary(error)) from error


def _run_control(library: Library, op: str) -> None:
    """A failure that float32 shares comes from the installation, and not from the dtype."""
    control = Query.of(op, "float32")
    recipe = find_recipe(control, library.function)
    assert recipe is not None
    try:
        _Trial(library, control, recipe).run()
    except Exception as error:
        raise InconclusiveError(f"even float32 fails: {_summary(error)}") from error


def _summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"
