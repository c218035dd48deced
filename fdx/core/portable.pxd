from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t


cdef extern from "portable.h" nogil:
    const bint FREE_THREADED "FDX_FREE_THREADED"
    bint mul_overflows "fdx_mul_overflows"(int64_t a, int64_t b, int64_t* out)
    bint add_overflows "fdx_add_overflows"(int64_t a, int64_t b, int64_t* out)
    int64_t fetch_add "fdx_fetch_add"(int64_t* place, int64_t amount)
    int64_t exchange "fdx_exchange"(int64_t* place, int64_t value)
    int64_t load_shared "fdx_load_shared"(int64_t* place)
    void decref_anywhere "fdx_decref_anywhere"(PyObject* reference)
    Py_ssize_t reference_count "Py_REFCNT"(PyObject* reference)
    uint16_t swap16 "fdx_swap16"(uint16_t value)
    uint32_t swap32 "fdx_swap32"(uint32_t value)
    uint64_t swap64 "fdx_swap64"(uint64_t value)
    const bint HAS_TRANSPOSE "FDX_HAS_TRANSPOSE"
    void transpose4 "fdx_transpose4"(char* out, int64_t out_pitch, const char* rows, int64_t pitch)
    void pause "fdx_pause"()
    void keep_off_this_core "fdx_keep_off_this_core"(unsigned long thread, int* avoided)
    ctypedef struct FloatMode "FDXFloatMode":
        pass
    void enter_ieee_mode "fdx_enter_ieee_mode"(FloatMode* saved)
    void leave_ieee_mode "fdx_leave_ieee_mode"(FloatMode* saved)
    const char* library_of "fdx_library_of"(void* function)
