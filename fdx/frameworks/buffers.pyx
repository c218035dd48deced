"""The buffer protocol, __array_interface__ and __cuda_array_interface__."""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport strchr, strcmp

from fdx.abi.dlpack cimport (
    DLDataType, DLDevice, DLTensor, kDLBool, kDLComplex, kDLCPU, kDLCUDA, kDLFloat, kDLInt, kDLUInt,
)
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport BYTE_STRIDES, READ_ONLY, SWAPPED
from fdx.core.lifetime cimport new_tensor
from fdx.core.portable cimport reference_count
from fdx.core.release cimport release
from fdx.core.request cimport Request
from fdx.core.stream cimport OTHER_CONTEXT, legacy_stream, with_writer
from fdx.core.tensor cimport Tensor
from fdx.cuda.driver cimport have_driver
from fdx.cuda.handover cimport guard
from fdx.cuda.memory cimport PAGEABLE, MemoryKind, context_of, locate
from fdx.cuda.streams cimport await_other_context, read_stream
from fdx.frameworks.array_likes cimport read_array_like
from fdx.frameworks.base cimport Reader, from_byte_strides
from fdx.frameworks.dlpack cimport producer_failure, read_foreign
from fdx.frameworks.wrappers cimport look_inside

import sys
from array import ArrayType
from functools import lru_cache
from mmap import mmap
from pickle import PickleBuffer

import numpy as np

from fdx.errors import (
    BadArgumentError, HiddenMeaningError, MalformedTensorError, UnsupportedDTypeError, type_name,
)


cdef extern from "Python.h":
    bint PyObject_IS_GC(object value)


# The first two refer to nothing. Before 3.13, collecting an exported memoryview can crash.
cdef tuple UNWATCHED = (ArrayType, mmap, memoryview, PickleBuffer)
cdef object parse_typestr = lru_cache(np.dtype)
cdef const char* FOREIGN_ORDERS = ">!"
if sys.byteorder == "big":
    FOREIGN_ORDERS = "<"


@cython.final
cdef class BufferReader(Reader):
    cdef bint watched, may_wrap

    def __init__(self, array):
        self.watched = PyObject_IS_GC(array) and type(array) not in UNWATCHED
        self.may_wrap = PyObject_IS_GC(array) and not isinstance(array, (ArrayType, mmap))

    cdef Tensor read(self, object array, Request* request):
        cdef Tensor tensor
        try:
            tensor = read_buffer(array, PyBUF_RECORDS_RO, self.watched)
        except Exception as error:
            raise producer_failure(array, error)
        if self.may_wrap:
            look_inside(array, tensor)
        return tensor


cdef Tensor read_buffer(object array, int flags, bint watched):
    """Holding the buffer also stops a bytearray or an mmap from moving.

    A source that can refer back to the result must be `watched`.
    """
    cdef Tensor tensor = new_tensor(None)
    cdef Py_buffer* buffer = hold_buffer(tensor, array, flags, watched)
    cdef DLTensor view = DLTensor(
        buffer.buf, DLDevice(kDLCPU, 0), buffer.ndim, DLDataType(0, 0, 0),
        <int64_t*>buffer.shape, <int64_t*>buffer.strides, 0,
    )
    cdef uint32_t traits = read_format(
        <const char*>"B" if buffer.format == NULL else buffer.format, buffer.itemsize, &view.dtype
    )
    if buffer.strides != NULL:
        traits |= BYTE_STRIDES
    fill_tensor(tensor, &view, traits | (READ_ONLY if buffer.readonly else 0))
    return tensor


cdef Py_buffer* hold_buffer(Tensor tensor, object array, int flags, bint watched) except NULL:
    cdef Py_buffer* buffer
    if watched:  # A bare Py_buffer would hide a cycle from the collector.
        tensor.owner = PyMemoryView_FromObject(array)
        buffer = PyMemoryView_GET_BUFFER(tensor.owner)
        if buffer.suboffsets != NULL:
            raise BufferError("the buffer has suboffsets; copy it with .tobytes()")
        return buffer
    buffer = <Py_buffer*>PyMem_Malloc(sizeof(Py_buffer))
    if buffer == NULL:
        raise MemoryError()
    try:
        PyObject_GetBuffer(array, buffer, flags)
    except BaseException:
        PyMem_Free(buffer)
        raise
    tensor.releaser, tensor.resource, tensor.releases_directly = release_buffer, buffer, True
    return buffer


cdef void release_buffer(void* buffer) noexcept:
    cdef PyObject* source = <PyObject*>(<Py_buffer*>buffer).obj
    if source != NULL and reference_count(source) == 1:
        release(free_buffer, buffer)
    else:
        free_buffer(buffer)


cdef void free_buffer(void* buffer) noexcept:
    PyBuffer_Release(<Py_buffer*>buffer)
    PyMem_Free(buffer)


cdef int read_format(const char* text, Py_ssize_t itemsize, DLDataType* out) except -1:
    """Return SWAPPED or 0."""
    cdef const char* code = text + 1 if text[0] in b"@=<>!" else text
    cdef char letter = code[0] if code[0] and not code[1] else 0
    out.bits, out.lanes = min(itemsize, 16) * 8, 1
    if letter in b"bhilqn":
        out.code = kDLInt
    elif letter in b"BHILQNc":
        out.code = kDLUInt
    elif letter in b"efd":
        out.code = kDLFloat
    elif letter == b"?":
        out.code = kDLBool
    elif letter in b"FD" or not strcmp(code, "Zf") or not strcmp(code, "Zd"):
        out.code = kDLComplex
    else:
        raise UnsupportedDTypeError(
            f"buffer format {text.decode(errors='replace')!r} has no DLPack equivalent; "
            "cast the memoryview, or pick one numeric field with NumPy"
        )
    if not is_size_of(letter or code[1] - (ord("f") - ord("F")), itemsize):
        raise UnsupportedDTypeError(  # ctypes calls a union or a packed structure "B".
            f"buffer format {text.decode()!r} does not describe items of {itemsize} bytes; "
            "use memoryview(x).cast('B') for the bytes"
        )
    return SWAPPED if code != text and itemsize > 1 and strchr(FOREIGN_ORDERS, text[0]) else 0


cdef inline bint is_size_of(char letter, Py_ssize_t itemsize) noexcept:
    if letter in b"lLnN":  # By the platform. ctypes gives even "<l" eight bytes.
        return itemsize == 4 or itemsize == 8
    return itemsize == (
        1 if letter in b"bBc?" else 2 if letter in b"hHe" else 4 if letter in b"iIf"
        else 16 if letter == b"D" else 8
    )


@cython.final
cdef class InterfaceReader(Reader):
    """The last resort. These attributes often live on the instance, and not on its type."""

    cdef Tensor read(self, object array, Request* request):
        cdef Tensor tensor = try_interface(array, "__cuda_array_interface__", True)
        if tensor is None:
            tensor = try_interface(array, "__array_interface__", False)
        if tensor is not None:
            look_inside(array, tensor)
            return tensor
        if hasattr(array, "__dlpack__"):
            return read_foreign(array, request)
        return read_array_like(array, request)


cdef inline Tensor try_interface(object array, str protocol, bint on_cuda):
    try:
        interface = getattr(array, protocol, None)
    except Exception as error:
        raise producer_failure(array, error)
    if interface is None:
        return None
    try:
        return read_interface(
            array, <dict>interface if type(interface) is dict else dict(interface), on_cuda
        )
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        if isinstance(error, BufferError) and not isinstance(error, BadArgumentError):
            raise
        raise MalformedTensorError(
            f"{protocol} of {type_name(array)} is malformed: {error!r}"
        ) from error


cdef Tensor read_interface(object array, dict interface, bint on_cuda):
    if interface.get("mask") is not None:
        raise HiddenMeaningError(f"{type_name(array)} has a mask, which cannot cross; fill it")
    data, block = interface.get("data"), None
    if on_cuda or isinstance(data, (tuple, list)):
        address, readonly = data
    else:
        block = np.frombuffer(array if data is None else data, np.uint8)
        address = block.ctypes.data + interface.get("offset", 0)
        readonly = not block.flags.writeable
    cdef void* pointer = <void*><uintptr_t>(address or 0)
    cdef Tensor tensor = from_byte_strides(
        (array, interface, block), pointer, DLDevice(kDLCUDA if on_cuda else kDLCPU, 0),
        parse_typestr(interface["typestr"]), interface["shape"], interface.get("strides"), readonly,
    )
    if block is not None and tensor.layout.size:
        offset = interface.get("offset", 0)
        if offset + tensor.layout.low < 0 or offset + tensor.layout.high > block.size:
            raise ValueError(f"its elements reach outside the {block.size} bytes of data")
    if on_cuda:
        place_on_gpu(tensor, interface.get("stream"))
    return tensor


cdef int place_on_gpu(Tensor tensor, object handle) except -1:
    cdef MemoryKind kind
    cdef bint is_real = tensor.layout.size and have_driver()
    if is_real:
        tensor.dl.device.device_id = locate(tensor.dl.data, &kind)
        if kind == PAGEABLE:
            raise ValueError(f"data is {tensor.data_ptr:#x}, which is not CUDA memory")
    if handle is not None:
        tensor.ready = read_stream(handle, tensor.dl.device.device_id)
    cdef int device = tensor.dl.device.device_id
    if is_real and await_other_context(tensor.ready, context_of(tensor.dl.data), device):
        guard(tensor, with_writer(legacy_stream(device), OTHER_CONTEXT))
    return 0


interface_reader = InterfaceReader()
