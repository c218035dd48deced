cimport cython
from libc.stdint cimport int64_t, uintptr_t


ctypedef uintptr_t Handle  # A context, stream, event, function or pool.

cdef enum:
    NOT_READY = 600
    CAPTURE_IMPLICIT = 906

# The driver calls that are made for each tensor.
cdef struct Api:
    int (*get_context)(Handle*) noexcept nogil
    int (*push_context)(Handle) noexcept nogil
    int (*pop_context)(Handle*) noexcept nogil
    int (*sync_context)() noexcept nogil
    int (*record_context)(Handle, Handle) noexcept nogil  # NULL before CUDA 12.5.
    int (*context_wait)(Handle, Handle) noexcept nogil  # The same.
    int (*stream_context)(Handle, Handle*) noexcept nogil
    int (*exchange_capture_mode)(int*) noexcept nogil
    int (*is_capturing)(Handle, int*) noexcept nogil
    int (*query_stream)(Handle) noexcept nogil
    int (*sync_stream)(Handle) noexcept nogil
    int (*wait_event)(Handle, Handle, unsigned) noexcept nogil
    int (*create_event)(Handle*, unsigned) noexcept nogil
    int (*record_event)(Handle, Handle) noexcept nogil
    int (*query_event)(Handle) noexcept nogil
    int (*sync_event)(Handle) noexcept nogil
    int (*pointer_attributes)(unsigned, int*, void**, void*) noexcept nogil
    int (*address_range)(void**, size_t*, void*) noexcept nogil
    int (*export_memory)(void*, void*) noexcept nogil
    int (*allocate)(void**, size_t, Handle, Handle) noexcept nogil
    int (*free)(void*, Handle) noexcept nogil
    int (*allocate_plain)(void**, size_t) noexcept nogil
    int (*free_plain)(void*) noexcept nogil
    int (*copy)(void*, const void*, size_t, Handle) noexcept nogil
    int (*copy_peer)(void*, Handle, const void*, Handle, size_t, Handle) noexcept nogil
    int (*launch)(
        Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
        void**, void**,
    ) noexcept nogil

cdef struct Scope:
    bint pushed
    int capture_mode


@cython.final
cdef class Gpu:
    cdef int index
    cdef Handle context  # The primary one, which every framework uses.
    cdef int64_t total_bytes
    cdef list spare_events


cdef Api api

cdef bint have_driver() except -1
cdef int load_api() except -1
cdef Gpu gpu_at(int index)
cdef int current_gpu() except -1
cdef int check(int status, str action) except -1
cdef int enter_nogil(Handle context, Scope* scope) noexcept nogil
cdef void leave(Scope* scope) noexcept nogil
cdef int drop_beside_captures(list references) except -1
cdef Handle take_event(Gpu gpu) except 0


cdef inline int enter(Gpu gpu, Scope* scope) except -1:
    return check(enter_nogil(gpu.context, scope), "make the GPU's context current")
