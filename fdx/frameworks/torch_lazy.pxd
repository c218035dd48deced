from fdx.core.tensor cimport Tensor


cdef Tensor resolve_small(object array)
