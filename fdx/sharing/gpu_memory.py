"""GPU memory that several processes map, through CUDA IPC."""

import ctypes
import os
import sys
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fdx.core.device import Device, DeviceType
from fdx.core.tensor import Tensor
from fdx.cuda import bindings
from fdx.cuda.devices import devices, require_device
from fdx.cuda.driver import Current
from fdx.errors import CudaError
from fdx.exchange.calls import from_dlpack
from fdx.exchange.creation import from_pointer

_LEGACY_STREAM = 1
_HANDLE_BYTES = 64
_LAZY_PEER_ACCESS = 1
_INTERPROCESS_EVENT = 4 | 2  # It must also be without timing.


class Resource:
    """Something of the driver's, which the process that made it gives back."""

    def __init__(self, value: Any, release: str, gpu: int) -> None:
        self.value, self._release, self._gpu, self._pid = value, release, gpu, os.getpid()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and os.getpid() == self._pid:
            with Current(self._gpu):
                bindings.call(self._release, self.value)


class GpuTicket(NamedTuple):
    uuid: str
    memory: bytes
    nbytes: int
    event: bytes | None

    def open(self, lease: object) -> Tensor:
        gpu = require_device(self.uuid).ordinal
        with Current(gpu):
            mapping = _mappings.get(self.memory)
            if mapping is None:
                handle = _as_struct("CUipcMemHandle", self.memory)
                address = bindings.call("cuIpcOpenMemHandle", handle, _LAZY_PEER_ACCESS)
                mapping = _mappings[self.memory] = Resource(address, "cuIpcCloseMemHandle", gpu)
            if self.event is not None:
                event = bindings.call(
                    "cuIpcOpenEventHandle", _as_struct("CUipcEventHandle", self.event)
                )
                bindings.call("cuStreamWaitEvent", _LEGACY_STREAM, event, 0)
                bindings.call("cuEventDestroy", event)
        # In this order, the mapping closes before the lease tells the owner that it may free.
        return _block(int(mapping.value), self.nbytes, gpu, (lease, mapping))


_mappings: WeakValueDictionary[bytes, Resource] = WeakValueDictionary()


def allocate(nbytes: int, gpu: int) -> Tensor:
    with Current(gpu):
        memory = Resource(bindings.call("cuMemAlloc", max(nbytes, 1)), "cuMemFree", gpu)
    return _block(int(memory.value), nbytes, gpu, memory)


def ticket_for(span: Tensor) -> tuple[GpuTicket, int, object] | None:
    """The ticket of the bytes' allocation, their offset, and what the owner must keep for it.

    None if CUDA cannot share that allocation. The bytes are ready on the legacy stream.
    """
    gpu, cuda = span.device.device_id, bindings.driver()
    with Current(gpu):
        status, start, nbytes = cuda.cuMemGetAddressRange(span.data_ptr)
        offset = None if status else span.data_ptr - int(start)
        if offset is None or offset + span.size > nbytes:
            return None
        try:
            memory = _as_bytes(bindings.call("cuIpcGetMemHandle", start))
        except CudaError:
            return None
        event = event_handle = None
        if cuda.cuStreamQuery(_LEGACY_STREAM)[0]:
            event = Resource(
                bindings.call("cuEventCreate", _INTERPROCESS_EVENT), "cuEventDestroy", gpu
            )
            bindings.call("cuEventRecord", event.value, _LEGACY_STREAM)
            event_handle = _as_bytes(bindings.call("cuIpcGetEventHandle", event.value))
    return GpuTicket(str(devices()[gpu].uuid), memory, nbytes, event_handle), offset, event


def _block(address: int, nbytes: int, gpu: int, owner: object) -> Tensor:
    """The hand-over keeps `owner` until the work on the memory is done."""
    device = Device(DeviceType.CUDA, gpu)
    bare = from_pointer(address, nbytes, "uint8", device=device, owner=owner)
    return from_dlpack(bare, stream=_LEGACY_STREAM)


def _as_bytes(handle: Any) -> bytes:
    return ctypes.string_at(handle.getPtr(), _HANDLE_BYTES)


def _as_struct(kind: str, data: bytes) -> Any:
    handle = getattr(bindings.driver(), kind)()
    ctypes.memmove(handle.getPtr(), data.ljust(_HANDLE_BYTES, b"\0"), _HANDLE_BYTES)
    return handle
