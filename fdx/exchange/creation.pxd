from fdx.core.tensor cimport Tensor


cdef Tensor allocate(object shape, object dtype, object device, object like, int traits)
