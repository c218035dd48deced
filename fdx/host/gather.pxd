from libc.stdint cimport int64_t

from fdx.core.layout cimport MAX_AXES
from fdx.core.tensor cimport Tensor


cdef enum:
    SMALL_COPY = 1 << 16  # Below this, releasing the GIL costs more than the copy.

cdef struct Axis:
    int64_t extent
    int64_t stride  # In bytes.

# How to read a tensor in the order of blank_like(tensor), whatever its dtype.
cdef struct Gather:
    char* source
    int64_t count  # Of words.
    unsigned word  # Bytes: 1, 2, 4, 8 or 16.
    unsigned ndim  # At least 1.
    unsigned swap  # The bytes of each number whose order to reverse, or 0.
    Axis axes[MAX_AXES + 1]  # The innermost first.


cdef void plan_gather(Gather* plan, Tensor source, bint aligned) noexcept
cdef void gather_bytes(const Gather* plan, char* out, int64_t start, int64_t length) noexcept nogil
cdef int tile_axis(const Gather* plan) noexcept nogil
cdef void gather_all(const Gather* plan, char* out) noexcept
