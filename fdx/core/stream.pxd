cimport cython
from libc.stdint cimport uintptr_t


cdef enum:
    LEGACY_STREAM = 1
    PER_THREAD_STREAM = 2


@cython.final
cdef class Stream:
    cdef uintptr_t handle
    cdef int device
    cdef bint durable  # The handle stays valid for as long as this object lives.
    cdef object keeper  # Whatever would destroy the stream when it is freed.
    cdef unsigned long thread  # Whose per-thread stream this is.
    # In Tensor.ready, the stream of the array's own library, if the data was handed on from it.
    cdef Stream writer


# Stand-ins for a writer: an unknown stream of the GPU's primary context, or of another context.
cdef Stream ANY_STREAM, OTHER_CONTEXT


cdef Stream new_stream(uintptr_t handle, int device, bint durable, object keeper)
cdef Stream with_writer(Stream stream, Stream writer)
cdef uintptr_t handle_here(Stream stream) noexcept


cdef inline Stream legacy_stream(int device):
    return new_stream(LEGACY_STREAM, device, True, None)


cdef inline bint same_stream(Stream a, Stream b) noexcept:
    return a.handle == b.handle and a.device == b.device and a.thread == b.thread
