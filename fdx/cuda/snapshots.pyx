"""Keeping what the program does after a copy was queued from reaching that copy."""

from fdx.core.later cimport later
from fdx.core.stream cimport ANY_STREAM, OTHER_CONTEXT, Stream, handle_here, new_stream, same_stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.driver cimport Gpu, Handle, Scope, api, check, enter, gpu_at, leave
from fdx.cuda.memory cimport DEVICE, memory_kind
from fdx.cuda.streams cimport (
    CAPTURING, capture_state, capturing_stream, mark, order, reachable, synchronize,
)


cdef bint hold_back_writers(list sources, Stream reader) except -1:
    """Make later writes to `sources` wait for the reads that were just queued on `reader`.

    Each source was handed over to `reader`. Writes come on its library's stream, or on the current
    stream of a framework that shares it. Holding back every stream each time would stall unrelated
    work, and end a graph capture on another thread. Return whether all were held back anyway.
    """
    cdef Gpu gpu = gpu_at(reader.device)
    cdef Tensor source
    cdef Stream writer
    cdef Scope scope
    cdef bint unknown = False, out_of_reach = False
    cdef list writers = later().current_streams((<Tensor>sources[0]).dl.device.device_id)
    for source in sources:
        writer = source.ready.writer
        if source.layout.size and (writer is OTHER_CONTEXT or memory_kind(source) != DEVICE):
            out_of_reach = True  # The host, too, can write to managed and pinned memory.
        elif writer is ANY_STREAM or writer is not None and reachable(writer) is None:
            unknown = True
        elif writer is not None:
            writers.append(writer)
    reader = new_stream(handle_here(reader), reader.device, True, None)  # It was just in use.
    enter(gpu, &scope)
    try:
        if capture_state(reader) == CAPTURING:
            # The copy runs at each replay. Another stream would be drawn into the capture.
            order_each(reader, writers, True)
            return False
        if out_of_reach or unknown and (
            api.context_wait == NULL or capturing_stream(gpu.index) is not None
        ):
            synchronize(reader.handle)
        elif unknown:
            order_context(reader, gpu_at((<Tensor>sources[0]).dl.device.device_id))
        else:
            order_each(reader, writers, False)
        return out_of_reach or unknown
    finally:
        leave(&scope)


cdef int order_each(Stream reader, list writers, bint only_capturing) except -1:
    cdef list done = [reader]
    cdef Stream writer, earlier
    for writer in writers:
        for earlier in done:
            if same_stream(writer, earlier):
                break
        else:
            if not only_capturing or capture_state(writer) == CAPTURING:
                order(reader, writer, reader.device)
            done.append(writer)
    return 0


cdef int order_context(Stream reader, Gpu writers_gpu) except -1:
    cdef Gpu gpu = gpu_at(reader.device)
    cdef Handle event = mark(gpu, reader)
    cdef int status = api.context_wait(writers_gpu.context, event)
    gpu.spare_events.append(event)
    return check(status, "make the GPU's streams wait for a copy")
