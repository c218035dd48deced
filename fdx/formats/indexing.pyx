"""Tensor[key]: a view of some rows where there is one, and otherwise a copy of their values."""

cimport cython
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t

from fdx.abi.dlpack cimport DLTensor
from fdx.core.layout cimport COPIED, DESCRIBED, MAX_AXES, PACKED, PADDED, is_addressable
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport sub_view
from fdx.formats.binding cimport Binding, Format
from fdx.formats.decode.values cimport pick_rows
from fdx.formats.patterns cimport MAX_BUFFERS, Pattern, pattern_of

import numpy as np

from fdx.errors import HiddenMeaningError, UnsupportedDeviceError, UnsupportedDTypeError, type_name
from fdx.exchange.calls import to_numpy
from fdx.formats.describe.slices import first_rows

cdef enum:
    MAX_SLICES = 64  # Lengths that are remembered for one description.
    ONE_ROW = -1  # As a count: one row, without its axis.


cdef struct Cut:  # As in slices.py.
    int64_t length, block, step
    bint shared


@cython.final
cdef class Slice:
    """Views of so many rows. Without a pattern, there are none."""
    cdef Pattern pattern
    cdef Cut cuts[MAX_BUFFERS]


def rows(Tensor tensor, key):
    """exchange/tensor_views.pyx has taken the integers and slices of a plain Tensor."""
    cdef Binding binding = None
    if tensor.layout.traits & DESCRIBED:
        binding = <Binding>tensor.attached.meaning
        if binding.format.pages is not None:
            raise HiddenMeaningError("a paged Tensor has no rows in memory; index Tensor.decode()")
        if binding.format.decoder is None:
            return binding.for_blind(tensor)[key]
    elif tensor.layout.traits & (PACKED | PADDED):
        raise UnsupportedDTypeError(f"to index {tensor.dtype}, describe it with fdx.formats.packed")
    elif not is_addressable(tensor.dl.device):
        raise UnsupportedDeviceError(f"fdx indexes cpu and cuda memory, not {tensor.device}")
    if not (tensor.dl.ndim if binding is None else binding.format.ndim):
        raise IndexError("a Tensor with no axes cannot be indexed")
    cdef int64_t extent = tensor.dl.shape[0] if binding is None else binding.lengths[0]

    if type(key) is int:
        return run_of_rows(tensor, binding, within(key, extent), ONE_ROW, 1)
    if type(key) is slice:
        chosen = range(extent)[key]
        count = len(chosen)
        return run_of_rows(
            tensor, binding, chosen.start if count else 0, count, chosen.step if count > 1 else 1
        )
    if type(key) is list and set(map(type, key)) <= {int}:
        return pick_rows(tensor, binding, listed(key, extent))
    ids = None
    if isinstance(key, (list, range, np.generic)):
        ids = np.asarray(key, np.int64 if type(key) is range else None)
    elif hasattr(key, "__dlpack__"):
        ids = to_numpy(key)
    if ids is None or ids.dtype.kind not in "iu":
        found = type_name(key) if ids is None else f"{type_name(key)} of {ids.dtype}"
        raise TypeError(
            f"a Tensor takes an integer, a slice, or a list or an array of integers, for its first "
            f"axis, and not a {found}; use fdx.to_numpy(tensor)[key]"
        )
    if not ids.ndim:
        return tensor[int(ids)]
    return with_axes(pick_rows(tensor, binding, listed(ids.ravel().tolist(), extent)), ids.shape)


cdef int64_t within(object row, int64_t extent) except -1:
    if not -extent <= row < extent:
        raise IndexError(f"row {row} is out of range: the first axis has {extent}")
    return <int64_t>row + (extent if <int64_t>row < 0 else 0)


cdef bytearray listed(list chosen, int64_t extent):
    chosen = chosen.copy()  # Another thread may change the caller's.
    cdef bytearray result = bytearray(len(chosen) * sizeof(uint32_t))
    cdef int64_t row
    for index in range(len(chosen)):
        row = within(chosen[index], extent)
        if row > <int64_t>UINT32_MAX:
            raise IndexError(f"row {row} is past 2**32, so it cannot be listed; slice first")
        (<uint32_t*><char*>result)[index] = row
    return result


cdef Tensor run_of_rows(Tensor tensor, Binding binding, int64_t first, int64_t count, int64_t step):
    cdef Tensor view = described_view(tensor, binding.format, first, count) if step == 1 else None
    if view is not None:
        return view
    chosen = [first] if count == ONE_ROW else list(range(first, first + count * step, step))
    view = pick_rows(tensor, binding, listed(chosen, binding.lengths[0]))
    return with_axes(view, ()) if count == ONE_ROW else view


cdef Tensor with_axes(Tensor picked, tuple lengths):
    """Fresh rows, with these axes in place of their first."""
    cdef int64_t axes[2 * MAX_AXES]
    cdef DLTensor view = picked.dl
    cdef int axis, count = len(lengths)
    cdef int64_t stride = view.strides[0]
    if count + view.ndim - 1 > MAX_AXES:
        raise IndexError(f"the result would have over {<int>MAX_AXES} axes")
    for axis in range(count - 1, -1, -1):
        axes[axis], axes[MAX_AXES + axis] = lengths[axis], stride
        stride *= axes[axis] if picked.layout.size else 0
    for axis in range(1, view.ndim):
        axes[count + axis - 1] = view.shape[axis]
        axes[MAX_AXES + count + axis - 1] = view.strides[axis]
    view.ndim, view.shape, view.strides = count + view.ndim - 1, axes, axes + MAX_AXES
    return sub_view(picked, &view, COPIED)


cdef Tensor described_view(Tensor tensor, Format format, int64_t first, int64_t count):
    """None if the rows do not start and end where the blocks of every buffer allow."""
    cdef int64_t shifts[MAX_BUFFERS]
    cdef int64_t start, inside
    cdef const Cut* cut
    if not (count and tensor.layout.size):
        return None
    sources = list(format.buffers)
    sources[0] = tensor  # It may have changed streams since.
    cdef Slice known = format.slices.get(count)
    if known is None:
        known = learn_slice(tensor, sources, count)
        if len(format.slices) >= MAX_SLICES:
            format.slices.clear()
        format.slices[count] = known
    if known.pattern is None:
        return None
    for index in range(len(sources)):
        cut = &known.cuts[index]
        start = first * cut.length
        inside = start % cut.block
        if inside and not (cut.shared and inside + abs(count) * cut.length <= cut.block):
            return None
        shifts[index] = start // cut.block * cut.step
    return known.pattern.apply(sources, shifts, tensor.attached)


cdef Slice learn_slice(Tensor tensor, list sources, int64_t count):
    cdef Slice result = Slice.__new__(Slice)
    found = first_rows(tensor, abs(count), count != ONE_ROW)
    if found is not None:
        result.pattern = pattern_of(found[0], sources)
    if result.pattern is not None:
        for index, (length, block, step, shared) in enumerate(found[1]):
            result.cuts[index] = Cut(length, block, step, shared)
    return result
