"""A torch.nn.Module as a function of its parameters."""

from collections.abc import Mapping
from typing import Any

import torch

from fdx.errors import BadArgumentError, type_name
from fdx.exchange.calls import to_jax
from fdx.functions.torch_watch import Watcher


class ModuleFunction:
    """Each call runs a shallow copy of the module, made with the parameters that it is given.

    torch.func.functional_call would put them into the module itself, where XLA's threads and the
    user's own would see each other's.
    """

    def __init__(self, module: Any) -> None:
        self._module = module
        self._checked: set[tuple[str, ...]] = set()

    def parameters(self) -> dict[str, Any]:
        return {name: to_jax(x.detach(), copy=True) for name, x in self._module.named_parameters()}

    def __call__(self, parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
        own = dict(self._module.named_parameters())
        if not isinstance(parameters, Mapping):
            raise BadArgumentError(
                f"the first argument is a {type_name(parameters)}; a module takes a dict of its "
                "parameters first, such as .parameters() gives"
            )
        for name, value in parameters.items():
            if name not in own or getattr(value, "shape", None) != own[name].shape:
                found = f"the shape {tuple(own[name].shape)}" if name in own else "no such name"
                raise BadArgumentError(
                    f"parameter {name!r} does not fit the module, which has {found}; "
                    "start from .parameters()"
                )
        values = {id(own[name]): value for name, value in parameters.items()}
        # Grad mode is on only when the module runs again for a derivative, or on fake tensors.
        copy = _copy_with(self._module, values, is_repeat=torch.is_grad_enabled())
        if tuple(parameters) in self._checked:
            return copy(*args, **kwargs)
        with Watcher() as watcher:
            result = copy(*args, **kwargs)
        for name in parameters:
            if own[name].untyped_storage() in watcher.used:
                raise BadArgumentError(
                    f"the module reaches parameter {name!r} by a reference of its own, as a "
                    "compiled module or a stored method does, and would ignore the value given; "
                    "wrap a function that calls torch.func.functional_call instead"
                )
        self._checked.add(tuple(parameters))
        return result


def _copy_with(module: Any, values: dict[int, Any], is_repeat: bool) -> Any:
    """Buffers are shared, except that a repeat must not update running statistics again."""
    state = vars(module).copy()
    state["_parameters"] = {name: values.get(id(x), x) for name, x in module._parameters.items()}
    state["_modules"] = {
        name: None if child is None else _copy_with(child, values, is_repeat)
        for name, child in module._modules.items()
    }
    if is_repeat:
        state["_buffers"] = {
            name: x.clone() if module.training and x is not None else x
            for name, x in module._buffers.items()
        }
    copy = object.__new__(type(module))
    vars(copy).update(state)
    return copy
