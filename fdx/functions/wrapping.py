"""for_torch and for_jax. Neither framework is imported until one of them is called."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, update_wrapper
from inspect import isroutine
from types import ModuleType
from typing import Any

from fdx.errors import BadArgumentError, type_name
from fdx.functions.programs import Wrapped

Function = Callable[..., Any]

_OPAQUE = ("numpy", "cupy", "tensor")


def for_torch(
    function: Function | None = None,
    takes: str | ModuleType = "jax",
    *,
    backward: Function | None = None,
    outputs: Any = None,
) -> Any:
    """Make a JAX, NumPy or CuPy function, or a kernel, callable on torch tensors.

    The result works under autograd, torch.func and torch.compile. Its arguments and results may be
    nested containers. Any value in them that is not an array is static: it must be hashable, and a
    JAX function is compiled again for each new one.

    Args:
        function: A pure function. Leave it out to get a decorator.
        takes: The arrays that `function` works on: "jax", "numpy", "cupy", or "tensor" for
            `fdx.Tensor`. It must not write to them.
        backward: `backward(upstream, *args, **kwargs)` gets the gradient of the result and the
            arguments, as arrays of that kind. It returns a tuple with the gradient of each
            positional argument, or the first one's alone. A JAX function needs none.
        outputs: Objects with the shapes and dtypes of the results, in the same containers, or a
            function that gives those for the arguments, in which tensors have no values. Only
            torch.compile needs it, and not for a JAX function.

    Returns:
        A function of torch tensors. Its results are on the device of its arguments, and share
        memory with nothing.

    Raises:
        BadArgumentError: `takes` is unknown, or `function` or `backward` is not callable.

    Examples:
        >>> import fdx, jax.numpy as jnp, torch
        >>> norm = fdx.for_torch(jnp.linalg.norm)
        >>> x = torch.tensor([3.0, 4.0], requires_grad=True)
        >>> norm(x).backward()
        >>> x.grad
        tensor([0.6000, 0.8000])
    """
    if function is None:
        return partial(for_torch, takes=takes, backward=backward, outputs=outputs)
    wrapped = _describe(function, takes, "jax", outputs, backward)
    from fdx.functions.torch_caller import wrap

    return _named_after(function, wrap(wrapped))


def for_jax(
    function: Function | None = None,
    takes: str | ModuleType = "torch",
    *,
    backward: Function | None = None,
    outputs: Any = None,
) -> Any:
    """Make a torch, NumPy or CuPy function, a torch module or a kernel callable on JAX arrays.

    The result works under jit, grad, vmap, scan and shard_map, and runs on XLA's buffers and
    stream. Arguments and results are as for `for_torch`.

    Args:
        function: A pure function, or a `torch.nn.Module`. Leave it out to get a decorator.
        takes: The arrays that `function` works on: "torch", "numpy", "cupy", or "tensor" for
            `fdx.Tensor`.
        backward: As for `for_torch`. A torch function needs none.
        outputs: As for `for_torch`, with a `jax.ShapeDtypeStruct` for each array among the
            arguments. A torch function needs it only if it cannot run on fake tensors.

    Returns:
        A function of JAX arrays. For a module, its first argument is a dict of parameters, and
        its method `parameters()` gives a copy of the module's own as such a dict.

    Raises:
        BadArgumentError: `takes` is unknown, `function` or `backward` is not callable, or
            `outputs` is needed.

    Examples:
        >>> import fdx, jax, jax.numpy as jnp, torch
        >>> norm = fdx.for_jax(torch.linalg.vector_norm)
        >>> print(jax.jit(jax.grad(norm))(jnp.array([3.0, 4.0])))
        [0.6 0.8]
    """
    if function is None:
        return partial(for_jax, takes=takes, backward=backward, outputs=outputs)
    wrapped = _describe(function, takes, "torch", outputs, backward)
    if wrapped.takes != "torch" and outputs is None:
        raise BadArgumentError(
            f"JAX needs the shapes of the results of {wrapped.name} before it runs; pass outputs=, "
            "such as outputs=lambda x: x for a result like the argument"
        )
    from fdx.functions.jax_caller import wrap

    if wrapped.takes == "torch":
        import torch

        if isinstance(function, torch.nn.Module):
            from fdx.functions.torch_modules import ModuleFunction

            module = ModuleFunction(function)
            call: Any = wrap(replace(wrapped, function=module))
            call.parameters = module.parameters
            return call
    return _named_after(function, wrap(wrapped))


def _describe(function: Any, takes: Any, framework: str, outputs: Any, backward: Any) -> Wrapped:
    if not callable(function):
        raise BadArgumentError(
            f"the function is a {type_name(function)}; as a decorator, write takes= by name"
        )
    if backward is not None and not callable(backward):
        raise BadArgumentError(f"backward is a {type_name(backward)}; it must be a function")
    library = str(getattr(takes, "__name__", takes)).strip().lower().partition(".")[0]
    library = {"fdx": "tensor", "pytorch": "torch"}.get(library, library)
    if library not in (framework, *_OPAQUE):
        raise BadArgumentError(f"takes is {takes!r}; it must be one of {[framework, *_OPAQUE]}")
    if library == "jax" and outputs is not None:
        raise BadArgumentError("JAX finds the shapes of its own results; leave out outputs=")
    if framework == "torch" or library == "jax":
        _require_recent_jax()
    named = function.func if isinstance(function, partial) else function
    name = str(getattr(named, "__name__", type(named).__name__))
    return Wrapped(function, name, library, outputs, backward)


def _require_recent_jax() -> None:
    import jax

    if jax.__version_info__ < (0, 10):
        raise ImportError(f"wrapping a function needs JAX 0.10 or later, not {jax.__version__}")


def _named_after(function: Any, call: Function) -> Function:
    """Other attributes are left out, since those of a jitted function would bypass the wrapper."""
    return update_wrapper(call, function, updated=()) if isroutine(function) else call
