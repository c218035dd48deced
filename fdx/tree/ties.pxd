cimport cython

from fdx.core.tensor cimport Tensor


@cython.final
cdef class Ties:
    cdef list leaves, views
    cdef Py_ssize_t* by_object
    cdef Py_ssize_t* by_view
    cdef int bits
    cdef Py_ssize_t same_object(self, Py_ssize_t leaf) noexcept
    cdef Py_ssize_t same_view(self, Py_ssize_t leaf, Tensor tensor) except -1


cdef Ties ties_among(list leaves)
