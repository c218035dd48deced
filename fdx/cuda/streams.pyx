"""Ordering between CUDA streams, and between a stream and the host."""

from libc.stdint cimport uintptr_t

from fdx.core.later cimport later
from fdx.core.stream cimport (
    LEGACY_STREAM, PER_THREAD_STREAM, Stream, handle_here, legacy_stream, new_stream, same_stream,
    with_writer,
)
from fdx.cuda.driver cimport (
    CAPTURE_IMPLICIT, Gpu, Handle, Scope, api, check, enter, enter_nogil, gpu_at, have_driver,
    leave, take_event,
)

from operator import index

from fdx.cuda import bindings
from fdx.errors import StreamError, type_name

cdef enum:
    LOWEST_ADDRESS = 4096  # A real handle is a pointer, and the driver would follow a wrong one.

cdef dict tripwires = {}


cdef Stream read_stream(object value, int device):
    """The Stream for a handle or a stream object. The caller deals with None and -1."""
    if hasattr(value, "__index__") and not isinstance(value, bool):
        return read_handle(index(value), device)
    if hasattr(value, "__cuda_stream__"):
        answer = value.__cuda_stream__
        _, handle = answer() if callable(answer) else answer
    else:
        handle = None
        for name in ("cuda_stream", "ptr", "native_handle"):
            handle = getattr(value, name, None) if handle is None else handle
    if not isinstance(handle, int):
        raise StreamError(
            f"stream is a {type_name(value)}; give a handle, a torch or CuPy stream, "
            "or an object with __cuda_stream__"
        )
    # An ExternalStream only borrows its handle, so keeping it would keep nothing alive.
    return new_stream(handle, device, type(value).__name__ != "ExternalStream", value)


cdef Stream read_handle(object handle, int device):
    if handle == 0:
        raise StreamError(
            "stream 0 is ambiguous on CUDA; give 1 for the legacy default stream, "
            "2 for the per-thread one, or the stream object"
        )
    if not 0 < handle < 2**64 or 2 < handle < LOWEST_ADDRESS and have_driver():
        raise StreamError(f"stream {handle} is not -1, 1, 2 or a CUDA stream's handle")
    cdef Stream raw = new_stream(<uintptr_t>handle, device, False, None)
    return reachable(raw) or raw


cdef bint await_other_context(Stream stream, Handle memory_context, int device) except -1:
    """If a stream that is alive now is not the primary context's, wait for it and return True.

    None stands for every stream of the memory's context. fdx's events reach only the primary one.
    """
    cdef Handle context = memory_context, handle = 0 if stream is None else stream.handle
    cdef Scope scope
    if handle > PER_THREAD_STREAM:
        check(api.stream_context(handle, &context), "find a stream's context")
    if context == 0 or context == gpu_at(device).context:
        return False
    check(enter_nogil(context, &scope), "make a stream's context current")
    try:
        synchronize(handle)
    finally:
        leave(&scope)
    return True


cdef Stream reachable(Stream stream):
    """The same stream, if its handle is certainly valid now; else None."""
    cdef Stream current, found = None
    if stream is None or stream.durable:
        return stream
    for current in later().current_streams(stream.device):
        if current.handle == stream.handle and (found is None or current.durable):
            found = current
    return found


cdef Stream work_stream(Stream wanted, Stream ready, int device):
    """Where to queue work on a GPU: the one place that decides.

    That is `wanted`, which the caller has just named; else the stream on which the data is `ready`,
    if its handle is still valid; else the legacy default stream, which can always be used.
    """
    cdef Stream stream = wanted if wanted is not None else reachable(ready)
    if stream is None or stream.device != device or handle_here(stream) != stream.handle:
        return legacy_stream(device)
    return with_writer(stream, None)


cdef Capture capture_state(Stream stream) noexcept:
    """Call within a scope, as for mark()."""
    cdef int active = 0
    if api.is_capturing(handle_here(stream), &active) == CAPTURE_IMPLICIT:
        return BESIDE_CAPTURE
    return CAPTURING if active else NOT_CAPTURING


cdef Stream capturing_stream(int device):
    """A framework's current stream that is capturing. A context-wide call would break it."""
    for stream in later().current_streams(device):
        if capture_state(stream) == CAPTURING:
            return stream
    return None


cdef Handle mark(Gpu gpu, Stream stream) except 0:
    """An event after the work now queued on the stream, or with None, on every stream."""
    cdef Handle event = take_event(gpu)
    cdef int status
    if stream is not None:
        status = api.record_event(event, handle_here(stream))
    elif api.record_context != NULL:
        status = api.record_context(gpu.context, event)
    else:
        with nogil:
            status = api.sync_context() or api.record_event(event, LEGACY_STREAM)
    if status:
        gpu.spare_events.append(event)
    check(status, "record an event")
    return event


cdef bint order(Stream before, Stream after, int device) except -1:
    """Make `after` wait for `before`, a stream of `device`; None stands for all of them.

    Return whether `after` is capturing once that is done.
    """
    cdef Gpu source = gpu_at(device), target = gpu_at(after.device)
    cdef Scope outer, inner
    cdef Capture before_state, after_state
    cdef Handle event
    enter(target, &outer)
    try:
        after_state = capture_state(after)
        enter(source, &inner)
        try:
            before = reachable(before) or capturing_stream(device)
            before_state = NOT_CAPTURING if before is None else capture_state(before)
            if before_state == BESIDE_CAPTURE or before is not None and same_stream(before, after):
                return after_state == CAPTURING
            if before_state == NOT_CAPTURING and after_state != NOT_CAPTURING:
                # A graph cannot wait for work outside it. It runs later, so the host waits now.
                if before is not None:
                    synchronize(handle_here(before))
                return after_state == CAPTURING
            event = mark(source, before)
        finally:
            leave(&inner)
        try:
            if before_state == CAPTURING and after.handle == LEGACY_STREAM:
                if after_state == NOT_CAPTURING:
                    arm_tripwire(target, event)
                return False
            check(api.wait_event(handle_here(after), event, 0), "order two streams")
        finally:
            source.spare_events.append(event)
        return before_state == CAPTURING
    finally:
        leave(&outer)


def order_handles(uintptr_t before, uintptr_t after, int device):
    """order() for two streams that are known to be alive."""
    order(new_stream(before, device, True, None), new_stream(after, device, True, None), device)


cdef int arm_tripwire(Gpu gpu, Handle captured_event) except -1:
    """The legacy stream cannot join a capture: its kernels would run once, and never replay.

    With a blocking stream in the capture, CUDA refuses such a launch instead.
    """
    if gpu.index not in tripwires:
        tripwires[gpu.index] = int(bindings.call("cuStreamCreate", 0))
    synchronize(LEGACY_STREAM)  # The last chance, for data that comes back from it.
    return check(api.wait_event(tripwires[gpu.index], captured_event, 0), "join a graph capture")


cdef int synchronize(Handle stream) except -1:
    cdef int status
    with nogil:
        status = api.sync_stream(stream) if stream else api.sync_context()
    return check(status, "wait for the GPU")


cdef int refuse_in_capture(Stream stream, str action) except -1:
    """Call within a scope."""
    if capture_state(stream) != NOT_CAPTURING:
        raise StreamError(
            f"cannot {action} during a CUDA graph capture, because a replay would not repeat it; "
            "do it before or after the capture"
        )
    return 0


cdef int wait_on_host(Stream stream, int device) except -1:
    """Block until the stream's work is done; None stands for every stream of the device."""
    cdef Scope scope
    if not have_driver():
        return 0
    enter(gpu_at(device), &scope)
    try:
        stream = reachable(stream) or capturing_stream(device)
        if stream is not None:
            refuse_in_capture(stream, "hand GPU results to the host")
        return synchronize(0 if stream is None else handle_here(stream))
    finally:
        leave(&scope)
