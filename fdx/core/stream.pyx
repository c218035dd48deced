"""The name of a CUDA stream, with what is known of its lifetime. Nothing here calls CUDA."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t

from fdx.core.portable cimport fetch_add


cdef extern from "portable.h":
    """
    static FDX_THREAD_LOCAL int64_t fdx_thread_number;
    """
    int64_t thread_number "fdx_thread_number"


cdef int64_t numbered_threads = 0


@cython.final
@cython.freelist(8)
cdef class Stream:
    pass


ANY_STREAM, OTHER_CONTEXT = Stream.__new__(Stream), Stream.__new__(Stream)


cdef inline unsigned long this_thread() noexcept:
    """Never 0, and never reused, as the system's thread ids are."""
    global thread_number
    if thread_number == 0:
        thread_number = fetch_add(&numbered_threads, 1) + 1
    return thread_number


cdef Stream new_stream(uintptr_t handle, int device, bint durable, object keeper):
    """Handle 0, which frameworks use for the legacy default stream, becomes 1."""
    cdef Stream stream = Stream.__new__(Stream)
    stream.handle = handle or LEGACY_STREAM
    stream.device = device
    stream.durable = durable or handle <= PER_THREAD_STREAM
    stream.keeper = keeper
    if handle == PER_THREAD_STREAM:
        stream.thread = this_thread()
    return stream


cdef Stream with_writer(Stream stream, Stream writer):
    if stream.writer is writer:
        return stream
    cdef Stream twin = new_stream(stream.handle, stream.device, stream.durable, stream.keeper)
    twin.thread, twin.writer = stream.thread, writer
    return twin


cdef uintptr_t handle_here(Stream stream) noexcept:
    """A handle that stands for the stream on the calling thread.

    Another thread's per-thread stream has no name, but the legacy stream synchronises with it.
    """
    if stream.thread and stream.thread != this_thread():
        return LEGACY_STREAM
    return stream.handle
