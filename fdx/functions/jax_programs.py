"""A JAX function as a Program: traced once, and then differentiated and batched by JAX."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress, repeat
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import jaxpr_as_fun

from fdx.errors import BadArgumentError, UnsupportedDTypeError
from fdx.exchange.calls import to_jax, to_torch
from fdx.functions.programs import (
    Flat,
    Mask,
    Program,
    Spec,
    Wrapped,
    attach_backward,
    flatten_result,
    on_arrays,
    spread,
    with_leading_axis,
)
from fdx.functions.structure import Structure
from fdx.functions.torch_runs import run_jax

ENABLE_X64 = 'call jax.config.update("jax_enable_x64", True)'


class JaxProgram(Program):
    skips_zeros = True

    def __init__(self, *description: Any) -> None:
        super().__init__(*description)
        self.x64: bool = jax.config.jax_enable_x64
        self.narrows: Mask | None = None
        """The inputs that arrive as 64-bit integers, which this JAX cannot hold."""
        self._compiled = cache(self._compile)
        self._batches: dict[tuple[Mask, int], Program] = {}

    def on_torch(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        # x64 can be a thread's own setting, and backward runs later, or on another thread.
        # Without jit, a result could share an argument or a constant.
        if jax.config.jax_enable_x64 != self.x64 or jax.config.jax_disable_jit:
            with jax.enable_x64(self.x64), jax.disable_jit(False):
                return self.on_torch(tensors)
        if self.narrows is not None:
            narrowed = map(
                self._narrow, *(compress(x, self.narrows) for x in (tensors, self.inputs))
            )
            tensors = spread(self.narrows, narrowed, tensors)
        return run_jax(self._compiled, tensors)

    def batched(self, mask: Mask, size: int) -> tuple[Program, Mask] | None:
        if self.pull_back is not None:  # JAX would differentiate the batch without backward=.
            return None
        if (mask, size) not in self._batches:
            run = jax.vmap(self.run, tuple(0 if picked else None for picked in mask))
            inputs = with_leading_axis(self.inputs, mask, size)
            outputs = with_leading_axis(self.outputs or (), repeat(True), size)
            self._batches[mask, size] = self._like(self.name, run, inputs, outputs)
        return self._batches[mask, size], mask

    def require_gradient(self) -> None:
        pass

    def _like(self, name: str, run: Flat, inputs: Any, outputs: Any) -> Program:
        program = JaxProgram(name, self.takes, run, inputs, outputs)
        program.x64 = self.x64
        if self.narrows is not None:
            program.narrows = self.narrows + (False,) * (len(inputs) - len(self.inputs))
        return program

    def _reverse_mode(self, wrt: Mask, given: Mask) -> Flat:
        def run(*arrays: Any) -> Sequence[Any]:
            inputs, upstream = arrays[: len(wrt)], arrays[len(wrt) :]
            _, pull = jax.vjp(self._restricted(inputs, wrt, given), *compress(inputs, wrt))
            return list(map(jnp.conj, pull(list(map(jnp.conj, upstream)))))

        return run

    def _forward_mode(self, wrt: Mask) -> Flat:
        def run(*arrays: Any) -> Any:
            inputs, tangents = arrays[: len(wrt)], arrays[len(wrt) :]
            kept = tuple(spec.is_differentiable for spec in self.outputs or ())
            function = self._restricted(inputs, wrt, kept)
            return jax.jvp(function, tuple(compress(inputs, wrt)), tangents)[1]

        return run

    def _restricted(self, inputs: Sequence[Any], wrt: Mask, kept: Mask) -> Flat:
        return lambda *chosen: list(compress(self.run(*spread(wrt, chosen, inputs)), kept))

    def _narrow(self, tensor: Any, spec: Spec) -> Any:
        try:
            return to_torch(tensor, dtype=spec.dtype)
        except BadArgumentError as error:
            cause = str(error).partition(";")[0]
            raise BadArgumentError(
                f"in an argument of {self.name}, {cause}; {ENABLE_X64}"
            ) from None

    def _compile(self, device: Any) -> Callable[..., Any]:
        def run(*arrays: Any) -> Sequence[Any]:
            results = list(map(jnp.asarray, self.run(*arrays)))
            for found, spec in zip(map(Spec.of, results), self.outputs or (), strict=True):
                if found != spec:
                    raise BadArgumentError(f"{self.name} has {found} where {spec} is expected")
            return _on_calling_thread(results) if runs_inline else results

        # JAX's cache on disk takes no executable with a callback, and saves far more time.
        runs_inline = str(device) == "cpu" and jax.config.jax_compilation_cache_dir is None
        run.__name__ = self.name
        place = to_jax(b"0", device=device).sharding
        staged: Callable[..., Any] = jax.jit(run, in_shardings=place, out_shardings=place)
        return staged


def trace_jax(wrapped: Wrapped, arguments: Structure, given: tuple[Spec, ...]) -> Program:
    """Its derivatives reuse this one trace, so a change in Python's state cannot set them apart."""
    inputs = given if jax.config.jax_enable_x64 else tuple(spec.narrowed() for spec in given)
    for spec in inputs:
        if spec.dtype.numpy is None:
            raise UnsupportedDTypeError(f"JAX has no dtype {spec.dtype}; convert the argument")
        if jax.dtypes.canonicalize_dtype(spec.dtype.numpy) != spec.dtype.numpy:
            raise UnsupportedDTypeError(
                f"JAX would narrow an argument of {wrapped.name} from {spec.dtype} to 32 bits; "
                f"{ENABLE_X64}, or convert the tensor"
            )
    call, results = on_arrays(wrapped.function, arguments), []

    def run(*arrays: Any) -> Sequence[Any]:
        structure, found = flatten_result(wrapped.name, call(*arrays))
        results.append(structure)
        return found

    run.__name__ = wrapped.name
    jaxpr = jax.make_jaxpr(run)(*(jax.ShapeDtypeStruct(x.shape, x.dtype.numpy) for x in inputs))
    outputs = tuple(map(Spec.of, jaxpr.out_avals))
    program = JaxProgram(wrapped.name, "jax", jaxpr_as_fun(jaxpr), inputs, outputs)
    program.result = results[0]
    if inputs != given:
        program.narrows = tuple(a != b for a, b in zip(inputs, given, strict=True))
    attach_backward(program, wrapped, arguments)
    return program


def _on_calling_thread(results: list[Any]) -> list[Any]:
    """The caller waits anyway, and waking XLA's thread takes as long as a small function.

    JAX runs an executable inline if it has a callback, even one that XLA then finds unused.
    """
    unused = buffer_callback(lambda *_: None, jax.ShapeDtypeStruct((), "float32"))()
    kept: list[Any] = jax.lax.optimization_barrier((results, unused))[0]
    return kept
