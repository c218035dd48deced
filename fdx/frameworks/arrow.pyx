"""PyArrow, whose arrays are immutable, may have nulls, and pack booleans into bits."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND
from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLDataType, DLDevice, DLTensor, kDLCPU, kDLUInt
from fdx.core.description cimport describe
from fdx.core.dtypes cimport DType, as_dtype
from fdx.core.layout cimport COPIED, READ_ONLY
from fdx.core.lifetime cimport new_tensor
from fdx.core.subbyte cimport unpack
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Reader, Request, copies_now, defer
from fdx.frameworks.buffers cimport read_buffer
from fdx.frameworks.dlpack cimport read_host_producer

from functools import partial

import pyarrow as pa

from fdx.core.dtypes import NUMPY_NAMES
from fdx.errors import HiddenMeaningError, MalformedTensorError, UnsupportedDTypeError, type_name
from fdx.frameworks import numpy

cdef object ChunkedArray = pa.ChunkedArray, BooleanArray = pa.BooleanArray
cdef Reader numpy_framework = numpy.framework
cdef DType BOOL = as_dtype("bool")
cdef dict DTYPES = {
    pa.type_for_alias(name).id: as_dtype(name) for name in NUMPY_NAMES if "complex" not in name
}


@cython.final
cdef class ArrowReader(Reader):
    cdef Tensor read(self, object array, Request* request):
        if getattr(array, "null_count", 0):
            raise HiddenMeaningError(
                f"this {type_name(array)} has {array.null_count} nulls, which cannot cross; "
                "use .fill_null(value) or .drop_null()"
            )
        if type(array) is ChunkedArray:
            if array.num_chunks != 1:
                dtype = dtype_of_column(array)
                if copies_now(request):
                    return read_new_ndarray(array.to_numpy(), request)
                return defer_column(array, dtype, f"the column is in {array.num_chunks} chunks")
            array = array.chunk(0)
        if type(array) is BooleanArray:
            if copies_now(request) and len(array):
                return unpack_booleans(array)
            return defer_column(array, BOOL, "Arrow packs booleans into bits")
        cdef Tensor tensor = read_host_producer(array)
        tensor.layout.traits |= READ_ONLY
        return tensor


cdef DType dtype_of_column(object column):
    kind = column.type
    dtype = DTYPES.get(kind.id)
    if dtype is None:
        raise UnsupportedDTypeError(f"Arrow type {kind} has no DLPack equivalent; cast it first")
    return dtype


cdef Tensor read_new_ndarray(object values, Request* request):
    cdef Tensor tensor = numpy_framework.read(values, request)
    tensor.layout.traits |= COPIED
    return tensor


cdef Tensor unpack_booleans(object array):
    cdef Tensor stored = read_buffer(array.buffers()[1], PyBUF_ND | PyBUF_FORMAT, False)
    cdef int64_t offset = array.offset, length = len(array), count = offset % 8 + length
    if offset + length > 8 * stored.layout.size:
        raise MalformedTensorError(f"{length} booleans from bit {offset} overrun their buffer")
    cdef DLTensor view = DLTensor(
        stored.dl.data, stored.dl.device, 1, DLDataType(kDLUInt, 1, 1), &count, NULL, offset // 8
    )
    cdef Tensor bits = new_tensor(stored)
    describe(bits, &view, READ_ONLY)
    cdef Tensor values = unpack(bits), result = new_tensor(values)
    view.data, view.byte_offset = values.dl.data, offset % 8
    view.dtype, view.shape = BOOL.dl, &length
    describe(result, &view, COPIED)
    return result


cdef Tensor defer_column(object column, DType dtype, str reason):
    cdef int64_t length = len(column)
    cdef DLTensor view = DLTensor(NULL, DLDevice(kDLCPU, 0), 1, dtype.dl, &length, NULL, 0)
    return defer(&view, reason, partial(column.to_numpy, zero_copy_only=False))


reader = ArrowReader()
ARRAY_TYPES = (pa.Array, pa.ChunkedArray, pa.Tensor)
