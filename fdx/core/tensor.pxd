cimport cython
from libc.stdint cimport int64_t, uint32_t

from fdx.abi.dlpack cimport DLDevice, DLTensor
from fdx.core.attachment cimport Attachment, Deferred
from fdx.core.dtypes cimport element_bits, element_bytes
from fdx.core.export cimport Export
from fdx.core.layout cimport BYTE_STRIDES, DESCRIBED, INLINE_AXES, PACKED, Layout
from fdx.core.release cimport Releaser
from fdx.core.stream cimport Stream


@cython.final
cdef class Tensor:
    cdef DLTensor dl  # Checked. On an addressable device, byte_offset is folded into data.
    cdef Layout layout
    # The bytes are kept alive by a Python object, a foreign resource, or both.
    cdef object owner
    cdef Releaser releaser
    cdef void* resource
    cdef bint releases_directly  # The releaser itself calls release() before it frees an owner.
    # Where the data is ready. None on the host: now. None on a GPU: unknown.
    cdef Stream ready
    cdef Deferred deferred  # Only with DEFERRED.
    cdef object producer  # On a device that fdx cannot drive, the array that it came from.
    cdef Attachment attached
    cdef int64_t axes[2 * INLINE_AXES]
    cdef object __weakref__


cdef Export* export_bare(Tensor tensor, uint32_t copied, bint legacy) except NULL
cdef Export* export_tensor(Tensor tensor, uint32_t copied, bint legacy) except NULL
cdef object device_object(DLDevice device)
cdef int read_device(object value, DLDevice* out) except -1


cdef inline Tensor for_blind(Tensor tensor):
    """What a consumer that knows nothing of sidecars may see. It can be DEFERRED."""
    if tensor.layout.traits & DESCRIBED:
        return tensor.attached.meaning.for_blind(tensor)
    return tensor


cdef inline int64_t byte_count(Tensor tensor) noexcept:
    """The bytes that a dense copy takes."""
    cdef int64_t size = tensor.layout.size, bits = element_bits(tensor.dl.dtype)
    if tensor.layout.traits & PACKED:
        return (size >> 3) * bits + (((size & 7) * bits + 7) >> 3)
    return size * element_bytes(tensor.dl.dtype)


cdef inline int64_t stride_unit(Tensor tensor) noexcept:
    """The bytes that a stride of 1 stands for."""
    return 1 if tensor.layout.traits & BYTE_STRIDES else element_bytes(tensor.dl.dtype)


cdef inline DLTensor* exported_view(Export* export, bint legacy) noexcept:
    return &export.managed.legacy.dl_tensor if legacy else &export.managed.versioned.dl_tensor
