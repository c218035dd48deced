from fdx.core.tensor cimport Tensor


cdef Tensor new_tensor(object owner)
