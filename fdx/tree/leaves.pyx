"""Sending each array of a tree down the one conversion path, as one batch."""

from cpython.pycapsule cimport PyCapsule_CheckExact
from cpython.ref cimport PyObject

from fdx.core.dtypes cimport DType, as_dtype
from fdx.core.layout cimport DESCRIBED, HANDED, NUMPY_ONLY
from fdx.core.request cimport NO_DEVICE, Request
from fdx.core.tensor cimport Tensor
from fdx.exchange.convert cimport finish, is_already_there, start_request
from fdx.exchange.deliveries cimport Batch, Delivery
from fdx.exchange.options cimport apply_options, order_for, read_for
from fdx.frameworks.base cimport Framework, Reader
from fdx.frameworks.dispatch cimport load_framework, reader_for
from fdx.tree.nodes cimport Structure
from fdx.tree.ties cimport Ties, ties_among

from collections.abc import Mapping
from contextlib import suppress

from fdx.errors import UnsupportedDTypeError


cdef list convert_leaves(
    Structure structure, const Request* request, object dtype, object order, object like
):
    """The result for each leaf. With `like`, the request names that array's device."""
    cdef Framework consumer = <Framework>request.consumer
    cdef object casts = read_casts(dtype)
    cdef list leaves = structure.leaves, results = [None] * len(leaves)
    cdef Batch batch = Batch.__new__(Batch)
    cdef Ties ties = ties_among(leaves)
    cdef Py_ssize_t index = 0
    cdef Request own
    cdef bint late, any_late = False
    order = order_for(consumer, order)
    for late in (False, True):
        for index in range(len(leaves) if any_late or not late else 0):
            if results[index] is not None or not late and is_used_up(leaves[index]):
                any_late = True
                continue
            own = request[0]  # Reading an array can change its request.
            own.batch = <PyObject*>batch
            try:
                if like is not None and consumer.is_traced(leaves[index]):
                    own.device.device_type = NO_DEVICE
                results[index] = convert_leaf(index, &own, casts, order, ties, results)
            except Exception as error:
                raise structure.blame(index, with_remedy(error))
    batch.run()
    try:
        for index in range(len(leaves)):
            if type(results[index]) is Delivery:
                results[index] = (<Delivery>results[index]).finish()
    except Exception as error:
        raise structure.blame(index, error)
    return results


def read_leaves(Structure structure not None, copy):
    """As fdx.tree.from_dlpack, but as a list."""
    cdef Request request
    start_request(&request, load_framework("fdx"), copy, None)
    request.keep_meaning = True
    return convert_leaves(structure, &request, None, None, None)


cdef object read_casts(object dtype):
    """None, one DType for every leaf, or a dict from a leaf's DType to the one that it gets."""
    if dtype is None:
        return None
    if not isinstance(dtype, Mapping):
        return as_dtype(dtype)
    return {as_dtype(source): as_dtype(wanted) for source, wanted in dtype.items()}


cdef object with_remedy(object error):
    """The single call's advice would cast every leaf."""
    if isinstance(error, UnsupportedDTypeError) and "dtype=" in str(error):
        error.args = (f'{error}. To cast only some leaves, write dtype={{"int64": "int32"}}',)
    return error


cdef inline bint is_used_up(object leaf) noexcept:
    """Whether converting it changes it. Such leaves come last, so a refusal leaves them whole."""
    if type(leaf) is Tensor:
        return (<Tensor>leaf).layout.traits & HANDED != 0
    return PyCapsule_CheckExact(leaf)


cdef inline object convert_leaf(
    Py_ssize_t index, Request* request, object casts, object order, Ties ties, list results
):
    cdef Py_ssize_t first = ties.same_object(index)
    if first != index:
        return results[first]
    array = ties.leaves[index]
    cdef Reader reader = reader_for(array)
    cdef bint is_there = is_already_there(array, reader, request)
    cdef DType wanted = None
    if type(casts) is not dict:
        wanted = casts
    elif is_there:
        with suppress(BufferError):  # A dtype that fdx does not know is not among them.
            wanted = casts.get(as_dtype(array.dtype))
    cdef Tensor tensor = read_for(array, reader, request, wanted, order, is_there)
    if tensor is None:
        return array
    first = ties.same_view(index, tensor)
    if first != index:
        return results[first]
    if type(casts) is dict and not tensor.layout.traits & (DESCRIBED | NUMPY_ONLY):
        wanted = casts.get(tensor.dtype)
    if wanted is not None or order is not None:
        tensor = apply_options(tensor, reader, request, wanted, order, is_there)
    return array if tensor is None else finish(tensor, request)
