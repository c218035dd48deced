cdef object literal_values(object literal)
