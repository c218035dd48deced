"""Private shortcut: reading a CuPy array's fields in place, and skipping its Python constructor.

The layouts are those of cupy/_core/core.pxd and cupy/cuda/memory.pxd in CuPy 14.2.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCUDA
from fdx.core.lifetime cimport new_tensor
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport fill_in_bytes

import cupy

from fdx.core.shortcuts import admit

cdef struct Vector:
    int64_t* begin
    int64_t* end
    int64_t* capacity

cdef struct Array:
    PyObject head
    void* methods
    void* weak_references
    int64_t size
    Vector shape
    Vector strides
    int flags[3]
    PyObject* dtype
    PyObject* data

cdef struct Pointer:
    PyObject head
    void* methods
    void* address
    int device

cdef object ndarray = cupy.ndarray, allocate_array


cdef Tensor read_fields(object array):
    cdef Array* fields = <Array*><void*>array
    cdef Tensor tensor = new_tensor(<object>fields.data)
    cdef Pointer* pointer = <Pointer*><void*>tensor.owner
    cdef DLTensor view
    view.data, view.device, view.byte_offset = pointer.address, DLDevice(kDLCUDA, pointer.device), 0
    view.ndim = fields.shape.end - fields.shape.begin
    view.shape, view.strides = fields.shape.begin, fields.strides.begin
    return fill_in_bytes(tensor, &view, <object>fields.dtype, 0)


cdef object new_array(tuple shape, object dtype, object memory, object strides):
    array = allocate_array(ndarray)
    array._init(shape, dtype, memory, strides)
    return array


def self_test():
    """The probe's memory is never touched, so this needs no GPU."""
    global allocate_array
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 64, None, 3), 8)
    dtype = cupy.dtype("int16")
    allocate_array = cupy._core.core._ndarray_base.__new__
    probe = new_array((2, 3), dtype, memory, (2, 8))
    expected = ndarray((2, 3), dtype, memory, (2, 8))
    for name in ("__class__", "shape", "strides", "dtype", "size", "data", "base"):
        if getattr(probe, name) != getattr(expected, name):
            return False
    cdef Array* fields = <Array*><void*>probe
    if ndarray.__basicsize__ < sizeof(Array) or type(memory).__basicsize__ < sizeof(Pointer):
        return False
    # Only once the fields on both sides of the vectors are in place are the vectors followed.
    if fields.size != 6 or fields.dtype != <PyObject*>dtype or fields.data != <PyObject*>memory:
        return False
    tensor = read_fields(probe)
    found = (tensor.shape, tensor.strides, <uintptr_t>tensor.dl.data, tensor.dl.device.device_id)
    return found == ((2, 3), (1, 4), 4104, 3)


ENABLED = enabled = admit("cupy arrays", cupy.__version__, self_test)
