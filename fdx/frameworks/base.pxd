from libc.stdint cimport uint32_t, uint64_t

from fdx.abi.dlpack cimport DLDevice, DLTensor
from fdx.core.request cimport ALWAYS, IF_NEEDED, NEVER, Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor


cdef enum:
    ELEMENT_ALIGNED = 0  # As an alignment: the size of one element.

# What a consumer can take without a copy.
cdef struct Accepts:
    uint64_t dtypes  # Rows of the dtype table.
    uint64_t conditional_dtypes  # Ask Framework.check_dtype each time.
    uint64_t copied_dtypes  # It builds these from padded host data, by a copy of its own.
    uint32_t traits
    bint gaps  # Strides that skip or repeat elements.
    bint row_major  # It takes no other order of the axes.
    bint copies  # Its builder makes a copy of its own, before it returns.
    int host_alignment
    int gpu_alignment
    bint host
    bint gpu
    # It takes its arrays never to change, and may overwrite one that is donated. Unless the caller
    # says copy=False, it shares only row-major memory that nobody else can write to or needs.
    bint constant
    bint copies_on_write  # It can share read-only host memory until something writes to it.
    bint strict_booleans  # It computes wrongly with a byte that is neither 0 nor 1.
    bint any_label  # It keeps any DLDevice as it is. Frameworks know only CPU and CUDA.


cdef class Reader:
    cdef bint is_framework
    cdef Tensor read(self, object array, Request* request)
    cdef int note_write(self, object array) except -1


cdef class Framework(Reader):
    cdef readonly str name
    cdef Accepts accepts
    cdef bint is_native(self, object array) except -1
    cdef bint is_traced(self, object array) except -1
    cdef int device_of(self, object array, DLDevice* out) except -1
    cdef bint is_on(self, object array, DLDevice device) except -1
    cdef int check_dtype(self, Tensor tensor) except -1
    cdef bint uses_cuda(self) except -1
    cdef int current_gpu(self) except -1
    cpdef Stream current_stream(self, int device)
    cdef bint is_observed(self) except -1
    cdef object allocate(self, Tensor blank)
    cdef object build(self, Tensor tensor, DLDevice device)
    cdef object build_copy_on_write(self, Tensor tensor, DLDevice device)


cdef Stream requested_stream(Request* request, int device)
cdef object allocate_from(Framework consumer, Tensor blank)
cdef object allocate_for(Framework consumer, Tensor blank, Stream stream)
cdef Tensor defer(const DLTensor* view, str reason, object compute)
cdef Tensor from_byte_strides(
    object owner, void* data, DLDevice device, object descr, object shape, object strides,
    bint readonly,
)
cdef Tensor fill_in_bytes(Tensor tensor, DLTensor* view, object descr, uint32_t traits)


cdef inline Stream source_stream(Framework source, Request* request, int device):
    if request.source_stream != NULL and (<Stream>request.source_stream).device == device:
        return <Stream>request.source_stream
    return source.current_stream(device)


cdef inline bint may_share(Request* request) noexcept:
    """Whether the result can be a lasting view of a source that is writable."""
    if request.dry_run or request.for_one_call or request.copy == ALWAYS:
        return False
    return request.copy == NEVER or not (<Framework>request.consumer).accepts.constant


cdef inline bint copies_now(Request* request) noexcept:
    """Whether a reader that must copy may just do so, instead of leaving it to the route."""
    return request.copy == IF_NEEDED and not request.dry_run
