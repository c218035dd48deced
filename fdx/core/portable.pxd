from cpython.ref cimport PyObject
from libc.stdint cimport int64_t


cdef extern from "portable.h" nogil:
    bint mul_overflows "fdx_mul_overflows"(int64_t a, int64_t b, int64_t* out)
    bint add_overflows "fdx_add_overflows"(int64_t a, int64_t b, int64_t* out)
    int64_t fetch_add "fdx_fetch_add"(int64_t* place, int64_t amount)
    void decref_anywhere "fdx_decref_anywhere"(PyObject* reference)
    Py_ssize_t reference_count "Py_REFCNT"(PyObject* reference)
