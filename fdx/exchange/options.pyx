"""dtype= and order=. A cast or a reordering is a deferred Tensor, which takes the usual route."""

from fdx.abi.dlpack cimport DLTensor
from fdx.core.attachment cimport Deferred
from fdx.core.dtypes cimport DType, as_dtype
from fdx.core.layout cimport BYTE_STRIDES, COPIED, DEFERRED, NUMPY_ONLY, SCATTERED, is_dense, on_gpu
from fdx.core.portable cimport FloatMode, enter_ieee_mode, leave_ieee_mode
from fdx.core.request cimport ALWAYS, NEVER, Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, device_object
from fdx.core.views cimport transposed
from fdx.cuda.handover cimport hand_over
from fdx.cuda.snapshots cimport hold_back_writers
from fdx.exchange.convert cimport convert, finish, is_already_there, read_array, start_request
from fdx.exchange.route cimport Route, choose_route
from fdx.frameworks.base cimport Framework, Reader, defer
from fdx.frameworks.dispatch cimport load_framework, reader_for

import sys
from contextlib import suppress
from functools import partial

import numpy as np

from fdx.errors import BadArgumentError, CopyRequiredError, UnsupportedDTypeError
from fdx.exchange.casts import cast_on_gpu, cast_on_host, check_cast, gpu_can_cast

cdef Framework native = load_framework("fdx"), numpy = load_framework("numpy")
cdef dict ORDERS = {None: None, "C": "C", "c": "C", "F": "F", "f": "F"}


cdef object read_order(object order):
    if order is not None and not (isinstance(order, str) and order in ORDERS):
        raise BadArgumentError(f'order is {order!r}; it must be "C", "F" or None')
    return ORDERS[order]


cdef object convert_as(object array, Request* request, object dtype, object order):
    cdef Tensor tensor = read_as(array, reader_for(array), request, dtype, order)
    return array if tensor is None else finish(tensor, request)


cdef Tensor read_as(object array, Reader reader, Request* request, object dtype, object order):
    """What the route must deliver, or None if the array is its own result."""
    cdef DType wanted = None if dtype is None else as_dtype(dtype)
    order = order_for(<Framework>request.consumer, order)
    cdef bint is_there = is_already_there(array, reader, request)
    cdef Tensor read = read_for(array, reader, request, wanted, order, is_there)
    return None if read is None else apply_options(read, reader, request, wanted, order, is_there)


cdef object order_for(Framework consumer, object order):
    order = read_order(order)
    if order == "F" and (consumer.accepts.constant or consumer.accepts.row_major):
        raise BadArgumentError(f'{consumer.name} takes only row-major arrays; leave out order="F"')
    return order


cdef Tensor read_for(
    object array, Reader reader, Request* request, DType wanted, object order, bint is_there
):
    """The first half of read_as: the array as it is."""
    if is_there and (order is None or (<Framework>request.consumer).accepts.constant):
        if has_dtype(array, wanted):
            return None  # It is not read, so it may require grad or be a tracer.
    if wanted is not None or order is not None:
        request.keep_meaning = False  # They ask for values.
    request.row_major = order is not None and order == "C"
    return read_array(array, reader, request)


cdef Tensor apply_options(
    Tensor read, Reader reader, Request* request, DType wanted, object order, bint is_there
):
    """The second half of read_as."""
    cdef Tensor tensor = read
    if read.layout.traits & NUMPY_ONLY:
        return read_numpy_only(read, request, wanted, order)
    if wanted is not None and wanted.name != tensor.dtype.name:
        tensor = defer_cast(tensor, wanted, reader, request, order)
    if order == "F" and not is_column_major(tensor):
        tensor = defer_reordering(tensor, request)
    if is_there and tensor is read and wanted is None and not read.layout.traits & (
        COPIED | DEFERRED | (SCATTERED if order == "C" else 0)
    ):
        return None
    return tensor


cdef bint has_dtype(object array, DType wanted) except -1:
    if wanted is None:
        return True
    with suppress(AttributeError, BufferError):
        return as_dtype(array.dtype).name == wanted.name
    return False


cdef Tensor read_numpy_only(Tensor tensor, Request* request, DType wanted, object order):
    values = tensor.owner
    if wanted is not None:
        raise UnsupportedDTypeError(f"fdx casts only numbers, not {values.dtype}; use astype()")
    if order == "F" and not values.flags.f_contiguous:
        if request.copy == NEVER:
            raise CopyRequiredError('order="F" needs a copy, and copy=False forbids it')
        tensor.owner = np.asfortranarray(values)
        tensor.layout.traits |= COPIED
    return tensor


cdef bint is_column_major(Tensor tensor) except -1:
    if tensor.dl.ndim < 2 and not tensor.layout.traits & SCATTERED:
        return True
    if tensor.layout.traits & (DEFERRED | BYTE_STRIDES):
        return False
    return not transposed(tensor).layout.traits & SCATTERED


cdef Tensor defer_routed(const DLTensor* view, str reason, Request* request, object compute):
    """`compute` gets the device that the result is bound for."""
    cdef Tensor result = defer(view, reason, None)
    cdef Route route
    choose_route(result, request, &route)
    device = device_object(route.device) if on_gpu(route.device) else "cpu"
    (<Deferred>result.deferred).compute = partial(compute, device)
    return result


cdef Tensor defer_reordering(Tensor tensor, Request* request):
    reason = 'order="F" needs a column-major layout'
    return defer_routed(&tensor.dl, reason, request, partial(in_column_order, tensor))


def in_column_order(Tensor tensor, device):
    cdef Request request
    cdef Tensor source = to_library(tensor, native, None)
    start_request(&request, native, None, device)
    request.row_major = True
    if not source.layout.traits & COPIED:
        request.copy = ALWAYS
    return transposed(convert(transposed(source), &request))


cdef Tensor defer_cast(Tensor tensor, DType wanted, Reader reader, Request* request, object order):
    cdef DLTensor view = tensor.dl
    check_cast(tensor.dtype, wanted)
    view.dtype = wanted.dl
    involved = (<object>request.consumer, reader)
    return defer_routed(
        &view, f"dtype= casts {tensor.dtype} to {wanted}", request,
        partial(cast, tensor, wanted, involved, order),
    )


def cast(Tensor tensor, DType wanted, tuple involved, order, device):
    """On the side of the bus where fewer bytes then cross it."""
    cdef DType source = tensor.dtype
    cdef bint from_gpu = on_gpu(tensor.dl.device), to_gpu = type(device) is not str
    cdef bint narrows = wanted.itemsize <= source.itemsize
    cdef Framework library = None
    cdef FloatMode mode
    if (from_gpu if narrows or from_gpu == to_gpu else to_gpu) and gpu_can_cast(source, wanted):
        library = gpu_library(involved, "bfloat16" in (source.name, wanted.name))
    if library is None:
        order = order or ("K" if is_dense(&tensor.dl, &tensor.layout) else "C")
        values = to_library(tensor, numpy, None)
        enter_ieee_mode(&mode)  # The caller's thread may flush tiny floats to zero.
        try:
            return cast_on_host(values, source, wanted, order)
        finally:
            leave_ieee_mode(&mode)
    if not from_gpu or tensor.layout.traits & DEFERRED:
        array = to_library(tensor, library, None if from_gpu else device)
        return cast_on_gpu(array, source, wanted, sys.modules[library.name])
    cdef Stream stream = library.current_stream(tensor.dl.device.device_id)
    cdef Tensor handed = hand_over(tensor, stream)
    array = to_library(handed, library, None)
    result = cast_on_gpu(array, source, wanted, sys.modules[library.name])
    hold_back_writers([handed], stream)
    return result


cdef Framework gpu_library(tuple involved, bint needs_torch):
    """One that is part of this call, or else one that the program already uses on a GPU."""
    names = ("torch",) if needs_torch else ("torch", "cupy")
    for library in involved:
        if isinstance(library, Framework) and library.name in names:
            if library.name == "cupy" or (<Framework>library).uses_cuda():
                return library
    for name in names:
        if sys.modules.get(name) is not None and load_framework(name).uses_cuda():
            return load_framework(name)
    return None


cdef object to_library(Tensor tensor, Framework library, object device):
    """For a reader that does not write."""
    cdef Request request
    start_request(&request, library, None, device)
    request.allow_readonly = True
    return convert(tensor, &request)
