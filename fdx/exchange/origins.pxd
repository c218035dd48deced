cdef object origin_of_tensor(source)
