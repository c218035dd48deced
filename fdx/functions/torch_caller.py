"""The function that for_torch returns, called eagerly or traced by torch.compile."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import index
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import torch

from fdx.core.dtypes import as_dtype
from fdx.errors import BadArgumentError
from fdx.exchange.calls import to_torch
from fdx.frameworks.torch.modes import unobserved
from fdx.functions.dynamo_hook import when_dynamo_loads
from fdx.functions.programs import Program, Spec, Wrapped, build_program, declared_outputs
from fdx.functions.structure import ARRAY, STATIC, Structure, flatten, rebuild, require_hashable
from fdx.functions.torch_autograd import apply, apply_by_handle, handle_of, require_outputs

MAX_SIGNATURES = 512
"""For each function. A number that changes with each call would otherwise fill the memory."""

_caches: WeakValueDictionary[str, Any] = WeakValueDictionary()
# The structure of each traced result, by handle. torch.compile would read a dict only once.
_results = type("Results", (), {})()
_is_compiling, _Tensor = torch.compiler.is_dynamo_compiling, torch.Tensor


def wrap(wrapped: Wrapped) -> Callable[..., Any]:
    token, settings = uuid4().hex, _settings_of(wrapped.takes)
    program_for = _caches[token] = lru_cache(MAX_SIGNATURES)(partial(_program_for, wrapped))

    def call(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return _call_in_graph(token, args, kwargs)
        tensors: Any = args
        arguments = None
        for value in args:
            if type(value) is not _Tensor:
                break
        if kwargs or not args or type(value) is not _Tensor:
            arguments, tensors = _flatten_call(args, kwargs)
        try:
            program = program_for(arguments, settings(), *[(x.shape, x.dtype) for x in tensors])
        except TypeError:
            program = _program_for_unhashable(program_for, arguments, settings(), tensors)
            if program is None:
                raise
        results = apply(program, tensors)
        return results[0] if program.result is ARRAY else rebuild(program.result, iter(results))

    # torch.compile limits the graphs of each code object, which all wrappers would share.
    call.__code__ = call.__code__.replace()
    return call


def _settings_of(takes: str) -> Callable[[], bool]:
    """Gives what a Program depends on besides the arguments."""
    if takes != "jax":
        return bool
    import jax

    return partial(getattr, jax.config, "jax_enable_x64")


def _flatten_call(args: Any, kwargs: Any) -> tuple[Structure, list[Any]]:
    found: list[Any] = []
    arguments = flatten((args, kwargs), found)
    return arguments, [x if isinstance(x, _Tensor) else to_torch(x) for x in found]


def _program_for(wrapped: Wrapped, arguments: Structure, _: bool, *signature: Any) -> Program:
    """`arguments` of None stands for tensors alone, by position."""
    if not signature:
        raise BadArgumentError(f"{wrapped.name} needs a tensor among its arguments, for the device")
    if arguments is None:
        arguments = flatten(((torch.empty(0),) * len(signature), {}), [])
    inputs = tuple(Spec(tuple(map(int, shape)), as_dtype(dtype)) for shape, dtype in signature)
    if wrapped.takes == "jax":
        from fdx.functions.jax_programs import trace_jax

        return trace_jax(wrapped, arguments, inputs)
    result = outputs = None
    if wrapped.outputs is not None:
        with unobserved():
            stand_ins = [torch.empty(s, dtype=dtype, device="meta") for s, dtype in signature]
            result, outputs = declared_outputs(wrapped, arguments, stand_ins)
    return build_program(Program, wrapped, arguments, inputs, result, outputs)


def _program_for_unhashable(program_for: Any, arguments: Any, settings: bool, tensors: Any) -> Any:
    """torch.export and make_fx give symbolic shapes. None if the TypeError had another cause."""
    if arguments is not None:
        require_hashable(arguments)
    if any(isinstance(extent, torch.SymInt) for x in tensors for extent in x.shape):
        return program_for(arguments, settings, *_fixed_signature(tensors))
    return None


def _fixed_signature(tensors: Any) -> tuple[Any, ...]:
    """A Program has fixed shapes, so the graph is made to hold only for these."""
    return tuple([(tuple([index(extent) for extent in x.shape]), x.dtype) for x in tensors])


def _fixed_values(structure: Structure) -> Structure:
    """The same for numbers, which torch.compile makes symbolic once they have changed."""
    if structure == ARRAY:
        return structure
    kind, value, rest = structure
    if kind != STATIC:
        return kind, value, tuple([_fixed_values(child) for child in rest])
    if type(value) in (int, float, bool):
        value = torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return kind, value, rest


def _call_in_graph(token: str, args: Any, kwargs: Any) -> Any:
    """torch.compile traces this, takes _resolve for a constant, and leaves the rest to autograd."""
    arguments, tensors = _flatten_call(args, kwargs)
    handle = _resolve(token, _fixed_values(arguments), _fixed_signature(tensors))
    return rebuild(getattr(_results, handle), iter(apply_by_handle(handle, *tensors)))


def _resolve(token: str, arguments: Structure, signature: Any) -> str:
    program_for = _caches[token]
    settings = _settings_of(program_for.__wrapped__.args[0].takes)
    program = program_for(arguments, settings(), *signature)
    require_outputs(program)
    setattr(_results, handle_of(program), program.result)
    return handle_of(program)


def _teach_dynamo() -> None:
    torch.compiler.assume_constant_result(_resolve)
    torch.compiler.allow_in_graph(apply_by_handle)


when_dynamo_loads(_teach_dynamo)
