"""Host memory: allocation, NumPy views of it, and copies within it."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCPU
from fdx.core.layout cimport MAX_AXES, READ_ONLY, SWAPPED
from fdx.core.tensor cimport Tensor, byte_count, stride_unit
from fdx.core.views cimport blank_like
from fdx.host.gather cimport Gather, gather_all, plan_gather
from fdx.host.large_blocks cimport take_block

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* kind, cnp.dtype descr, int ndim, const cnp.npy_intp* shape,
        const cnp.npy_intp* strides, void* data, int flags, void* prototype,
    )

cdef enum:
    LARGE_BLOCK = 1 << 20


cdef object as_ndarray(Tensor tensor, object descr):
    """A NumPy view that keeps the Tensor alive. Elements must fill whole bytes."""
    cdef cnp.npy_intp strides[MAX_AXES]
    cdef int64_t unit = stride_unit(tensor)
    cdef int axis
    for axis in range(tensor.dl.ndim):
        strides[axis] = tensor.dl.strides[axis] * unit
    if tensor.layout.traits & SWAPPED:
        descr = descr.newbyteorder()
    Py_INCREF(descr)  # NumPy steals it.
    array = PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>descr, tensor.dl.ndim, <cnp.npy_intp*>tensor.dl.shape, strides,
        # NULL, which an empty tensor may have, would tell NumPy to allocate.
        tensor.dl.data if tensor.dl.data != NULL else <void*>tensor,
        0 if tensor.layout.traits & READ_ONLY else cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(array, tensor)
    return array


cdef void free_block(void* block) noexcept:
    PyMem_Free(block)


cdef int allocate_host(Tensor blank) except -1:
    cdef int64_t length = min(byte_count(blank), <int64_t>1 << 62) + ALIGNMENT - 1
    cdef uintptr_t start
    if length < LARGE_BLOCK:
        start = <uintptr_t>PyMem_Malloc(length)
        if start == 0:
            raise MemoryError()
        blank.releaser, blank.resource, blank.releases_directly = free_block, <void*>start, True
    else:
        start = <uintptr_t>take_block(blank, length)
    blank.dl.data = <void*>(start + -start % ALIGNMENT)
    return 0


cdef Tensor copy_on_host(Tensor source):
    """A dense, aligned, writable copy in native byte order. A packed source must be dense."""
    cdef Tensor copy = blank_like(source, DLDevice(kDLCPU, 0))
    cdef Gather plan
    allocate_host(copy)
    plan_gather(&plan, source, False)
    gather_all(&plan, <char*>copy.dl.data)
    return copy
