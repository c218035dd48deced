cimport cython
from libc.stdint cimport uint64_t

from fdx.abi.dlpack cimport DLDataType


# A "row" is a dtype's index in the table. Sets of dtypes are bit masks over rows.
cdef enum:
    VECTOR_ROW = 0  # Every type of several lanes that has no row of its own.
    FLOAT4_ROW = 1
    FLOAT4_PAIR_ROW = 2
    UINT8_ROW = 3
    MAX_ROWS = 64


@cython.final
cdef class DType:
    cdef DLDataType dl
    cdef int row
    cdef readonly str name
    cdef bytes buffer_format  # None where PEP 3118 has no code.
    cdef object cached_numpy


cdef int find_row(DLDataType dtype) noexcept nogil
cdef DType dtype_at(int row)
cdef DType dtype_of(DLDataType dtype)
cdef int read_numpy_dtype(object descr, DLDataType* out) except -1
cdef object numpy_dtype_at(int row)
cdef uint64_t rows_named(object names) except? 0
cpdef DType as_dtype(object value)


cdef inline int element_bits(DLDataType dtype) noexcept nogil:
    return <int>dtype.bits * dtype.lanes


cdef inline int element_bytes(DLDataType dtype) noexcept nogil:
    return (element_bits(dtype) + 7) >> 3


cdef inline bint has_row(uint64_t rows, int row) noexcept nogil:
    return (rows >> row) & 1
