"""Private shortcut: jaxlib's own functions, without the Python that JAX wraps around them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jaxlib
import numpy as np

from fdx.core.shortcuts import admit
from fdx.cuda.streams import order_handles

Exporter = Callable[[Any, int | None], Any]
"""(array, stream) to a legacy capsule."""
Importer = Callable[[Any, Any, int | None, int], Any]
"""(legacy capsule, JAX device, stream, DLPack device type) to an array."""
Putter = Callable[[Any, Any], Any]
"""(NumPy array, JAX device) to an array."""


class _Offer:
    """A capsule that is ready on one of JAX's streams. JAX asks for each of them in turn."""

    def __init__(self, capsule: Any, device: tuple[int, int], stream: int | None) -> None:
        self._capsule, self._device, self._stream = capsule, device, stream

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, *, stream: int | None = None, **_: object) -> Any:
        if self._stream is not None:
            order_handles(self._stream, stream or 1, self._device[1])
        return self._capsule


def export_publicly(array: Any, stream: int | None) -> Any:
    return array.__dlpack__(stream=stream)


def import_publicly(capsule: Any, device: Any, stream: int | None, device_type: int) -> Any:
    # Inside jit, the import would otherwise be traced, and give a tracer.
    with jax.ensure_compile_time_eval():
        place = (device_type, device.local_hardware_id)
        return jax.dlpack.from_dlpack(_Offer(capsule, place, stream))


def put_publicly(values: Any, device: Any) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.device_put(values, device)


def choose_routes() -> tuple[Exporter, Importer, Putter]:
    """The private routes if a round trip through them is right, else the public ones."""
    routes: list[tuple[Exporter, Importer, Putter]] = [
        (export_publicly, import_publicly, put_publicly)
    ]

    def self_test() -> bool:
        routes.append(_private_routes())
        return True

    admit("jax routes", jaxlib.__version__, self_test)
    return routes[-1]


def _private_routes() -> tuple[Exporter, Importer, Putter]:
    from jaxlib import _jax

    take: Any = _jax.dlpack_managed_tensor_to_buffer
    exporter: Exporter = _jax.buffer_to_dlpack_managed_tensor

    def importer(capsule: Any, device: Any, stream: int | None, device_type: int) -> Any:
        return take(capsule, device, stream, None, device_type)

    def put(values: Any, device: Any) -> Any:
        outline = jax.core.ShapedArray(values.shape, values.dtype)
        return _jax.batched_device_put(outline, sharding_on(device), [values], [device])

    @cache
    def sharding_on(device: Any) -> Any:
        return put_publicly(np.zeros(0, np.uint8), device).sharding

    device = jax.local_devices(backend="cpu")[0]
    values = np.arange(6, dtype=np.int16).reshape(2, 3)
    first = importer(values.__dlpack__(), device, None, 1)
    second = importer(exporter(first, None), device, None, 1)
    shared = first.unsafe_buffer_pointer() == second.unsafe_buffer_pointer()
    results = (second, put(values, device))
    if not (shared and all(x.dtype == values.dtype and np.array_equal(x, values) for x in results)):
        raise ValueError("jaxlib's private functions have changed")
    return exporter, importer, put


export_array, import_capsule, put = choose_routes()
