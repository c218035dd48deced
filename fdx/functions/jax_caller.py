"""A Program as a JAX primitive, with its rules for differentiation, batching and sharding."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fdx.errors import BadArgumentError, UnsupportedDTypeError
from fdx.exchange.calls import to_jax
from fdx.functions.private_lowering import call_back, lower
from fdx.functions.programs import (
    Program,
    Spec,
    Wrapped,
    build_program,
    declared_outputs,
    spread,
)
from fdx.functions.structure import Structure, flatten, rebuild, require_hashable
from fdx.functions.xla_runs import Callback

call_p = Primitive("fdx_call")
call_p.multiple_results = True


@dataclass(frozen=True)
class _Static:
    """Carries a structure out of jax.jit."""

    structure: Structure


jax.tree_util.register_static(_Static)


def wrap(wrapped: Wrapped) -> Callable[..., Any]:
    def stage(arguments: Structure, *arrays: Any) -> tuple[list[Any], _Static]:
        program = _program_for(wrapped, arguments, arrays)
        return _bind(program, _alike(arrays)), _Static(program.result)

    stage.__name__ = wrapped.name
    staged = jax.jit(stage, static_argnums=0)  # It keeps one Program for each signature.

    def call(*args: Any, **kwargs: Any) -> Any:
        found: list[Any] = []
        arguments = flatten((args, kwargs), found)
        try:
            results, static = staged(arguments, *map(_as_jax, found))
        except (TypeError, ValueError):
            require_hashable(arguments)
            raise
        return rebuild(static.structure, iter(results))

    return call


def _as_jax(array: Any) -> Any:
    if isinstance(array, jax.Array) or type(array).__module__.startswith(("numpy", "jax")):
        return array
    return to_jax(array)


def _program_for(wrapped: Wrapped, arguments: Structure, arrays: Sequence[Any]) -> Program:
    for array in arrays:
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            raise UnsupportedDTypeError("only JAX can read a key; pass jax.random.key_data(key)")
    inputs = tuple(map(Spec.of, arrays))
    kind = Program
    if wrapped.takes == "torch":
        from fdx.functions.torch_programs import TorchProgram, trace_torch

        kind = TorchProgram
    if wrapped.outputs is None:
        has_gpu = jax.default_backend() == "gpu" and sys.modules["torch"].cuda.is_available()
        program = trace_torch(wrapped, arguments, inputs, ["cuda", "cpu"] if has_gpu else ["cpu"])
    else:
        stand_ins = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
        result, outputs = declared_outputs(wrapped, arguments, stand_ins)
        program = build_program(kind, wrapped, arguments, inputs, result, outputs)
    if not jax.config.jax_enable_x64:
        program.outputs = tuple(spec.narrowed() for spec in program.outputs or ())
    for spec in (*inputs, *(program.outputs or ())):
        if spec.dtype.numpy is None or spec.dtype.bits < 8:
            raise UnsupportedDTypeError(f"XLA cannot lend an array of {spec.dtype}; widen it first")
        if jax.dtypes.canonicalize_dtype(spec.dtype.numpy) != spec.dtype.numpy:
            raise UnsupportedDTypeError(
                f"JAX would narrow a result of {wrapped.name} from {spec.dtype} to 32 bits; call "
                'jax.config.update("jax_enable_x64", True), or return 32 bits'
            )
    return program


def _bind(program: Program, arrays: Sequence[Any]) -> list[Any]:
    results: list[Any] = call_p.bind(*arrays, program=program)
    return results


def _varying_axes(aval: Any) -> frozenset[Any]:
    """Inside shard_map, the axes of the mesh along which a value differs."""
    return frozenset(aval.manual_axis_type.varying)


def _alike(arrays: Sequence[Any]) -> list[Any]:
    """The function sees whole arrays, and any result may depend on any argument.

    JAX differentiates these steps itself, which sums the gradient of a replicated argument.
    """
    axes = frozenset().union(*(_varying_axes(jax.typeof(array)) for array in arrays))
    alike = []
    for array in arrays:
        aval = jax.typeof(array)
        if any(aval.sharding.spec):
            array = jax.sharding.reshard(array, aval.sharding.update(spec=jax.P()))
        missing = tuple(axes - _varying_axes(aval))
        alike.append(jax.lax.pcast(array, missing, to="varying") if missing else array)
    return alike


def _result_types(*avals: Any, program: Program) -> list[Any]:
    plain = [jax.core.ShapedArray(spec.shape, spec.dtype.numpy) for spec in program.outputs or ()]
    if not avals:
        return plain
    model = max(avals, key=lambda aval: (len(_varying_axes(aval)), not aval.sharding.mesh.empty))
    return [
        model.update(
            shape=aval.shape,
            dtype=aval.dtype,
            weak_type=False,
            sharding=model.sharding.update(spec=jax.P(*[None] * aval.ndim)),
        )
        for aval in plain
    ]


def _callback_for(program: Program) -> Callback:
    if program.derived is not None and program.run == program.derived[0].refuse_forward_mode:
        program.run()  # Such a tangent exists only to be transposed into a gradient.
    return Callback(program)


def _evaluate(*arrays: Any, program: Program) -> Any:
    return call_back(_callback_for(program), _result_types(program=program), *arrays)


def _lower(context: Any, *operands: Any, program: Program) -> Any:
    return lower(context, _callback_for(program), *operands)


def _differentiate(arrays: Any, tangents: Any, *, program: Program) -> tuple[Any, Any]:
    results = _bind(program, arrays)
    wrt = tuple(
        type(tangent) is not ad.Zero and spec.is_differentiable
        for tangent, spec in zip(tangents, program.inputs, strict=True)
    )
    kept = tuple(any(wrt) and spec.is_differentiable for spec in program.outputs or ())
    found = _bind(program.jvp(wrt), [*arrays, *compress(tangents, wrt)]) if any(kept) else []
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, spread(kept, found, zeros)


def _transpose(cotangents: Any, *arrays: Any, program: Program) -> list[Any]:
    """A tangent is linear in the arguments' tangents, and its transpose is the gradient."""
    if program.derived is None or program.derived[2] is not None:
        raise BadArgumentError(f"JAX cannot transpose {program.name}; use jax.vjp")
    base, wrt, _ = program.derived
    if all(type(cotangent) is ad.Zero for cotangent in cotangents):
        return [None] * len(arrays)
    if not base.skips_zeros:
        cotangents = [ad.instantiate_zeros(cotangent) for cotangent in cotangents]
    used = [type(cotangent) is not ad.Zero for cotangent in cotangents]
    differentiable = tuple(spec.is_differentiable for spec in base.outputs or ())
    given = tuple(map(bool, spread(differentiable, used)))
    upstream = map(jnp.conj, compress(cotangents, used))
    gradients = _bind(base.vjp(wrt, given), [*arrays[: len(wrt)], *upstream])
    return [None] * len(wrt) + [
        jnp.conj(gradient) if ad.is_undefined_primal(tangent) else None
        for gradient, tangent in zip(gradients, arrays[len(wrt) :], strict=True)
    ]


def _batch(arrays: Any, axes: Any, *, program: Program) -> tuple[Any, list[int]]:
    mask = tuple(axis is not None for axis in axes)
    batches = [
        jnp.moveaxis(x, axis, 0) for x, axis in compress(zip(arrays, axes, strict=True), mask)
    ]
    size = len(batches[0])
    found = program.batched(mask, size)
    if found is None:
        results = jax.lax.map(lambda items: _bind(program, spread(mask, items, arrays)), batches)
    else:
        whole, needed = found
        arrays = [
            jnp.broadcast_to(array, (size, *array.shape)) if wants and not has else array
            for array, has, wants in zip(spread(mask, batches, arrays), mask, needed, strict=True)
        ]
        results = _bind(whole, arrays)
    return results, [0] * len(results)


call_p.def_impl(_evaluate)
call_p.def_abstract_eval(_result_types)
mlir.register_lowering(call_p, _lower)
ad.primitive_jvps[call_p] = _differentiate
ad.primitive_transposes[call_p] = _transpose
batching.primitive_batchers[call_p] = _batch
