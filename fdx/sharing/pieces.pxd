from libc.stdint cimport int64_t

from fdx.core.tensor cimport Tensor


cdef int add_piece(bytearray pieces, Tensor buffer, int block, int64_t offset) except -1
cdef list open_pieces(bytes pieces, list blocks)
