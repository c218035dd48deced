"""Private shortcut: XLA calls fdx directly, without the Python that buffer_callback puts between.

JAX lists a module's callbacks while it lowers it, and passes each the context, the inputs and the
outputs. Its own entry only sorts those into trees, which takes as long as all of fdx's work.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir

from fdx.core.shortcuts import outside_transforms, verdicts

Callback = Callable[..., None]
"""Takes XLA's context, and then the buffers of the inputs and of the outputs."""


def call_back(callback: Callback, outputs: Sequence[Any], *arrays: Any) -> Any:
    """The public route."""

    def sorted_by_jax(context: Any, results: Any, *inputs: Any) -> None:
        callback(context, *inputs, *results)

    shapes = [jax.ShapeDtypeStruct(output.shape, output.dtype) for output in outputs]
    return buffer_callback(sorted_by_jax, shapes)(*arrays)


def lower(context: Any, callback: Callback, *operands: Any) -> Any:
    return (_lower_directly if _is_enabled() else _lower_publicly)(context, callback, *operands)


def _lower_publicly(context: Any, callback: Callback, *operands: Any) -> Any:
    rule = mlir.lower_fun(lambda *arrays: call_back(callback, context.avals_out, *arrays))
    return rule(context, *operands)


def _lower_directly(context: Any, callback: Callback, *operands: Any) -> Any:
    listed = context.module_context.host_callbacks
    count = len(listed)
    results = _lower_publicly(context, callback, *operands)
    if len(listed) == count + 1:
        listed[count] = callback
    return results


@cache
def _is_enabled() -> bool:
    """It goes with JAX's other shortcuts. Asking at import would start JAX's backends too early."""
    import_module("fdx.frameworks.jax.private_routes")
    with suppress(Exception):  # A private interface can break in any way.
        return verdicts["jax routes"] is None and outside_transforms(_self_test)
    return False


def _self_test() -> bool:
    def subtract(_: Any, a: Any, b: Any, out: Any) -> None:
        np.subtract(a, b, out=np.asarray(out))

    probe = Primitive("fdx_probe")
    probe.multiple_results = True
    probe.def_abstract_eval(lambda a, _: [a])
    mlir.register_lowering(probe, lambda context, *x: _lower_directly(context, subtract, *x))
    with jax.default_device(jax.local_devices(backend="cpu")[0]), jax.disable_jit(False):
        return bool(jax.jit(probe.bind)(np.int32(5), np.int32(3))[0].item() == 2)
