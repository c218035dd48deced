"""GPU memory that several processes map, through CUDA IPC."""

import ctypes
import os
import sys
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from fdx.core.device import gpu_with_uuid
from fdx.core.tensor import Tensor
from fdx.cuda import bindings
from fdx.cuda.driver import Current
from fdx.cuda.gpus import devices
from fdx.sharing import blocks

Ticket = tuple[str, bytes, int, bytes | None]
"""A GPU's UUID, an allocation's handle and size, and an event's handle if writes are pending."""

LEGACY_STREAM = 1
_HANDLE_BYTES = 64
_LAZY_PEER_ACCESS = 1
_INTERPROCESS_EVENT = 4 | 2  # It must also be without timing.


class Resource:
    """Something of the driver's, which the process that made it gives back."""

    def __init__(self, value: Any, release: str, gpu: int) -> None:
        self.value, self._release, self._gpu, self._pid = int(value), release, gpu, os.getpid()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and os.getpid() == self._pid:
            with Current(self._gpu):
                bindings.call(self._release, self.value)


_mappings: WeakValueDictionary[bytes, Resource] = WeakValueDictionary()


def allocate(nbytes: int, gpu: int) -> Tensor:
    with Current(gpu):
        memory = Resource(bindings.call("cuMemAlloc", max(nbytes, 1)), "cuMemFree", gpu)
    return blocks.gpu_block(memory.value, nbytes, gpu, memory)


def ticket_for(buffer: Tensor, gpu: int) -> tuple[Ticket, int, object] | None:
    """The ticket of a buffer's allocation, its offset, and what the owner must keep for that.

    None if CUDA cannot share the allocation. The buffer is ready on the legacy stream.
    """
    found = blocks.gpu_allocation(buffer)
    if found is None:
        return None
    memory, nbytes, offset, is_idle = found
    event = event_handle = None
    if not is_idle:
        with Current(gpu):
            created = bindings.call("cuEventCreate", _INTERPROCESS_EVENT)
            event = Resource(created, "cuEventDestroy", gpu)
            bindings.call("cuEventRecord", created, LEGACY_STREAM)
            handle = bindings.call("cuIpcGetEventHandle", created)
            event_handle = ctypes.string_at(handle.getPtr(), _HANDLE_BYTES)
    return (_uuid_of(gpu), memory, nbytes, event_handle), offset, event


def open_ticket(ticket: Ticket, lease: object) -> Tensor:
    uuid, memory, nbytes, event_handle = ticket
    gpu, mapping = _ordinal_of(uuid), _mappings.get(memory)
    if mapping is None:
        with Current(gpu):
            handle = _as_struct("CUipcMemHandle", memory)
            address = bindings.call("cuIpcOpenMemHandle", handle, _LAZY_PEER_ACCESS)
        mapping = _mappings[memory] = Resource(address, "cuIpcCloseMemHandle", gpu)
    if event_handle is not None:
        with Current(gpu):
            handle = _as_struct("CUipcEventHandle", event_handle)
            event = bindings.call("cuIpcOpenEventHandle", handle)
            bindings.call("cuStreamWaitEvent", LEGACY_STREAM, event, 0)
            bindings.call("cuEventDestroy", event)
    # A tuple frees its last item first: the mapping closes before the owner hears that it may free.
    return blocks.gpu_block(mapping.value, nbytes, gpu, (lease, mapping))


@cache
def _uuid_of(gpu: int) -> str:
    return str(devices()[gpu].uuid)


@cache
def _ordinal_of(uuid: str) -> int:
    return gpu_with_uuid(uuid).device_id


def _as_struct(kind: str, data: bytes) -> Any:
    handle = getattr(bindings.driver(), kind)()
    ctypes.memmove(handle.getPtr(), data.ljust(_HANDLE_BYTES, b"\0"), _HANDLE_BYTES)
    return handle
