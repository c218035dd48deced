"""Python numbers, and nested lists and tuples of them, as a new ndarray with every value exact."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t

from fdx.core.layout cimport MAX_AXES

import numpy as np

from fdx.errors import BadArgumentError, NotAnArrayError, UnsupportedDTypeError, type_name

cnp.import_array()


cdef object literal_values(object literal):
    cdef cnp.npy_intp shape[MAX_AXES]
    cdef int ndim = 0
    first = literal
    while type(first) is list or type(first) is tuple:
        if ndim == MAX_AXES:
            raise too_deep()
        shape[ndim], ndim = len(first), ndim + 1
        first = first[0] if first else 0.0
    cdef bint floats = type(first) is float
    try:  # Also for the slow way: it refuses a huge shape before anything walks through it.
        values = cnp.PyArray_SimpleNew(ndim, shape, cnp.NPY_FLOAT64 if floats else cnp.NPY_INT64)
    except ValueError as error:
        raise BadArgumentError(f"these lists make no array: {error}") from None
    cdef int64_t* out = <int64_t*>cnp.PyArray_DATA(<cnp.ndarray>values)
    return values if fill(literal, shape, ndim, floats, &out) else mixed_values(literal)


cdef inline bint put(object item, bint floats, int64_t** out) except -1:
    cdef int overflow = 0
    if floats and type(item) is float:
        (<double*>out[0])[0] = PyFloat_AS_DOUBLE(item)
    elif not floats and type(item) is int:
        out[0][0] = PyLong_AsLongLongAndOverflow(item, &overflow)
    else:
        return False
    out[0] += 1
    return not overflow


cdef bint fill(object items, cnp.npy_intp* shape, int ndim, bint floats, int64_t** out) except -1:
    """False unless the lists have this shape, and hold only floats or only 64-bit integers."""
    cdef Py_ssize_t index
    if ndim == 0:
        return put(items, floats, out)
    if (type(items) is not list and type(items) is not tuple) or len(items) != shape[0]:
        return False
    for index in range(shape[0]):
        if not (
            put(items[index], floats, out) if ndim == 1
            else fill(items[index], shape + 1, ndim - 1, floats, out)
        ):
            return False
    return True


cdef object mixed_values(object literal):
    largest = largest_integer(literal, 0)
    try:
        values = np.array(literal)
    except ValueError:
        raise BadArgumentError("these lists differ in length; pad them to one shape") from None
    if values.dtype.kind == "O" or values.dtype.kind in "fc" and largest > 2**53:
        raise UnsupportedDTypeError(
            f"no dtype holds all of these values exactly, with integers up to {largest}; "
            "make them all floats, or all integers of 64 bits"
        )
    return values


cdef object largest_integer(object item, int depth):
    """In magnitude. It refuses whatever NumPy could convert wrongly."""
    largest = 0
    if isinstance(item, (list, tuple)):
        if depth == MAX_AXES:
            raise too_deep()
        for inner in item:
            if type(inner) is not float:
                largest = max(largest, largest_integer(inner, depth + 1))
    elif isinstance(item, (int, np.integer)):
        return abs(int(item))
    elif type(item) is np.ndarray:
        if item.dtype.kind in "iu" and item.size:
            return max(-int(item.min()), int(item.max()))
    elif isinstance(item, (str, bytes)) or not isinstance(item, (float, complex, np.generic)):
        is_array = hasattr(item, "shape")
        raise NotAnArrayError(
            f"this list holds a {type_name(item)}; "
            + ("convert each item with fdx.to_numpy first" if is_array else "put a number there")
        )
    return largest


cdef object too_deep():
    return BadArgumentError(f"these lists are nested more than {MAX_AXES} deep")
