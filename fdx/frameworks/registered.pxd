from fdx.frameworks.base cimport Framework, Reader


cdef class Registered(Framework):
    cdef readonly tuple array_types
    cdef object make_array
    cdef object check
    cdef bint immutable
    cdef bint is_trusted
    cdef object host_view
