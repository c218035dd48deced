"""NumPy, through its C API."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from fdx.abi.dlpack cimport DLDataType, DLDevice, DLTensor, kDLBool, kDLCPU
from fdx.core.dtypes cimport find_row, numpy_dtype_at, read_numpy_dtype, rows_named
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport (
    BACKS_NDARRAY, BYTE_STRIDES, NEGATIVE_STRIDES, NUMPY_ONLY, PADDED, READ_ONLY, SCATTERED,
    SWAPPED, Layout, measure_small,
)
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework, Reader, fill_in_bytes
from fdx.frameworks.hidden cimport refuse_hidden_meaning
from fdx.frameworks.wrappers cimport hold_mapping, may_be_mapped
from fdx.host.copies cimport as_ndarray
from fdx.host.gather cimport SMALL_COPY

import numpy as np

from fdx.core.dtypes import ML_DTYPES_NAMES, NUMPY_NAMES
from fdx.errors import UnsupportedDTypeError

cnp.import_array()

cdef enum:
    WARN_ON_WRITE = -0x80000000  # The flag of broadcast_arrays' results, whose elements overlap.
    BUILTIN_TYPES = 32

cdef struct Builtin:
    void* descr  # NumPy's one instance, which has this machine's byte order.
    DLDataType dtype
    int row
    int shift  # From bytes to elements.

cdef Builtin builtins[BUILTIN_TYPES]


cdef int note_builtin(cnp.dtype descr) except -1:
    cdef Builtin* builtin = &builtins[descr.type_num]
    read_numpy_dtype(descr, &builtin.dtype)
    builtin.descr, builtin.row = <void*>descr, find_row(builtin.dtype)
    builtin.shift = (<object>descr.itemsize).bit_length() - 1
    return 0


for code in "?bBhHiIlLqQefdFD":
    note_builtin(np.dtype(code))


cdef inline Builtin* builtin_for(void* descr) noexcept:
    cdef Builtin* builtin = &builtins[(<cnp.dtype>descr).type_num & (BUILTIN_TYPES - 1)]
    return builtin if builtin.descr == descr else NULL


cdef inline uint32_t access(int flags) noexcept:
    return READ_ONLY if not flags & cnp.NPY_ARRAY_WRITEABLE or flags & WARN_ON_WRITE else 0


cdef bint measure_ndarray(object array, DLTensor* view, Layout* layout, int64_t* axes) noexcept:
    """What fill_tensor() would find, in one pass. False if measure_small() declines the array."""
    cdef void* data = cnp.PyArray_DATA(<cnp.ndarray>array)
    cdef int ndim = cnp.PyArray_NDIM(<cnp.ndarray>array)
    cdef Builtin* builtin = builtin_for(cnp.PyArray_DESCR(<cnp.ndarray>array))
    if builtin == NULL or not measure_small(
        data, ndim, <int64_t*>cnp.PyArray_DIMS(<cnp.ndarray>array),
        <int64_t*>cnp.PyArray_STRIDES(<cnp.ndarray>array), builtin.shift, builtin.shift, axes,
        layout,
    ):
        return False
    view.data, view.device, view.ndim = data, DLDevice(kDLCPU, 0), ndim
    view.dtype, view.shape, view.strides, view.byte_offset = builtin.dtype, axes, axes + ndim, 0
    layout.row = builtin.row
    # NumPy knows whether there are gaps, so the compiler can drop that part of the pass.
    cdef int flags = cnp.PyArray_FLAGS(<cnp.ndarray>array)
    layout.traits = access(flags) | (0 if flags & cnp.NPY_ARRAY_C_CONTIGUOUS else SCATTERED)
    return True


cdef inline Tensor read_ndarray(cnp.ndarray array, uint32_t traits, bint for_numpy):
    cdef Tensor tensor = new_tensor(array)
    if not traits and measure_ndarray(array, &tensor.dl, &tensor.layout, tensor.axes):
        return tensor
    return read_unusual(tensor, array, traits, for_numpy)


cdef Tensor read_unusual(Tensor tensor, cnp.ndarray array, uint32_t traits, bint for_numpy):
    cdef DLTensor view
    view.data, view.byte_offset = cnp.PyArray_DATA(array), 0
    view.device = DLDevice(kDLCPU, 0)
    view.ndim = cnp.PyArray_NDIM(array)
    view.shape = <int64_t*>cnp.PyArray_DIMS(array)
    view.strides = <int64_t*>cnp.PyArray_STRIDES(array)
    traits |= access(cnp.PyArray_FLAGS(array))
    try:
        return fill_in_bytes(tensor, &view, <object>cnp.PyArray_DESCR(array), traits)
    except UnsupportedDTypeError:
        # A mask of several fields would go unnoticed.
        if not for_numpy or (<object>array).dtype.names and hasattr(array, "_mask"):
            raise
    view.dtype, view.strides = DLDataType(kDLBool, 8, 1), NULL
    fill_tensor(tensor, &view, traits | NUMPY_ONLY)
    if not cnp.PyArray_IS_C_CONTIGUOUS(array):
        tensor.layout.traits |= SCATTERED
    return tensor


cdef inline bint is_for_numpy(Request* request) noexcept:
    return (<PyObject*>request.consumer).ob_type == <PyTypeObject*>NumPy


cdef object copy_small(object array):
    """The copy that the route would make of an exact ndarray, with one object; or None."""
    cdef cnp.ndarray source = <cnp.ndarray>array, copy
    if (
        builtin_for(cnp.PyArray_DESCR(source)) == NULL
        or not cnp.PyArray_IS_C_CONTIGUOUS(source) or cnp.PyArray_NBYTES(source) > SMALL_COPY
    ):
        return None
    copy = <cnp.ndarray>cnp.PyArray_SimpleNew(
        cnp.PyArray_NDIM(source), cnp.PyArray_DIMS(source), cnp.PyArray_TYPE(source)
    )
    memcpy(cnp.PyArray_DATA(copy), cnp.PyArray_DATA(source), cnp.PyArray_NBYTES(copy))
    return copy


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
        cdef Tensor tensor = read_ndarray(<cnp.ndarray>array, 0, is_for_numpy(request))
        if not cnp.PyArray_CheckExact(array):
            refuse_hidden_meaning(array, tensor)
        if may_be_mapped(array) and not tensor.layout.traits & NUMPY_ONLY:
            hold_mapping(array, tensor)
        return tensor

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
        tensor.layout.traits |= BACKS_NDARRAY
        return as_ndarray(tensor, numpy_dtype_at(tensor.layout.row))


@cython.final
cdef class ScalarReader(Reader):
    """For the scalars of one type."""
    cdef Builtin* builtin

    def __init__(self, scalar):
        descr = cnp.PyArray_DescrFromScalar(scalar)
        self.builtin = builtin_for(<void*>descr)

    cdef Tensor read(self, object array, Request* request):
        if self.builtin == NULL:
            # A scalar is immutable, so a write to this stand-in would reach nothing.
            return read_ndarray(np.asarray(array), READ_ONLY, is_for_numpy(request))
        # In numpy/arrayscalars.h, the value follows the object's head.
        cdef Tensor tensor = new_tensor(array)
        cdef DLTensor view = DLTensor(
            <PyObject*>array + 1, DLDevice(kDLCPU, 0), 0, self.builtin.dtype, NULL, NULL, 0
        )
        view.shape = view.strides = tensor.axes
        fill_tensor(tensor, &view, READ_ONLY)
        return tensor


framework = NumPy()
ARRAY_TYPES = (np.ndarray,)
