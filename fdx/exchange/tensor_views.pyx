"""Basic indexing, reshape and transpose of a plain Tensor. Each gives a view, as in NumPy."""

from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLTensor
from fdx.core.dtypes cimport element_bytes
from fdx.core.filling cimport read_geometry
from fdx.core.layout cimport (
    DEFERRED, DESCRIBED, MAX_AXES, PACKED, PADDED, SCATTERED, is_addressable,
)
from fdx.core.tensor cimport Tensor, for_blind
from fdx.core.views cimport sub_view

import operator
from math import prod

import numpy as np

from fdx.errors import (
    BadArgumentError, CopyRequiredError, HiddenMeaningError, UnsupportedDeviceError,
    UnsupportedDTypeError,
)


cdef Tensor viewable(Tensor tensor):
    tensor = for_blind(tensor)
    if tensor.layout.traits & DEFERRED:
        raise HiddenMeaningError("these values are encoded, and have no view; use Tensor.decode()")
    if tensor.layout.traits & PACKED:
        raise UnsupportedDTypeError(f"packed {tensor.dtype} has no views; use fdx.to_numpy(tensor)")
    if not is_addressable(tensor.dl.device):
        raise UnsupportedDeviceError(f"fdx makes views on cpu and cuda, not on {tensor.device}")
    return tensor


cdef Tensor view_with(Tensor tensor, object shape, object strides, int64_t offset):
    cdef int64_t axes[2 * MAX_AXES]
    cdef DLTensor view = tensor.dl
    read_geometry(shape, strides, &view, axes)
    if 0 not in shape:
        view.data = <char*>view.data + offset * element_bytes(view.dtype)
    return sub_view(tensor, &view, tensor.layout.traits & PADDED)


cdef inline bint is_integer(object item) except -1:
    return type(item) is int or isinstance(item, np.integer)


cdef object index(tensor, key):
    """None for a described Tensor or another kind of key, which formats/indexing.pyx takes."""
    cdef Tensor source = tensor
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef int axis = 0, taken = 0, ellipses = 0
    cdef int64_t offset = 0
    for item in items:
        if item is Ellipsis:
            ellipses += 1
        elif type(item) is slice or is_integer(item):
            taken += 1
        elif item is not None:
            return None
    if source.layout.traits & DESCRIBED:
        return None
    source = viewable(source)
    if taken > source.dl.ndim or ellipses > 1:
        raise IndexError(f"{key!r} has too many indices for a Tensor of {source.dl.ndim} axes")
    shape, strides = [], []
    for item in items if ellipses else (*items, Ellipsis):
        if item is None:
            shape.append(1)
            strides.append(1)
        elif item is Ellipsis:
            for _ in range(source.dl.ndim - taken):
                shape.append(source.dl.shape[axis])
                strides.append(source.dl.strides[axis])
                axis += 1
        else:
            extent, stride = source.dl.shape[axis], source.dl.strides[axis]
            if type(item) is slice:
                start, stop, step = item.indices(extent)
                shape.append(len(range(start, stop, step)))
                strides.append(stride * step if shape[-1] > 1 else stride)
            elif -extent <= item < extent:
                start = int(item) % extent
            else:
                raise IndexError(f"index {item} is out of range: axis {axis} has {extent}")
            offset, axis = offset + start * stride, axis + 1
    return view_with(source, shape, strides, offset)


cdef list integers(tuple given, str name):
    """From f(2, 3) or f((2, 3))."""
    try:
        spread = given[0] if len(given) == 1 and not is_integer(given[0]) else given
        return list(map(operator.index, spread))
    except TypeError:
        raise BadArgumentError(f"{name} is {given!r}; give integers") from None


cdef object transpose(tensor, tuple axes):
    cdef Tensor source = viewable(tensor)
    cdef int ndim = source.dl.ndim
    order = integers(axes, "axes") if axes else list(range(ndim))[::-1]
    for place, axis in enumerate(order):
        order[place] = axis + ndim if axis < 0 else axis
    if sorted(order) != list(range(ndim)):
        raise BadArgumentError(f"axes is {axes!r}; name each of the {ndim} axes once")
    shape = list(map(source.shape.__getitem__, order))
    return view_with(source, shape, list(map(source.strides.__getitem__, order)), 0)


cdef object reshape(tensor, tuple shape):
    cdef Tensor source = viewable(tensor)
    extents = integers(shape, "shape")
    if extents.count(-1) == 1 and prod(extents) < 0:
        extents[extents.index(-1)] = source.layout.size // -prod(extents)
    if min(extents, default=0) < 0 or prod(extents) != source.layout.size:
        raise BadArgumentError(f"the shape {source.shape} cannot become {shape!r}")
    is_plain = not (source.layout.traits & SCATTERED and source.layout.size)
    return view_with(source, extents, None if is_plain else strides_for(source, extents), 0)


cdef list strides_for(Tensor source, list extents):
    """Each new axis must lie within a run of old axes that step as one."""
    cdef int axis = source.dl.ndim
    strides, left, stride = [], 1, 1
    for extent in reversed(extents):
        while left % extent:
            axis -= 1
            if source.dl.shape[axis] == 1:
                continue
            if left == 1:
                stride = source.dl.strides[axis]
            elif source.dl.strides[axis] != stride * left:
                raise CopyRequiredError(
                    f"no view of the strides {source.strides} has the shape {tuple(extents)}; "
                    'use fdx.from_dlpack(tensor, order="C") first'
                )
            left *= source.dl.shape[axis]
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return strides[::-1]
