cimport cython


@cython.final
cdef class Structure:
    cdef object root
    cdef readonly list leaves
    cpdef object rebuild(self, list results)
    cpdef object blame(self, Py_ssize_t leaf, object error)


cpdef Structure flatten(object tree)
