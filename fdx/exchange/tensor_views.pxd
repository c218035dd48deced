cdef object index(tensor, key)
cdef object reshape(tensor, tuple shape)
cdef object transpose(tensor, tuple axes)
