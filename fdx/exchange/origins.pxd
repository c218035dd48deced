from fdx.core.tensor cimport Tensor


cdef object origin_of_tensor(Tensor tensor)
