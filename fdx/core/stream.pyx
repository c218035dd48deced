"""The name of a CUDA stream, with what is known of its lifetime. Nothing here calls CUDA."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uintptr_t


@cython.final
@cython.freelist(8)
cdef class Stream:
    pass


cdef Stream new_stream(uintptr_t handle, int device, bint durable, object keeper):
    """Handle 0, which frameworks use for the legacy default stream, becomes 1."""
    cdef Stream stream = Stream.__new__(Stream)
    stream.handle = handle or LEGACY_STREAM
    stream.device = device
    stream.durable = durable or handle <= PER_THREAD_STREAM
    stream.keeper = keeper
    if handle == PER_THREAD_STREAM:
        stream.thread = PyThread_get_thread_ident()
    return stream


cdef uintptr_t handle_here(Stream stream) noexcept:
    """A handle that stands for the stream on the calling thread.

    Another thread's per-thread stream has no name, but the legacy stream synchronises with it.
    """
    if stream.thread and stream.thread != <unsigned long>PyThread_get_thread_ident():
        return LEGACY_STREAM
    return stream.handle
