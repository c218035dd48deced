"""What lies behind an array: the one that it wraps, and the mapping that holds its memory.

A wrapper that forwards an export shows the bytes, and hides what the inner array knows about them.
"""

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject_HasAttr
from libc.stdint cimport uintptr_t

from fdx.core.tensor cimport Tensor
from fdx.frameworks.hidden cimport refuse_hidden_meaning

import gc
from mmap import mmap
from pickle import PickleBuffer
from types import FunctionType, ModuleType

from fdx.errors import HiddenMeaningError, ProducerError, type_name

cnp.import_array()


cdef extern from "Python.h":
    bint PyObject_IS_GC(object value)


# The search costs a bounded time, whatever else the wrapper refers to.
cdef enum:
    MAX_DEPTH = 5  # Two wrappers, each with a dict of attributes, and then the array.
    MAX_REFERENTS = 64
    MAX_BASES = 32

cdef object get_referents = gc.get_referents
cdef tuple SHARED_BY_ALL = (type, ModuleType, FunctionType)


cdef int look_inside(object wrapper, Tensor tensor) except -1:
    """Apply to the Tensor that `wrapper` exported what the array inside it would have."""
    cdef list level = [wrapper], deeper
    cdef bint found = False
    refuse_hidden_meaning(wrapper, tensor)
    for _ in range(MAX_DEPTH if tensor.layout.size else 0):
        deeper = []
        for inner in <list>get_referents(*level):
            if cnp.PyArray_Check(inner):
                found |= examine_ndarray(<cnp.ndarray>inner, tensor)
            elif not PyObject_IS_GC(inner) or isinstance(inner, SHARED_BY_ALL):
                pass
            elif type(inner) not in (dict, tuple, list) and PyObject_HasAttr(type(inner), "is_neg"):
                found |= examine_torch_tensor(inner, tensor)
            elif len(deeper) < MAX_REFERENTS and not is_large_container(inner):
                deeper.append(inner)
        if found or not deeper:
            break
        level = deeper
    return 0


cdef inline bint is_large_container(object value) except -1:
    return isinstance(value, (dict, list, tuple, set, frozenset)) and len(value) > MAX_REFERENTS


cdef bint examine_ndarray(cnp.ndarray inner, Tensor tensor) except -1:
    """Return whether the tensor starts within this array."""
    cdef char* low = cnp.PyArray_BYTES(inner)
    cdef char* high = low
    cdef Py_ssize_t axis, reach
    for axis in range(cnp.PyArray_NDIM(inner)):
        reach = (cnp.PyArray_DIM(inner, axis) - 1) * cnp.PyArray_STRIDE(inner, axis)
        low, high = low + min(reach, 0), high + max(reach, 0)
    if not low <= <char*>tensor.dl.data <= high:
        return False
    if not cnp.PyArray_CheckExact(inner):
        refuse_hidden_meaning(inner, tensor)
    if may_be_mapped(inner):
        hold_mapping(inner, tensor)
    return True


cdef bint examine_torch_tensor(object inner, Tensor tensor) except -1:
    try:
        if inner.data_ptr() != <uintptr_t>tensor.dl.data:
            return False
    except RuntimeError:  # It has no storage, so it is not what was exported.
        return False
    if inner.is_neg():  # torch's own export drops the sign.
        raise HiddenMeaningError("this wrapper holds a lazy neg view; pass the torch tensor itself")
    refuse_hidden_meaning(inner, tensor)
    return True


cdef int hold_mapping(object array, Tensor tensor) except -1:
    """An ndarray refers to its mapping without holding a buffer, so close() would unmap it."""
    cdef void* base
    exporter, link = None, array
    for _ in range(MAX_BASES):
        if cnp.PyArray_Check(link):
            base = cnp.PyArray_BASE(<cnp.ndarray>link)
            exporter, link = None, None if base == NULL else <object>base
        elif type(link) is memoryview:
            exporter, link = link, viewed_object(link, array)
        elif PyObject_CheckBuffer(link):
            exporter = link if exporter is None else exporter
            break
        elif link is not None and PyObject_HasAttr(link, "base"):  # as_strided's stand-in.
            link = link.base
        else:
            break
    if exporter is not None and type(exporter) is not bytes and type(exporter) is not Tensor:
        try:
            tensor.owner = (tensor.owner, PickleBuffer(exporter))
        except (BufferError, TypeError, ValueError):
            if isinstance(exporter, mmap):
                raise closed(array) from None
    return 0


cdef object viewed_object(object view, object array):
    try:
        return view.obj
    except ValueError:
        raise closed(array) from None


cdef object closed(object array):
    return ProducerError(
        f"the memory under this {type_name(array)} was closed or released; open it again"
    )
