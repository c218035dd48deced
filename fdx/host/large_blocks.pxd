from libc.stdint cimport int64_t

from fdx.core.tensor cimport Tensor


cdef char* take_block(Tensor holder, int64_t length) except NULL
