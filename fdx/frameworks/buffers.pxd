from fdx.core.tensor cimport Tensor


cdef Tensor read_buffer(object array, int flags, bint watched)
