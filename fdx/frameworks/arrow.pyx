"""PyArrow, whose arrays are immutable, may have nulls, and pack booleans into bits."""

cimport cython
from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLDataType, DLDevice, DLTensor, kDLCPU
from fdx.core.dtypes cimport as_dtype
from fdx.core.layout cimport READ_ONLY
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Reader, Request, defer
from fdx.frameworks.dlpack cimport read_host_producer

from functools import partial

import pyarrow as pa

from fdx.errors import HiddenMeaningError, UnsupportedDTypeError, type_name

cdef object ChunkedArray = pa.ChunkedArray, BooleanArray = pa.BooleanArray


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
                return defer_column(array, f"the column is in {array.num_chunks} chunks")
            array = array.chunk(0)
        if type(array) is BooleanArray:
            return defer_column(array, "Arrow packs booleans into bits")
        cdef Tensor tensor = read_host_producer(array)
        tensor.layout.traits |= READ_ONLY
        return tensor


cdef Tensor defer_column(object column, str reason):
    kind = column.type
    if not (pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise UnsupportedDTypeError(f"Arrow type {kind} has no DLPack equivalent; cast it first")
    cdef int64_t length = len(column)
    cdef DLDataType dtype = as_dtype(kind.to_pandas_dtype()).dl
    cdef DLTensor view = DLTensor(NULL, DLDevice(kDLCPU, 0), 1, dtype, &length, NULL, 0)
    return defer(&view, reason, partial(column.to_numpy, zero_copy_only=False))


reader = ArrowReader()
ARRAY_TYPES = (pa.Array, pa.ChunkedArray, pa.Tensor)
