"""PyArrow, whose arrays are immutable, may have nulls, and pack booleans into bits."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND, PyBUF_RECORDS_RO
from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLDataType, DLDevice, DLTensor, kDLCPU, kDLUInt
from fdx.core.attachment cimport Deferred
from fdx.core.dtypes cimport DType, as_dtype, rows_named
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport COPIED, MAX_AXES, READ_ONLY, read_axes
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport sub_view
from fdx.frameworks.array_likes cimport read_values
from fdx.frameworks.base cimport copies_now, defer
from fdx.frameworks.buffers cimport read_buffer
from fdx.frameworks.dlpack cimport read_host_producer
from fdx.frameworks.registered cimport Registered
from fdx.host.subbyte cimport unpack

from functools import lru_cache, partial
from math import prod

import numpy as np
import pyarrow as pa

from fdx.core.dtypes import NUMPY_NAMES
from fdx.errors import HiddenMeaningError, MalformedTensorError, UnsupportedDTypeError, type_name
from fdx.frameworks.columns import stack_columns

cdef object ChunkedArray = pa.ChunkedArray, BooleanArray = pa.BooleanArray
cdef object ArrowTensor = pa.Tensor
cdef tuple TABLES = (pa.Table, pa.RecordBatch)
cdef DType BOOL = as_dtype("bool")
cdef dict DTYPES = {
    pa.type_for_alias(name).id: as_dtype(name) for name in NUMPY_NAMES if "complex" not in name
}
cdef dict TYPES = {(<DType>dtype).row: pa.type_for_alias(dtype.name) for dtype in DTYPES.values()}
cdef frozenset FLAT_ARRAYS = frozenset({type(pa.nulls(0, kind)) for kind in TYPES.values()})
cdef object from_buffers = pa.Array.from_buffers


@cython.final
cdef class Arrow(Registered):
    def __init__(self):
        super().__init__(
            "arrow", ARRAY_TYPES, build_column, dtypes=DTYPES.values(), alignment=None,
            immutable=True, check=needs_an_axis,
        )
        self.accepts.copied_dtypes = rows_named(["bool"])

    cdef int device_of(self, object array, DLDevice* out) except -1:
        out[0] = DLDevice(kDLCPU, 0)
        return 0

    cdef Tensor read(self, object array, Request* request):
        cdef Tensor tensor
        if type(array) in FLAT_ARRAYS:
            return read_flat(without_nulls(array), request)
        if isinstance(array, TABLES):
            return read_table(array.schema.names, array.columns, len(array), array, request)
        if type(array) is ArrowTensor:
            tensor = read_buffer(array, PyBUF_RECORDS_RO, False)
            tensor.layout.traits |= READ_ONLY
            return tensor
        if array.type.id in DTYPES:
            return read_flat(without_nulls(array), request)
        if pa.types.is_struct(array.type):
            columns = without_nulls(array).flatten()
            return read_table(array.type.names, columns, len(array), array, request)
        if has_numpy_time(array.type):
            return read_times(without_nulls(array), request)
        return read_nested(array, request)


def needs_an_axis(shape, _):
    return None if shape else "a column needs an axis; reshape it to (1,)"


def build_column(Tensor tensor):
    """With several axes, a column of fixed-shape tensors."""
    if tensor.layout.row == BOOL.row:
        flat = pa.array(np.asarray(tensor).reshape(-1))
    else:
        buffers = [None, pa.py_buffer(tensor)]
        flat = from_buffers(TYPES[tensor.layout.row], tensor.layout.size, buffers, 0)
    if tensor.dl.ndim == 1:
        return flat
    rows, *shape = tensor.shape
    kind = tensor_type(tensor.layout.row, tuple(shape))
    storage = from_buffers(kind.storage_type, rows, [None], 0, 0, [flat])
    return pa.ExtensionArray.from_storage(kind, storage)


@lru_cache(256)
def tensor_type(row, shape):
    return pa.fixed_shape_tensor(TYPES[row], shape)


cdef bint has_numpy_time(object kind) except -1:
    return pa.types.is_timestamp(kind) or pa.types.is_duration(kind) or pa.types.is_date(kind)


cdef Tensor read_times(object array, Request* request):
    copied = getattr(array, "num_chunks", 1) != 1 or pa.types.is_date(array.type)
    return read_values(array.to_numpy(zero_copy_only=False), copied, array, request)


cdef Tensor read_table(object names, object columns, int64_t rows, object table, Request* request):
    values = []
    for name, column in zip(names, columns):
        if column.type.id not in DTYPES and not has_numpy_time(column.type):
            raise UnsupportedDTypeError(
                f"column {name!r} holds {column.type}; select the numeric columns"
            )
        values.append(without_nulls(column).to_numpy(zero_copy_only=False))
    return read_values(stack_columns(names, values, rows), True, table, request)


cdef inline object without_nulls(object array):
    if array.null_count:
        raise HiddenMeaningError(
            f"this {type_name(array)} has {array.null_count} nulls, which cannot cross; "
            "use .fill_null(value), or in pandas .fillna(value)"
        )
    return array


cdef Tensor read_flat(object array, Request* request):
    if type(array) is ChunkedArray:
        if array.num_chunks != 1:
            if copies_now(request):
                return read_values(array.to_numpy(), True, array, request)
            reason = f"the column is in {array.num_chunks} chunks"
            return defer_column(array, DTYPES[array.type.id], reason)
        array = array.chunk(0)
    if type(array) is BooleanArray:
        if copies_now(request) and len(array):
            return unpack_booleans(array)
        return defer_column(array, BOOL, "Arrow packs booleans into bits")
    cdef Tensor tensor = read_host_producer(array)
    tensor.layout.traits |= READ_ONLY
    return tensor


cdef Tensor read_nested(object array, Request* request):
    """Arrow's own export of these has wrong strides, and does not see the nulls inside a row."""
    shape, order, element = axes_of(array.type)
    if isinstance(array, pa.Scalar):
        if not array.is_valid:
            raise HiddenMeaningError(f"this {type_name(array)} is null, which cannot cross")
        flat = elements_of(array.value.values)
    else:
        chunks = array.chunks if type(array) is ChunkedArray else [array]
        flat = pa.chunked_array(list(map(elements_of, chunks)), element)
        shape, order = [len(array), *shape], joined([0], order)
    if len(flat) != prod(shape):
        raise MalformedTensorError(f"{array.type} needs {prod(shape)} values, and has {len(flat)}")
    return arrange(read_flat(flat, request), shape, order)


def axes_of(kind):
    """The shape of one row as it is stored, the order that the type gives those axes, and the
    type of the elements."""
    if isinstance(kind, pa.FixedShapeTensorType):
        shape, order = kind.shape, kind.permutation or range(len(kind.shape))
    elif isinstance(kind, pa.FixedSizeListType):
        shape, order = [kind.list_size], [0]
    elif kind.id in DTYPES:
        return [], [], kind
    else:
        raise UnsupportedDTypeError(f"Arrow type {kind} has no DLPack equivalent; cast it first")
    inner_shape, inner_order, element = axes_of(kind.value_type)
    return [*shape, *inner_shape], joined(order, inner_order), element


def joined(outer_order, inner_order):
    return [*outer_order, *map(len(outer_order).__add__, inner_order)]


def elements_of(array):
    """The flat values of exactly these rows."""
    while without_nulls(array).type.id not in DTYPES:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        else:  # `values` ignores the array's own offset.
            size = array.type.list_size
            array = array.values.slice(array.offset * size, len(array) * size)
    return array


cdef Tensor arrange(Tensor flat, list stored_shape, list order):
    cdef int64_t shape[MAX_AXES]
    cdef int64_t strides[MAX_AXES]
    cdef DLTensor view = flat.dl
    cdef Deferred deferred = flat.deferred
    cdef int axis
    view.ndim, view.shape = read_axes(map(stored_shape.__getitem__, order), "shape", shape), shape
    if deferred is not None:
        compute = partial(computed, deferred.compute, stored_shape, order)
        return defer(&view, deferred.reason, compute)
    for axis in range(view.ndim):
        strides[axis] = prod(stored_shape[order[axis] + 1:])
    view.strides = strides
    return sub_view(flat, &view, flat.layout.traits & COPIED)


def computed(compute, stored_shape, order):
    return compute().reshape(stored_shape).transpose(order)


cdef Tensor unpack_booleans(object array):
    cdef Tensor stored = read_buffer(array.buffers()[1], PyBUF_ND | PyBUF_FORMAT, False)
    cdef int64_t offset = array.offset, length = len(array), count = offset % 8 + length
    if offset + length > 8 * stored.layout.size:
        raise MalformedTensorError(f"{length} booleans from bit {offset} overrun their buffer")
    cdef DLTensor view = DLTensor(
        stored.dl.data, stored.dl.device, 1, DLDataType(kDLUInt, 1, 1), &count, NULL, offset // 8
    )
    cdef Tensor bits = new_tensor(stored)
    fill_tensor(bits, &view, READ_ONLY)
    cdef Tensor values = unpack(bits), result = new_tensor(values)
    view.data, view.byte_offset = values.dl.data, offset % 8
    view.dtype, view.shape = BOOL.dl, &length
    fill_tensor(result, &view, COPIED)
    return result


cdef Tensor defer_column(object column, DType dtype, str reason):
    cdef int64_t length = len(column)
    cdef DLTensor view = DLTensor(NULL, DLDevice(kDLCPU, 0), 1, dtype.dl, &length, NULL, 0)
    return defer(&view, reason, partial(column.to_numpy, zero_copy_only=False))


ARRAY_TYPES = (
    pa.Array, pa.ChunkedArray, pa.Tensor, pa.FixedShapeTensorScalar, pa.Table, pa.RecordBatch
)
framework = Arrow()
