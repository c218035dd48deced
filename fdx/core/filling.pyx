"""Filling in a new Tensor: from a DLTensor, which is checked, or from another Tensor."""

from cpython.mem cimport PyMem_Malloc
from libc.stdint cimport int64_t, uint32_t, uintptr_t

from fdx.abi.dlpack cimport DLTensor, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport element_bits, element_bytes, find_row
from fdx.core.layout cimport (
    ASKED_FOR_BYTES, BACKS_NDARRAY, BYTE_STRIDES, INLINE_AXES, LENT, LISTED, MAX_AXES, PADDED,
    SWAPPED, explain_faults, fill_row_major, inspect_layout, is_addressable, measure_small,
    read_axes, same_device,
)
from fdx.core.lifetime cimport new_tensor
from fdx.core.portable cimport mul_overflows
from fdx.core.tensor cimport Tensor

from fdx.errors import BadArgumentError, MalformedTensorError


cdef int fill_tensor(Tensor tensor, const DLTensor* source, uint32_t traits) except -1:
    """Check `source`, and copy it into a new Tensor. This is the only way in."""
    if not fill_small(tensor, source, traits):
        fill_any(tensor, source, traits)
    return 0


cdef inline bint fill_small(Tensor tensor, const DLTensor* source, uint32_t traits) noexcept:
    cdef int row = find_row(source.dtype), bits = source.dtype.bits
    cdef int shift = (bits >= 16) + (bits >= 32) + (bits >= 64) + (bits >= 128)
    if (
        row < 0 or element_bits(source.dtype) != 8 << shift or bits < 8 or source.byte_offset
        or source.shape == NULL or source.strides == NULL
        or source.device.device_type not in (kDLCPU, kDLCUDA) or source.device.device_id < 0
        or not measure_small(
            source.data, source.ndim, source.shape, source.strides,
            shift if traits & BYTE_STRIDES else 0, shift, tensor.axes, &tensor.layout,
        )
    ):
        return False
    tensor.dl.data, tensor.dl.device, tensor.dl.ndim = source.data, source.device, source.ndim
    tensor.dl.dtype, tensor.dl.byte_offset = source.dtype, 0
    tensor.dl.shape, tensor.dl.strides = tensor.axes, tensor.axes + source.ndim
    tensor.layout.traits |= traits & ~(PADDED | BYTE_STRIDES)
    tensor.layout.row = row
    return True


cdef int fill_any(Tensor tensor, const DLTensor* source, uint32_t traits) except -1:
    cdef uint32_t faults = inspect_layout(source, traits, &tensor.layout)
    if faults:
        raise malformed(source, faults)
    copy_geometry(tensor, source)
    if is_addressable(source.device):
        tensor.dl.data = <void*>(<uintptr_t>source.data + source.byte_offset)
        tensor.dl.byte_offset = 0
    if source.strides == NULL or tensor.layout.size == 0:
        fill_row_major(source.ndim, tensor.dl.shape, tensor.dl.strides)
        tensor.layout.traits &= ~BYTE_STRIDES
    else:
        copy_strides(tensor, source.strides)
    return 0


cdef object malformed(const DLTensor* source, uint32_t faults):
    _, field, value, requirement = explain_faults(source, faults)[0]
    return MalformedTensorError(f"malformed tensor: {field} is {value}; {requirement}")


cdef inline int copy_geometry(Tensor tensor, const DLTensor* source) except -1:
    """Copy everything but the values of the strides."""
    cdef int axis, ndim = source.ndim
    cdef int64_t* axes = tensor.axes
    if ndim > INLINE_AXES:
        axes = <int64_t*>PyMem_Malloc(2 * ndim * sizeof(int64_t))
        if axes == NULL:
            raise MemoryError()
    tensor.dl = source[0]
    tensor.dl.shape, tensor.dl.strides = axes, axes + ndim
    for axis in range(ndim):
        axes[axis] = source.shape[axis]
    return 0


cdef inline void copy_strides(Tensor tensor, const int64_t* strides) noexcept:
    """Count in elements if possible, and make a negative or huge stride of a 1-long axis 1."""
    cdef int64_t itemsize = element_bytes(tensor.dl.dtype), ragged = 0, stride, unused
    cdef const int64_t* shape = tensor.dl.shape
    cdef int64_t* out = tensor.dl.strides
    cdef int axis, shift = 0, ndim = tensor.dl.ndim
    if tensor.layout.traits & BYTE_STRIDES:
        # Byte strides come only with NumPy's dtypes, whose sizes are powers of two.
        for axis in range(ndim):
            ragged |= strides[axis] if shape[axis] > 1 else 0
        if not ragged & (itemsize - 1):
            tensor.layout.traits &= ~BYTE_STRIDES
            shift = (itemsize >= 2) + (itemsize >= 4) + (itemsize >= 8) + (itemsize >= 16)
    for axis in range(ndim):
        stride = strides[axis] >> shift
        if shape[axis] == 1 and (stride < 0 or mul_overflows(stride, itemsize, &unused)):
            stride = 1
        out[axis] = stride


cdef int read_geometry(object shape, object strides, DLTensor* view, int64_t* axes) except -1:
    """Give `view` these axes, stored in 2 * MAX_AXES places. Strides of None mean row-major."""
    view.ndim, view.shape, view.strides = read_axes(shape, "shape", axes), axes, NULL
    if strides is not None:
        view.strides = axes + MAX_AXES
        if read_axes(strides, "strides", view.strides) != view.ndim:
            raise BadArgumentError(f"strides is {strides}: shape {shape} needs one for each axis")
    return 0


cdef Tensor view_of(Tensor tensor):
    """A second Tensor for the same elements, which the caller may still adjust."""
    cdef Tensor view = new_tensor(tensor)
    cdef int axis
    copy_geometry(view, &tensor.dl)
    for axis in range(tensor.dl.ndim):
        view.dl.strides[axis] = tensor.dl.strides[axis]
    view.layout = tensor.layout
    view.layout.traits &= ~(LENT | LISTED | ASKED_FOR_BYTES | BACKS_NDARRAY)
    view.attached = tensor.attached
    view.ready = tensor.ready
    view.deferred, view.producer = tensor.deferred, tensor.producer
    return view


cdef bint same_elements(Tensor a, Tensor b) noexcept:
    """Pinned and managed memory changes its label on the way, so only the address counts there."""
    cdef int axis
    if (
        a.dl.data != b.dl.data and a.layout.size  # An empty tensor is exported with no address.
        or a.dl.byte_offset != b.dl.byte_offset or a.dl.ndim != b.dl.ndim
        or a.layout.row != b.layout.row or a.dl.dtype.code != b.dl.dtype.code
        or a.dl.dtype.bits != b.dl.dtype.bits or a.dl.dtype.lanes != b.dl.dtype.lanes
        or (a.layout.traits ^ b.layout.traits) & (PADDED | BYTE_STRIDES | SWAPPED)
    ):
        return False
    if not same_device(a.dl.device, b.dl.device):
        if not (is_addressable(a.dl.device) and is_addressable(b.dl.device)):
            return False
    for axis in range(a.dl.ndim):
        if a.dl.shape[axis] != b.dl.shape[axis]:
            return False
        if a.dl.shape[axis] > 1 and a.dl.strides[axis] != b.dl.strides[axis]:
            return False
    return True
