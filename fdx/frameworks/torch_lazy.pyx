"""Private shortcut: the values of a small conj or neg view, without torch's dispatcher."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from fdx.abi.dlpack cimport kDLComplex, kDLCPU, kDLFloat
from fdx.core.host cimport copy_on_host
from fdx.core.tensor cimport Tensor, byte_count
from fdx.frameworks cimport torch_internals as internals

ctypedef fused Number:
    uint32_t
    uint64_t

cdef enum:
    SMALL = 1 << 16  # Beyond this, torch's one pass beats these two.


cdef Tensor resolve_small(object array):
    """A copy with the signs applied, or None if torch should make it."""
    cdef uint64_t lazy = internals.keys_of(array) & (internals.conj_key | internals.neg_key)
    cdef Tensor view = internals.read_plain(array, False, lazy)
    if view is None or view.dl.device.device_type != kDLCPU or byte_count(view) > SMALL:
        return None
    cdef bint conj = lazy == internals.conj_key
    cdef int bits = view.dl.dtype.bits >> conj
    if view.dl.dtype.code != (kDLComplex if conj else kDLFloat) or bits < 32:
        return None
    cdef Tensor copy = copy_on_host(view)
    if bits == 32:
        flip_signs(<uint32_t*>copy.dl.data, copy.layout.size, conj)
    else:
        flip_signs(<uint64_t*>copy.dl.data, copy.layout.size, conj)
    return copy


cdef inline void flip_signs(Number* data, int64_t count, bint imaginary) noexcept:
    cdef Number sign = <Number>1 << (8 * sizeof(Number) - 1)
    cdef int64_t index
    cdef Number real_sign = 0 if imaginary else sign
    count <<= imaginary
    for index in range(count // 2):  # In whole pairs, so that the compiler vectorises.
        data[2 * index] ^= real_sign
        data[2 * index + 1] ^= sign
    if count % 2:
        data[count - 1] ^= sign
