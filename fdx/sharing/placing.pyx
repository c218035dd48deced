"""Plain tensors as a manifest that another process can open, after copying those that need it.

A manifest is three lists: tickets for blocks of memory; events to wait for; and each buffer's
ticket, offset and outline. They hold plain tuples, since a class is slow to pickle.
"""

from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice
from fdx.core.filling cimport view_of
from fdx.core.layout cimport is_addressable, is_dense, on_gpu
from fdx.core.stream cimport LEGACY_STREAM
from fdx.core.tensor cimport Tensor, byte_count, device_object, read_device
from fdx.core.views cimport blank_in
from fdx.cuda.handover cimport hand_to_host
from fdx.sharing cimport gpu_memory, host_memory

from fdx import tree
from fdx.errors import CopyRequiredError, UnsupportedDeviceError
from fdx.exchange.copying import copy_into
from fdx.exchange.creation import empty
from fdx.sharing.blocks import outline, view_in
from fdx.sharing.errors import SharingError

cdef enum:
    LEAST_ALIGNMENT = 256
    PAGE = 4096
    # Copies share blocks, since each block costs a mapping. A copy that is kept holds its block.
    BLOCK_BYTES = 1 << 20
    BLOCKS = 16  # Unless that would make more than about this many.


def place(list buffers, copy, blame):
    """The manifest, the buffers as they are offered, and what else it needs kept.

    blame(index, error) gives the error to raise for a buffer.
    """
    cdef list held = [], found = [], pieces = []
    cdef dict known = {}, to_copy = {}, tickets = {}
    cdef Py_ssize_t index
    cdef Tensor buffer
    buffers = on_legacy_stream(buffers)
    for index, buffer in enumerate(buffers):
        try:
            found.append(ticket_in_place(buffer, copy, known, held))
        except Exception as error:
            raise blame(index, error)
        if found[index] is None:
            to_copy.setdefault(gpu_of(buffer), []).append(index)
    for gpu, indexes in to_copy.items():
        copy_to_blocks(buffers, indexes, gpu)
        for index in indexes:
            found[index] = ticket_for(buffers[index], known, held)
            if found[index] is None:
                raise SharingError("CUDA IPC is not available on this system; pickle the Tensor")

    cdef set gpus = set()
    for index, buffer in enumerate(buffers):
        ticket, start = found[index]
        offset = <uintptr_t>buffer.dl.data - start if buffer.layout.size else 0
        pieces.append((tickets.setdefault(ticket, len(tickets)), offset, outline(buffer)))
        if on_gpu(buffer.dl.device) and buffer.layout.size:
            gpus.add(gpu_of(buffer))
    events = []
    for gpu in gpus:
        events.append(gpu_memory.mark_writes(gpu, held))
    return (list(tickets), list(filter(None, events)), pieces), buffers, held


def open_buffers(tuple manifest, lease):
    cdef list blocks = [], buffers = []
    tickets, events, pieces = manifest
    for ticket in tickets:
        if ticket[0] == "empty":
            blocks.append(empty(0, "uint8", device=ticket[1]))
        elif ticket[0] == "host":
            blocks.append(host_memory.open_ticket(ticket[1]))
        else:
            blocks.append(gpu_memory.open_ticket(ticket, lease))
    for uuid, event in events:
        gpu_memory.follow_writes(uuid, event)
    for block, offset, description in pieces:
        buffers.append(view_in(blocks[block], offset, description, False))
    return buffers


def allocate(int64_t nbytes, device):
    cdef DLDevice place
    read_device(device, &place)
    require_reachable(place)
    if not on_gpu(place):
        return host_memory.allocate(nbytes)
    return gpu_memory.allocate(nbytes, empty(0, "uint8", device=device).device.device_id)


cdef inline int gpu_of(Tensor buffer) noexcept:
    return buffer.dl.device.device_id if on_gpu(buffer.dl.device) else -1


cdef int require_reachable(DLDevice device) except -1:
    if not is_addressable(device):
        raise UnsupportedDeviceError(
            f"fdx shares host and CUDA memory, not {device_object(device)}; move it to the CPU"
        )
    return 0


cdef list on_legacy_stream(list buffers):
    """Host data is ready at once."""
    cdef list on_gpus = [], ready = []
    cdef Tensor buffer
    for buffer in buffers:
        if on_gpu(buffer.dl.device):
            on_gpus.append(buffer)
    ordered = iter(tree.from_dlpack(on_gpus, stream=LEGACY_STREAM) if on_gpus else ())
    for buffer in buffers:
        ready.append(next(ordered) if on_gpu(buffer.dl.device) else hand_to_host(buffer))
    return ready


cdef tuple ticket_for(Tensor buffer, dict known, list held):
    if on_gpu(buffer.dl.device):
        return gpu_memory.ticket_for(buffer, known, held)
    return host_memory.ticket_for(buffer)


cdef tuple ticket_in_place(Tensor buffer, object copy, dict known, list held):
    """None if the buffer must be copied."""
    if buffer.layout.size == 0:
        return ("empty", str(buffer.origin.uuid) if on_gpu(buffer.dl.device) else None), 0
    require_reachable(buffer.dl.device)
    found = None if copy else ticket_for(buffer, known, held)
    if found is None and copy is False:
        raise CopyRequiredError(
            "this memory is private to the process, and copy=False forbids copying it; "
            "allocate it with fdx.sharing.empty"
        )
    return found


cdef int copy_to_blocks(list buffers, list indexes, int gpu) except -1:
    """Replace those buffers, which are all on one device, with copies that can be shared."""
    cdef int64_t total = 0, filled = 0, start, alignment
    cdef list blocks = [], members = []
    cdef Tensor buffer
    for index in indexes:
        total += min(byte_count(<Tensor>buffers[index]), <int64_t>1 << 46)
    for index in indexes:
        buffer = buffers[index]
        # A description may promise an alignment, so a copy keeps that of its source.
        alignment = <uintptr_t>buffer.dl.data | PAGE
        alignment = max(alignment & -alignment, <int64_t>LEAST_ALIGNMENT)
        start = (filled + alignment - 1) & -alignment
        if members and byte_count(buffer) > max(total // BLOCKS, <int64_t>BLOCK_BYTES) - start:
            blocks.append((filled, members))
            members, start = [], 0
        members.append((index, start))
        filled = start + byte_count(buffer)
    blocks.append((filled, members))
    return fill(buffers, blocks, gpu)


cdef int fill(list buffers, list blocks, int gpu) except -1:
    cdef list copies = [], sources = [], ends = []
    cdef Tensor block, place, source
    cdef int64_t start
    for nbytes, members in blocks:
        block = host_memory.allocate(nbytes) if gpu < 0 else gpu_memory.allocate(nbytes, gpu)
        for index, start in members:
            source, place = buffers[index], view_of(block)
            place.dl.data = <char*>block.dl.data + start
            # Alone, a large buffer is filled sooner by several threads through its mapping.
            if gpu >= 0 or not is_dense(&source.dl, &source.layout) or (
                len(blocks) == 1 and nbytes > BLOCK_BYTES
            ):
                buffers[index] = copy_into(place, source)
            else:
                buffers[index] = blank_in(place, source)
                copies.append(buffers[index])
                sources.append(source)
        ends.append(len(copies))
    return host_memory.fill_blocks(copies, sources, ends) if copies else 0
