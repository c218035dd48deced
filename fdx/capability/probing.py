"""Backends that find their answers by trying, when first asked."""

import threading
import warnings
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from fdx.capability.catalog import Op
from fdx.capability.entries import Capability, Query
from fdx.capability.libraries import LIBRARIES, InconclusiveError, Library
from fdx.capability.names import look_up
from fdx.capability.recipes import FUNCTION_NAMES
from fdx.capability.tables import Backend
from fdx.capability.trials import try_operation
from fdx.core.device import Device, as_device

# Warning filters belong to the process: overlapping trials would restore each other's.
_one_trial_at_a_time = threading.RLock()


class ProbedBackend(Backend):
    """A library's table on one device, which finds each answer by trying the operation once.

    `backend` makes one. It pickles as the answers that it has found so far.

    Examples:
        >>> table = fdx.capability.backend("numpy")
        >>> table.capability("exp", "int32").result  # NumPy promotes the integers.
        <SupportLevel.FALLBACK_COPY: 1>
    """

    def __init__(self, library: Library) -> None:
        super().__init__(library.name, complete=False)
        self._library = library
        self._answers_by_settings: dict[Hashable, dict[Query, Capability]] = {}

    @property
    def device(self) -> Device:
        """The `fdx.Device` on which the operations are tried."""
        return self._library.device

    @property
    def _answers(self) -> dict[Query, Capability]:
        return self._answers_by_settings.setdefault(self._library.settings(), {})

    def capabilities(self) -> tuple[Capability, ...]:
        """The answers found so far."""
        return tuple(self._answers.values())

    def capability(self, op: str | Op, dtype: object) -> Capability:
        """The entry for the operation and dtype. Its levels are None where nothing is known."""
        query, answers = Query.of(op, dtype), self._answers
        if query.op not in FUNCTION_NAMES:
            return Capability.not_probed(self.id, query, "only arithmetic operations are tried")
        if query in answers:
            return answers[query]
        try:
            with (
                _one_trial_at_a_time,
                warnings.catch_warnings(),
                np.errstate(all="ignore"),
                self._library.scope(),
            ):
                warnings.simplefilter("ignore")
                return answers.setdefault(query, try_operation(self._library, query))
        except InconclusiveError as error:  # Not kept: the cause may pass.
            return Capability.not_probed(self.id, query, str(error))

    def __reduce__(self) -> tuple[Callable[..., Backend], tuple[object, ...]]:
        return partial(Backend, complete=False), (self.id, self.capabilities())


_backends: dict[tuple[str, Device], ProbedBackend] = {}


def backend(name: str, device: object = None) -> ProbedBackend:
    """Get the table of operations that a library has on a device. This imports the library.

    Args:
        name: `"numpy"`, `"torch"`, `"cupy"` or `"jax"`.
        device: By default the CPU for NumPy and torch, the current GPU for CuPy, and for JAX its
            first GPU if it has one.

    Returns:
        A `ProbedBackend`, the same one for each call with that library and device.

    Raises:
        BadArgumentError: The name is none of those.

    Examples:
        >>> fdx.capability.backend("numpy").require("add", "float32").result
        <SupportLevel.NATIVE: 2>
    """
    probed = {key: kind for key, kind in LIBRARIES.items() if kind.namespace}
    library = look_up("library", name, probed)(None if device is None else as_device(device))
    return _backends.setdefault((name, library.device), ProbedBackend(library))
