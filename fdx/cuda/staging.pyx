"""The pinned buffers that transfers pass through. They are allocated as needed, and then kept."""

cimport cython
from libc.stdint cimport uintptr_t

from fdx.cuda.driver cimport NOT_READY, Gpu, api, gpu_at, take_event

from time import sleep

from fdx.cuda import bindings

cdef enum:
    MAX_SLOTS = (128 << 20) // SLOT_BYTES
    PORTABLE = 1  # Pinned for every GPU.

cdef Slot slots[MAX_SLOTS]
cdef object lock = object()


cdef int take_slots(Slot** taken, int wanted, Gpu gpu) except -1:
    """Take between one and `wanted`, and return how many. Call within a scope."""
    cdef int index, count = 0
    while True:
        with cython.critical_section(lock):
            # A buffer behind a late stream would hold up this transfer, so those come last.
            count = take_some(taken, wanted, True) or take_some(taken, wanted, False)
        if count:
            break
        sleep(0.0002)
    try:
        for index in range(count):
            fit_slot(taken[index], gpu)
    except BaseException:
        return_slots(taken, count)
        raise
    return count


cdef int take_some(Slot** taken, int wanted, bint only_idle) noexcept:
    cdef int index, count = 0
    for index in range(MAX_SLOTS):
        if not slots[index].taken and not (only_idle and poll_slot(&slots[index]) == NOT_READY):
            slots[index].taken, taken[count] = True, &slots[index]
            count += 1
            if count == wanted:
                break
    return count


cdef void return_slots(Slot** taken, int count) noexcept:
    cdef int index
    with cython.critical_section(lock):
        for index in range(count):
            taken[index].taken = False


cdef int fit_slot(Slot* slot, Gpu gpu) except -1:
    if slot.buffer == NULL:
        slot.buffer = <char*><uintptr_t>int(bindings.call("cuMemHostAlloc", SLOT_BYTES, PORTABLE))
    if slot.event and slot.gpu != gpu.index:
        with nogil:
            await_slot(slot)
        gpu_at(slot.gpu).spare_events.append(slot.event)
        slot.event = 0
    if not slot.event:
        slot.event, slot.gpu = take_event(gpu), gpu.index
    return 0


cdef int poll_slot(Slot* slot) noexcept nogil:
    """0 once the GPU has finished with the buffer; else NOT_READY, or an error."""
    cdef int status = api.query_event(slot.event) if slot.pending else 0
    slot.pending = status == NOT_READY
    return status


cdef int await_slot(Slot* slot) noexcept nogil:
    cdef int status = api.sync_event(slot.event) if slot.pending else 0
    slot.pending = False
    return status
