from fdx.core.tensor cimport Tensor


cdef int refuse_hidden_meaning(object array, Tensor tensor) except -1
