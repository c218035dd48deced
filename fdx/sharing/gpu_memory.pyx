"""GPU memory that several processes map, through CUDA IPC. All of it is on the legacy stream."""

from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset

from fdx.abi.dlpack cimport DLDevice, kDLCUDA
from fdx.core.stream cimport LEGACY_STREAM, legacy_stream
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport byte_block
from fdx.cuda.driver cimport Scope, api, enter, gpu_at, leave
from fdx.cuda.handover cimport guard

from functools import cache
from weakref import WeakValueDictionary

from fdx.core.device import gpu_with_uuid
from fdx.cuda import bindings
from fdx.cuda.driver import Current
from fdx.cuda.gpus import devices
from fdx.sharing import exportable
from fdx.sharing.resources import acquire, as_bytes, as_struct

cdef enum:
    LAZY_PEER_ACCESS = 1
    INTERPROCESS_EVENT = 4 | 2  # It must also be without timing.

cdef object mappings = WeakValueDictionary()  # CUDA opens an allocation only once in a process.


@cache
def uuid_of(gpu):
    return str(devices()[gpu].uuid)


@cache
def ordinal_of(uuid):
    return gpu_with_uuid(uuid).device_id


cdef Tensor gpu_block(object memory, int64_t nbytes, int gpu, object owner):
    """It keeps `owner` until the legacy stream is done with it."""
    cdef void* start = <void*><uintptr_t>int(memory.value)
    cdef Tensor block = byte_block(owner, start, nbytes, DLDevice(kDLCUDA, gpu))
    guard(block, legacy_stream(gpu))
    return block


cdef Tensor allocate(int64_t nbytes, int gpu):
    memory = acquire(gpu, "cuMemAlloc", (max(nbytes, 1),), "cuMemFree")
    return gpu_block(memory, nbytes, gpu, memory)


cdef tuple ticket_for(Tensor buffer, dict known, list held):
    """The ticket of the memory around a buffer, and its address; None if CUDA cannot share it.

    `known` has the answers so far in this offer, and `held` gets what they need kept.
    """
    cdef int gpu = buffer.dl.device.device_id
    cdef char* low = <char*>buffer.dl.data + buffer.layout.low
    cdef char* high = <char*>buffer.dl.data + buffer.layout.high
    cdef char* start = NULL
    cdef size_t nbytes = 0
    cdef char handle[64]
    cdef Scope scope
    enter(gpu_at(gpu), &scope)
    try:
        if api.address_range(<void**>&start, &nbytes, low):
            return None
        key = <uintptr_t>start
        if key not in known:
            memset(handle, 0, sizeof(handle))
            known[key] = None
            if not api.export_memory(handle, start):
                known[key] = (("ipc", uuid_of(gpu), nbytes, handle[:sizeof(handle)]), key)
        if known[key] is not None:
            return known[key] if high <= start + nbytes else None
        found = exportable.locate(gpu, <uintptr_t>low, <uintptr_t>high, known, held)
    finally:
        leave(&scope)
    return found and ((found.kind, uuid_of(gpu), found.nbytes, found.details), found.start)


cdef Tensor open_ticket(tuple ticket, object lease):
    kind, uuid, nbytes, details = ticket
    gpu = ordinal_of(uuid)
    if kind != "ipc":
        mapping = exportable.open_memory(gpu, kind, details)
    elif (mapping := mappings.get(details)) is None:
        arguments = (as_struct("CUipcMemHandle", details), LAZY_PEER_ACCESS)
        mapping = acquire(gpu, "cuIpcOpenMemHandle", arguments, "cuIpcCloseMemHandle")
        mappings[details] = mapping
    # A tuple frees its last item first: the mapping closes before the owner hears that it may free.
    return gpu_block(mapping, nbytes, gpu, (lease, mapping))


cdef object mark_writes(int gpu, list held):
    """The GPU's UUID and an event after the work now queued; None if there is no such work."""
    with Current(gpu):
        if api.query_stream(LEGACY_STREAM) == 0:
            return None
        event = acquire(gpu, "cuEventCreate", (INTERPROCESS_EVENT,), "cuEventDestroy")
        held.append(event)
        bindings.call("cuEventRecord", event.value, LEGACY_STREAM)
        return uuid_of(gpu), as_bytes(bindings.call("cuIpcGetEventHandle", event.value))


cdef int follow_writes(str uuid, bytes event) except -1:
    gpu, handle = ordinal_of(uuid), as_struct("CUipcEventHandle", event)
    opened = acquire(gpu, "cuIpcOpenEventHandle", (handle,), "cuEventDestroy")
    with Current(gpu):
        bindings.call("cuStreamWaitEvent", LEGACY_STREAM, opened.value, 0)
    return 0
