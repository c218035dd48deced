"""The three forms of elements narrower than a byte.

DLPack and JAX pack them, low bits first. ml_dtypes pads each to a byte. torch packs two float4
values into one element, which halves the last axis.
"""

from libc.stdint cimport int64_t, uint8_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU
from fdx.core.dtypes cimport FLOAT4_PAIR_ROW, element_bits
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport COPIED, MAX_AXES, PADDED, SCATTERED
from fdx.core.lifetime cimport new_tensor
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport sub_view
from fdx.host.copies cimport allocate_host, as_ndarray

import numpy as np

from fdx.errors import UnsupportedDTypeError


cdef Tensor paired_view(Tensor tensor):
    """Packed float4 as pairs, or None if the neighbours of a pair do not share a byte."""
    cdef int64_t shape[MAX_AXES]
    cdef int64_t strides[MAX_AXES]
    cdef int axis, last = tensor.dl.ndim - 1
    if last < 0 or tensor.dl.shape[last] % 2 or tensor.dl.strides[last] != 1:
        return None
    for axis in range(last):
        if tensor.layout.size and tensor.dl.shape[axis] > 1 and tensor.dl.strides[axis] % 2:
            return None
        shape[axis], strides[axis] = tensor.dl.shape[axis], tensor.dl.strides[axis] // 2
    shape[last], strides[last] = tensor.dl.shape[last] // 2, 1
    cdef DLTensor view = tensor.dl
    view.shape, view.strides, view.dtype.lanes = shape, strides, 2
    return sub_view(tensor, &view, tensor.layout.traits & COPIED)


cdef object byte_array(Tensor tensor):
    return as_ndarray(tensor, np.dtype(np.uint8))


cdef Tensor new_host_tensor(DLTensor wanted, int traits):
    cdef Tensor fresh = new_tensor(None)
    wanted.data, wanted.device = <void*>fresh, DLDevice(kDLCPU, 0)
    wanted.strides, wanted.byte_offset = NULL, 0
    fill_tensor(fresh, &wanted, traits | COPIED)
    allocate_host(fresh)
    return fresh


cdef Tensor unpack(Tensor tensor):
    """A row-major padded copy of host data that is packed or in pairs."""
    cdef int64_t shape[MAX_AXES]
    cdef int64_t strides[MAX_AXES]
    cdef DLTensor source = tensor.dl
    cdef int axis
    if tensor.layout.row == FLOAT4_PAIR_ROW:
        return unpack_pairs(tensor)
    if source.dtype.lanes != 1:
        raise UnsupportedDTypeError(f"fdx cannot reorder packed {tensor.dtype}; make it contiguous")
    cdef Tensor padded = new_host_tensor(source, PADDED)
    # Row-major data is one long axis.
    shape[0], strides[0] = padded.layout.size, 1
    if tensor.layout.traits & SCATTERED:
        for axis in range(source.ndim):
            shape[axis], strides[axis] = source.shape[axis], source.strides[axis]
    else:
        source.ndim = 1
    with nogil:
        unpack_axes(
            <uint8_t*>source.data, 0, source.dtype.bits, source.ndim, shape, strides,
            <uint8_t*>padded.dl.data,
        )
    return padded


cdef inline int64_t split_bytes(
    const uint8_t* data, int bits, int64_t count, uint8_t* out
) noexcept nogil:
    cdef int64_t index
    cdef int place, each = 8 // bits
    cdef uint8_t byte
    for index in range(count // each):
        byte = data[index]
        for place in range(each):
            out[index * each + place] = (byte >> (place * bits)) & ((1 << bits) - 1)
    return count // each * each


cdef int64_t unpack_bytes(
    const uint8_t* data, int bits, int64_t count, uint8_t* out
) noexcept nogil:
    """Unpack whole bytes, and return how many elements. Constant widths are vectorised."""
    if bits == 4:
        return split_bytes(data, 4, count, out)
    if bits == 2:
        return split_bytes(data, 2, count, out)
    return split_bytes(data, 1, count, out) if bits == 1 else 0


cdef uint8_t* unpack_axes(
    const uint8_t* data, int64_t first, int bits, int ndim, const int64_t* shape,
    const int64_t* strides, uint8_t* out,
) noexcept nogil:
    cdef int64_t index, bit
    cdef unsigned window
    if ndim > 1:
        for index in range(shape[0]):
            out = unpack_axes(
                data, first + index * strides[0], bits, ndim - 1, shape + 1, strides + 1, out
            )
        return out
    cdef int64_t done = 0
    if strides[0] == 1 and first * bits % 8 == 0:
        done = unpack_bytes(data + first * bits // 8, bits, shape[0], out)
    for index in range(done, shape[0]):
        bit = (first + index * strides[0]) * bits
        window = data[bit >> 3]
        if (bit & 7) + bits > 8:
            window |= data[(bit >> 3) + 1] << 8
        out[index] = (window >> (bit & 7)) & ((1 << bits) - 1)
    return out + shape[0]


cdef Tensor unpack_pairs(Tensor tensor):
    cdef int64_t shape[MAX_AXES]
    cdef DLTensor wanted = tensor.dl
    cdef int axis
    shape[0] = 1
    for axis in range(wanted.ndim):
        shape[axis] = wanted.shape[axis]
    wanted.ndim, wanted.shape, wanted.dtype.lanes = max(wanted.ndim, 1), shape, 1
    shape[wanted.ndim - 1] *= 2
    cdef Tensor padded = new_host_tensor(wanted, PADDED)
    pairs, values = byte_array(tensor), byte_array(padded)
    np.bitwise_and(pairs, 15, out=values[..., 0::2])
    np.right_shift(pairs, 4, out=values[..., 1::2])
    return padded


cdef inline int64_t join_bytes(
    const uint8_t* values, int bits, int64_t count, uint8_t* out
) noexcept nogil:
    cdef int64_t index
    cdef int place, each = 8 // bits
    cdef uint8_t byte
    for index in range(count // each):
        byte = 0
        for place in range(each):
            byte |= (values[index * each + place] & ((1 << bits) - 1)) << (place * bits)
        out[index] = byte
    return count // each * each


cdef int64_t pack_bytes(
    const uint8_t* values, int bits, int64_t count, uint8_t* out
) noexcept nogil:
    """The inverse of unpack_bytes."""
    if bits == 4:
        return join_bytes(values, 4, count, out)
    if bits == 2:
        return join_bytes(values, 2, count, out)
    return join_bytes(values, 1, count, out) if bits == 1 else 0


cdef Tensor pack(Tensor tensor):
    """A row-major packed copy of padded host data."""
    cdef Tensor packed = new_host_tensor(tensor.dl, 0)
    cdef Tensor source = tensor
    if tensor.layout.traits & SCATTERED:
        source = new_host_tensor(tensor.dl, PADDED)
        byte_array(source)[...] = byte_array(tensor)
    cdef const uint8_t* values = <uint8_t*>source.dl.data
    cdef uint8_t* out = <uint8_t*>packed.dl.data
    cdef int bits = element_bits(tensor.dl.dtype), filled = 0
    cdef unsigned window = 0
    cdef int64_t index, done
    with nogil:
        done = pack_bytes(values, bits, packed.layout.size, out)
        out += done * bits // 8
        for index in range(done, packed.layout.size):
            window |= (values[index] & ((1 << bits) - 1)) << filled
            filled += bits
            if filled >= 8:
                out[0] = <uint8_t>window
                out, window, filled = out + 1, window >> 8, filled - 8
        if filled:
            out[0] = <uint8_t>window
    return packed
