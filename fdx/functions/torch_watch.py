"""Finding out what a torch function does: its results' shapes, its writes and its randomness."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import torch
from torch._functorch import config
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from fdx.errors import UnsupportedDTypeError
from fdx.functions.programs import Mask, Spec

# Operators that are tagged as random draw nothing when one of these is zero or False.
_SWITCHES = ("dropout", "dropout_p", "train", "training")
# Batch norm updates these in training, although its schemas do not say so.
_STATISTICS = ("running_mean", "running_var")
# Entering a mode or a stance changes a global of torch's, which two threads would restore wrongly.
_one_at_a_time = RLock()


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    """Notes the operators that this thread runs. Tensors are known by their storage."""

    def __init__(self) -> None:
        super().__init__()
        self.used: set[Any] = set()
        self.written: set[Any] = set()
        self.random_operator: Any = None

    def __enter__(self) -> Any:
        with ExitStack() as exits:
            exits.enter_context(_one_at_a_time)
            # A compiled function hides its operators, and under a mode may stop compiling for good.
            exits.enter_context(torch.compiler.set_stance("force_eager"))
            self._exits = exits.pop_all()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        with self._exits:
            super().__exit__(*error)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        declared = operator._schema.arguments
        values = {argument.name: argument.default_value for argument in declared}
        values |= dict(zip(list(values), args, strict=False)) | (kwargs or {})
        for argument in declared:
            found = [x for x in tree_leaves(values[argument.name]) if isinstance(x, torch.Tensor)]
            storages = {x.untyped_storage() for x in found if x.layout is torch.strided}
            self.used |= storages
            if argument.is_write or (argument.name in _STATISTICS and values.get("training", True)):
                self.written |= storages
        is_switched_off = any(values.get(name) == 0 for name in _SWITCHES)
        if torch.Tag.nondeterministic_seeded in operator.tags and not is_switched_off:
            self.random_operator = operator
        return operator(*args, **(kwargs or {}))


def run_on_fakes(
    function: Callable[..., Any], inputs: Sequence[Spec], device: str
) -> tuple[Any, Mask]:
    """The function's result for tensors that have no values, and which of them it writes to."""
    # Otherwise a fake tensor has the address 0, and a custom kernel would be launched on it.
    with _one_at_a_time, config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = FakeTensorMode(allow_non_fake_inputs=True)
    # A new thread would have no modes, but torch can crash once one that used fakes has ended.
    with _one_at_a_time, _disable_current_modes(), default_modes(), mode:
        tensors = [_empty(spec, device) for spec in inputs]
        storages = [tensor.untyped_storage() for tensor in tensors]
        with Watcher() as watcher:
            value = function(*tensors)
    return value, tuple(storage in watcher.written for storage in storages)


@contextmanager
def default_modes() -> Iterator[None]:
    """Grad mode on, and no inference mode or autocast, as on any of XLA's own threads."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            modes.enter_context(torch.autocast(device, enabled=False))
        yield


def _empty(spec: Spec, device: Any) -> Any:
    if not hasattr(torch, spec.dtype.name):
        raise UnsupportedDTypeError(f"torch has no dtype {spec.dtype}; convert it first")
    return torch.empty(spec.shape, dtype=getattr(torch, spec.dtype.name), device=device)


def random_state(device: Any) -> tuple[bytes, int]:
    """It changes when any thread draws from the CPU's default generator, or from the device's."""
    offset = (
        torch.cuda.default_generators[device.index].get_offset() if device.type == "cuda" else 0
    )
    return torch.default_generator.get_state().numpy().tobytes(), offset
