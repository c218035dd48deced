"""A Program under torch's autograd, its transforms and its traces."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Any
from uuid import uuid4

import torch
from torch.autograd import forward_ad

from fdx.errors import BadArgumentError
from fdx.functions.programs import Program, spread
from fdx.functions.torch_runs import run_opaque

Tensors = Sequence[Any]

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_in_transform = torch._C._are_functorch_transforms_active
_dispatch_modes, _is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing

# A graph names a Program by a handle, and may outlive its wrapper, so these are never dropped.
_programs: dict[str, Program] = {}
_handles: dict[Program, str] = {}


def apply(program: Program, tensors: Tensors) -> Tensors:
    """Use the cheapest way that torch's present state allows."""
    results: Tensors
    if _in_transform():
        results = _Transformed.apply(program, *tensors)
    elif forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
    ):
        results = _record(program, *tensors)
    else:
        results = _run(program, tensors)
    return results


def apply_by_handle(handle: str, *tensors: Any) -> Tensors:
    return apply(_programs[handle], tensors)


def handle_of(program: Program) -> str:
    """It is random, so that a graph from torch's cache on disk cannot name another process's."""
    if program not in _handles:
        handle = re.sub(r"\W", "_", f"fdx_{program.name}_{uuid4().hex}", flags=re.ASCII)
        _programs[handle], _handles[program] = program, handle
    return _handles[program]


def _run(program: Program, tensors: Tensors) -> Tensors:
    if not (_dispatch_modes() or _is_tracing()):
        for tensor in tensors:
            if type(tensor) not in _PLAIN or tensor.is_meta:
                break
        else:
            return _execute(program, tensors)
    return tuple(_operator(list(tensors), handle_of(program)))


def _execute(program: Any, tensors: Tensors) -> Tensors:
    results: Tensors = (
        program.on_torch(tensors) if program.takes == "jax" else run_opaque(program, tensors)
    )
    return results


def _save(ctx: Any, program: Program, tensors: Tensors) -> None:
    """A derivative runs the function again, so it needs only the arguments."""
    ctx.program = program
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(not program.skips_zeros)


def _gradients(ctx: Any, wrt: Any, upstream: Tensors, run: Any) -> list[Any]:
    given = tuple([x is not None and (x.is_floating_point() or x.is_complex()) for x in upstream])
    if True not in given:
        return [None] * len(wrt)
    program = ctx.program.vjp(wrt, given)
    return spread(wrt, run(program, (*ctx.saved_tensors, *compress(upstream, given))))


def _tangents(ctx: Any, _: None, *tangents: Any) -> Tensors:
    program = ctx.program
    wrt = tuple(
        tangent is not None and spec.is_differentiable
        for tangent, spec in zip(tangents, program.inputs, strict=False)
    )
    found = apply(program.jvp(wrt), (*ctx.saved_tensors, *compress(tangents, wrt)))
    return tuple(spread(tuple(spec.is_differentiable for spec in program.outputs), found))


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Without setup_context, for which torch inspects the signature of forward at each call."""

    @staticmethod
    def forward(ctx: Any, program: Program, *tensors: Any) -> Tensors:
        _save(ctx, program, tensors)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*tensors)
        return _run(program, tensors)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Tensors:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], upstream, apply)

    jvp = staticmethod(_tangents)


# Function.apply only looks for a transform, which apply() has done, and then calls this.
_record = super(torch.autograd.Function, _Recorded).apply


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """For torch.func."""

    @staticmethod
    def forward(program: Program, *tensors: Any) -> Tensors:
        return _run(program, tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, inputs[0], inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Tensors:
        # Function.apply also unwraps what was saved in a transform that has ended since.
        def run(program: Program, tensors: Tensors) -> Any:
            return _Transformed.apply(program, *tensors)

        return None, *_gradients(ctx, ctx.needs_input_grad[1:], upstream, run)

    jvp = staticmethod(_tangents)

    @staticmethod
    def vmap(info: Any, axes: Any, program: Program, *tensors: Any) -> tuple[Tensors, int]:
        mask = tuple(axis is not None for axis in axes[1:])
        batches = [x.movedim(a, 0) for x, a in compress(zip(tensors, axes[1:], strict=True), mask)]
        found = program.batched(mask, info.batch_size)
        if found is not None:
            return apply(found[0], spread(mask, batches, tensors)), 0
        if info.batch_size == 0:
            raise BadArgumentError(f"vmap calls {program.name} for each row, and there is none")
        rows = [apply(program, spread(mask, row, tensors)) for row in zip(*batches, strict=True)]
        return tuple(map(torch.stack, zip(*rows, strict=True))), 0


@torch.library.custom_op(  # type: ignore[untyped-decorator]
    "fdx::call",
    mutates_args=(),
    schema="(Tensor[] tensors, str handle) -> Tensor[]",
    tags=(torch.Tag.cudagraph_unsafe,),
)
def _operator(tensors: Tensors, handle: str) -> Tensors:
    """What a trace, a dispatch mode or a tensor subclass sees."""
    if handle not in _programs:
        raise BadArgumentError(
            f"this graph calls {handle}, which was wrapped in another process; "
            "trace it again in this one"
        )
    with torch.no_grad():
        return list(_execute(_programs[handle], tensors))


def _fake_results(tensors: Tensors, handle: str) -> Tensors:
    program = _programs[handle]
    if program.outputs is None:
        raise BadArgumentError(
            f"torch is tracing {program.name} without running it, and needs the shapes of its "
            "results; pass outputs= to for_torch"
        )
    like = next((tensor for tensor in tensors if tensor.device.type != "cpu"), tensors[0])
    return [
        like.new_empty(spec.shape, dtype=getattr(torch, spec.dtype.name))
        for spec in program.outputs
    ]


def _save_for_operator(ctx: Any, inputs: Any, output: Any) -> None:
    _save(ctx, _programs[inputs[1]], inputs[0])


def _operator_gradients(ctx: Any, upstream: Tensors) -> Tensors:
    return _gradients(ctx, tuple(ctx.needs_input_grad[0]), upstream, apply), None


_operator.register_fake(_fake_results)
_operator.register_autograd(_operator_gradients, setup_context=_save_for_operator)
