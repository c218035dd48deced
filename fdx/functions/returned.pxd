from cpython.ref cimport PyObject

from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor


cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT"(PyObject*)


cdef Tensor read_result(object program, object value, Py_ssize_t index, Request* request)
cdef bint is_unshared(list values, Py_ssize_t index) except -1
