"""NumPy, through its C API."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU
from fdx.core.dtypes cimport numpy_dtype_at, read_numpy_dtype, rows_named
from fdx.core.host cimport as_ndarray
from fdx.core.layout cimport BYTE_STRIDES, NEGATIVE_STRIDES, PADDED, READ_ONLY, SWAPPED
from fdx.core.tensor cimport Tensor, describe, new_tensor
from fdx.frameworks.base cimport Framework, Reader, Request

import numpy as np

from fdx.core.dtypes import ML_DTYPES_NAMES, NUMPY_NAMES
from fdx.errors import HiddenMeaningError, UnsupportedDTypeError, type_name

cnp.import_array()

cdef enum:
    WARN_ON_WRITE = -0x80000000  # The flag of broadcast_arrays' results, whose elements overlap.


cdef inline Tensor read_ndarray(cnp.ndarray array, uint32_t traits):
    cdef DLTensor view
    cdef int flags = cnp.PyArray_FLAGS(array)
    view.data, view.byte_offset = cnp.PyArray_DATA(array), 0
    view.device = DLDevice(kDLCPU, 0)
    view.ndim = cnp.PyArray_NDIM(array)
    view.shape = <int64_t*>cnp.PyArray_DIMS(array)
    view.strides = <int64_t*>cnp.PyArray_STRIDES(array)
    read_numpy_dtype(<object>cnp.PyArray_DESCR(array), &view.dtype)
    if not flags & cnp.NPY_ARRAY_WRITEABLE or flags & WARN_ON_WRITE:
        traits |= READ_ONLY
    if not cnp.PyArray_ISNOTSWAPPED(array):
        traits |= SWAPPED
    cdef Tensor tensor = new_tensor(array)
    describe(tensor, &view, traits | BYTE_STRIDES | PADDED)
    return tensor


@cython.final
cdef class NumPy(Framework):
    def __init__(self):
        self.name = "numpy"
        self.accepts.conditional_dtypes = rows_named(ML_DTYPES_NAMES)
        self.accepts.dtypes = rows_named(NUMPY_NAMES) | self.accepts.conditional_dtypes
        self.accepts.traits = READ_ONLY | PADDED | NEGATIVE_STRIDES | BYTE_STRIDES | SWAPPED
        self.accepts.gaps = self.accepts.host = True
        self.accepts.host_alignment = 1

    cdef Tensor read(self, object array, Request* request):
        if not cnp.PyArray_CheckExact(array):
            refuse_masked(array)
        return read_ndarray(<cnp.ndarray>array, 0)

    cdef bint is_native(self, object array) except -1:
        return cnp.PyArray_CheckExact(array)

    cdef int device_of(self, object array, DLDevice* out) except -1:
        out[0] = DLDevice(kDLCPU, 0)
        return 0

    cdef int check_dtype(self, Tensor tensor) except -1:
        if numpy_dtype_at(tensor.layout.row) is None and tensor.dl.dtype.lanes == 1:
            raise UnsupportedDTypeError(f"this ml_dtypes has no {tensor.dtype}; upgrade it")
        return 0

    cdef object build(self, Tensor tensor, DLDevice device):
        return as_ndarray(tensor, numpy_dtype_at(tensor.layout.row))


@cython.final
cdef class ScalarReader(Reader):
    cdef Tensor read(self, object array, Request* request):
        # A scalar is immutable, so a write to this stand-in would reach nothing.
        return read_ndarray(np.asarray(array), READ_ONLY)


cdef int refuse_masked(object array) except -1:
    if hasattr(array, "_mask") and np.ma.is_masked(array):
        raise HiddenMeaningError(
            f"this {type_name(array)} has masked values, and the mask cannot cross; "
            "use .filled(value), or .data to ignore it"
        )
    return 0


framework = NumPy()
scalar_reader = ScalarReader()
