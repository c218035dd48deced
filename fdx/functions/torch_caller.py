"""The function that for_torch returns, called eagerly or traced by torch.compile."""

from collections.abc import Callable
from enum import Enum
from functools import lru_cache, partial
from operator import index
from types import FunctionType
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
from fdx.functions.structure import (
    ARRAY,
    PLAIN,
    STATIC,
    Structure,
    flatten,
    rebuild,
    require_hashable,
)
from fdx.functions.torch_autograd import apply, apply_by_handle, handle_of

MAX_SIGNATURES = 512
"""For each function. A number that changes with each call would otherwise fill the memory."""

_CONSTANTS = (*PLAIN, Enum, FunctionType, torch.dtype, torch.device)
_is_compiling, _Tensor = torch.compiler.is_dynamo_compiling, torch.Tensor


class _Caller:
    """One wrapped function, and its Program for each signature."""

    def __init__(self, wrapped: Wrapped) -> None:
        self._wrapped = wrapped
        self._cached = lru_cache(MAX_SIGNATURES)(self._build)
        self._x64: Callable[[], bool] = bool
        if wrapped.takes == "jax":
            import jax

            self._x64 = partial(getattr, jax.config, "jax_enable_x64")

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, tensors = None, args
        if kwargs or set(map(type, args)) != {_Tensor}:
            arguments, tensors = _flatten_call(args, kwargs, asks_frameworks=True)
        try:
            program = self._cached(arguments, self._x64(), *[(x.shape, x.dtype) for x in tensors])
        except TypeError:  # The key cannot be hashed, or else the function raised this.
            if arguments is not None:
                require_hashable(arguments)
            if not any(isinstance(extent, torch.SymInt) for x in tensors for extent in x.shape):
                raise
            program = self.program_for(arguments, [(x.shape, x.dtype) for x in tensors])
        results = apply(program, tensors)
        return results[0] if program.result is ARRAY else rebuild(program.result, iter(results))

    def program_for(self, arguments: Structure | None, signature: Any) -> Program:
        return self._cached(arguments, self._x64(), *_fixed_shapes(signature))

    def _build(self, arguments: Structure | None, _: bool, *signature: Any) -> Program:
        """`arguments` of None stands for tensors alone, by position."""
        wrapped = self._wrapped
        if not signature:
            raise BadArgumentError(f"{wrapped.name} needs a tensor argument, to know the device")
        if any(type(extent) is not int for shape, _ in signature for extent in shape):
            return self.program_for(arguments, signature)  # torch.jit.trace makes them tensors.
        inputs = tuple(Spec(tuple(shape), as_dtype(dtype)) for shape, dtype in signature)
        arguments = arguments or flatten(((torch.empty(0),) * len(inputs), {}), [])
        if wrapped.takes == "jax":
            from fdx.functions.jax_programs import trace_jax

            return trace_jax(wrapped, arguments, inputs)
        result = outputs = None
        if wrapped.outputs is not None:
            with unobserved():
                stand_ins = [torch.empty(s, dtype=dtype, device="meta") for s, dtype in signature]
                result, outputs = declared_outputs(wrapped, arguments, stand_ins)
        return build_program(Program, wrapped, arguments, inputs, result, outputs)


# A traced call names its _Caller by a string, which torch.compile takes for a constant.
_callers: WeakValueDictionary[str, _Caller] = WeakValueDictionary()
# The structure of each traced result, by handle. torch.compile would read a dict only once.
_results = type("Results", (), {})()


def wrap(wrapped: Wrapped) -> Callable[..., Any]:
    token = uuid4().hex
    caller = _callers[token] = _Caller(wrapped)

    def call(*args: Any, **kwargs: Any) -> Any:
        return _call_in_graph(token, args, kwargs) if _is_compiling() else caller.call(args, kwargs)

    # torch.compile limits the graphs of each code object, which all wrappers would share.
    call.__code__ = call.__code__.replace()
    return call


def _flatten_call(args: Any, kwargs: Any, asks_frameworks: bool) -> tuple[Structure, Any]:
    found: list[Any] = []
    arguments = flatten((args, kwargs), found, asks_frameworks=asks_frameworks)
    return arguments, [x if isinstance(x, _Tensor) else to_torch(x) for x in found]


def _fixed_shapes(signature: Any) -> tuple[Any, ...]:
    """A Program has fixed shapes, so a trace with symbolic ones is made to hold only for these."""
    return tuple(
        [(tuple([index(extent) for extent in shape]), dtype) for shape, dtype in signature]
    )


def _fixed_values(structure: Structure) -> Structure | None:
    """The same for static numbers. None if torch.compile cannot take some value for a constant."""
    if structure == ARRAY:
        return structure
    kind, value, rest = structure
    if kind != STATIC:
        children = tuple([_fixed_values(child) for child in rest])
        return None if any([child is None for child in children]) else (kind, value, children)
    if type(value) in (int, float, bool):
        value = torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return (kind, value, rest) if isinstance(value, _CONSTANTS) else None


def _call_in_graph(token: str, args: Any, kwargs: Any) -> Any:
    """torch.compile traces this, takes _resolve for a constant, and leaves the rest to autograd."""
    arguments, tensors = _flatten_call(args, kwargs, asks_frameworks=False)
    arguments = _fixed_values(arguments)
    signature = _fixed_shapes([(x.shape, x.dtype) for x in tensors])
    handle = "" if arguments is None else _resolve(token, arguments, signature)
    if not handle:
        return _call_outside_graph(token, args, kwargs)
    return rebuild(getattr(_results, handle), iter(apply_by_handle(handle, *tensors)))


def _resolve(token: str, arguments: Structure, signature: Any) -> str:
    program = _callers[token].program_for(arguments, signature)
    if program.outputs is None:
        return ""
    setattr(_results, handle_of(program), program.result)
    return handle_of(program)


def _call_outside_graph(token: str, args: Any, kwargs: Any) -> Any:
    return _callers[token].call(args, kwargs)


def _teach_dynamo() -> None:
    torch.compiler.assume_constant_result(_resolve)
    torch.compiler.allow_in_graph(apply_by_handle)
    globals()["_call_outside_graph"] = torch.compiler.disable(
        _call_outside_graph,
        reason="fdx needs the shapes of the results, so pass outputs= to for_torch; or an argument "
        "is an object that is neither an array, a container nor a constant",
    )


when_dynamo_loads(_teach_dynamo)
