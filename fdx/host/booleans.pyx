"""Booleans whose byte is neither 0 nor 1. Pillow writes 255 for true, which XLA adds up as -1."""

from libc.stdint cimport int64_t, uint8_t

from fdx.core.tensor cimport Tensor


cdef bint has_odd_booleans(Tensor tensor) noexcept:
    """For dense host memory."""
    cdef const uint8_t* data = <uint8_t*>tensor.dl.data
    cdef int64_t index, count = tensor.layout.size
    cdef uint8_t seen = 0
    for index in range(count):
        seen |= data[index]
    return seen > 1


cdef void tidy_booleans(Tensor tensor) noexcept:
    """For a new host copy."""
    cdef uint8_t* data = <uint8_t*>tensor.dl.data
    cdef int64_t index, count = tensor.layout.size
    for index in range(count):
        data[index] = data[index] != 0
