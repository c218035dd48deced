"""Checking what a function returned, and finding out whether anything else can reach it."""

from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject

from fdx.core.dtypes cimport DType
from fdx.core.layout cimport HANDED
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.exchange.convert cimport convert

import sys

import numpy as np

from fdx.errors import BadArgumentError
from fdx.exchange.calls import from_dlpack
from fdx.functions.programs import Spec
from fdx.functions.structure import NUMBERS

cdef object ndarray = np.ndarray


cdef Tensor read_result(object program, object value, Py_ssize_t index, Request* request):
    """Convert for a consumer of Tensors, with the shape and dtype that the program promises."""
    cdef Tensor tensor = convert(value, request)
    if program.outputs is None:
        return tensor
    spec = (<tuple>program.outputs)[index]
    shape, dtype = spec
    if tensor.layout.row == (<DType>dtype).row and has_shape(tensor, <tuple>shape):
        return tensor
    found = Spec.of(tensor)
    # A Python number has no dtype of its own. A cast of integers refuses what does not fit.
    if found.narrowed() == spec or type(value) in NUMBERS and shape == ():
        return convert(from_dlpack(tensor, dtype=dtype), request)
    raise BadArgumentError(
        f"array {index} in the result of {program.name} is {found}, where {spec} is expected"
    )


cdef inline bint has_shape(Tensor tensor, tuple shape) except -1:
    cdef int axis
    if tensor.dl.ndim != len(shape):
        return False
    for axis in range(tensor.dl.ndim):
        if tensor.dl.shape[axis] != <Py_ssize_t>shape[axis]:
            return False
    return True


cdef bint is_unshared(list values, Py_ssize_t index) except -1:
    """Whether the list is the only way to this array's memory, which no constant then shares."""
    if references(PyList_GET_ITEM(values, index)) != 1:
        return False
    value = values[index]
    while type(value) is ndarray and not value.flags.owndata:
        if value.base is None or held_by(value.base) != 1:
            return False
        value = value.base
    if type(value) is ndarray:
        return True
    if type(value) is Tensor:
        return is_unshared_output(<Tensor>value)
    cupy = sys.modules.get("cupy")
    return (
        cupy is not None and type(value) is cupy.ndarray and value.base is None
        and type(value.data.mem) is cupy.cuda.memory.PooledMemory
        and held_by(value.data) == 1 and held_by(value.data.mem) == 1
    )


cdef inline Py_ssize_t held_by(object temporary) noexcept:
    """The references to an attribute's value, without the one that reading it has made."""
    return references(<PyObject*>temporary) - 1


cdef bint is_unshared_output(Tensor tensor) noexcept:
    """A kernel gives away what fdx.empty(like=) made. A view of that holds it as its owner."""
    while type(tensor.owner) is Tensor:
        if references(<PyObject*>tensor.owner) != 1:
            return False
        tensor = <Tensor>tensor.owner
    return tensor.layout.traits & HANDED != 0
