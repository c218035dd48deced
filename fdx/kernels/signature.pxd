cimport cython
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from fdx.kernels.parameters cimport ANY, Binding, Parameter


cdef enum:
    MAX_ARGUMENTS = 256
    MAX_NAMES = 512


@cython.final
cdef class Signature:
    cdef void* entry  # The vectorcall function.
    cdef int count, slot_count
    cdef tuple parameters
    cdef dict positions
    cdef tuple slot_names
    cdef readonly object args


cdef int admit_all(Signature self, PyObject** arrays, object stream, PyObject** tensors) except -1


cdef inline Parameter parameter_at(Signature self, Py_ssize_t position):
    return <Parameter>PyTuple_GET_ITEM(self.parameters, position)


cdef inline void unbind(Signature self, Binding* bindings) noexcept:
    cdef int slot
    for slot in range(self.slot_count):
        bindings[slot].argument = ANY
