"""Tensors that are derived from another: other elements in its memory, or the plan of its copy."""

from libc.stdint cimport int64_t, uint32_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLTensor
from fdx.core.dtypes cimport UINT8_ROW, as_dtype, dtype_at
from fdx.core.filling cimport fill_tensor, read_geometry, view_of
from fdx.core.layout cimport (
    COPIED, MAX_AXES, NEWER_MINOR, PACKED, PADDED, READ_ONLY, ROW_ORDER, SCATTERED, fill_row_major,
    is_dense,
)
from fdx.core.lifetime cimport new_tensor
from fdx.core.tensor cimport Tensor, byte_count

from fdx.errors import BadArgumentError


cdef Tensor sub_view(Tensor tensor, const DLTensor* view, uint32_t traits):
    """A plain Tensor for a part of the memory of `tensor`, with its access and its stream."""
    cdef Tensor result = new_tensor(tensor)
    fill_tensor(result, view, traits | tensor.layout.traits & (READ_ONLY | NEWER_MINOR))
    result.ready = tensor.ready
    return result


cdef Tensor view_within(Tensor tensor, dtype, shape, strides, int64_t offset, uint32_t traits):
    """sub_view from Python's values, and checked. `offset` counts bytes from the first element."""
    cdef int64_t axes[2 * MAX_AXES]
    cdef DLTensor view = tensor.dl
    cdef int64_t low = tensor.layout.low, high = tensor.layout.high
    read_geometry(shape, strides, &view, axes)
    view.data = <void*>(<uintptr_t>view.data + min(max(offset, low), high))
    view.dtype = as_dtype(dtype).dl
    cdef Tensor result = sub_view(tensor, &view, traits)
    if result.layout.size and not low - result.layout.low <= offset <= high - result.layout.high:
        raise BadArgumentError(
            f"{dtype} of the shape {shape} needs {result.layout.high - result.layout.low} bytes "
            f"around byte {offset}, and does not fit in these {high - low}"
        )
    return result


cdef Tensor blank_like(Tensor tensor, DLDevice device):
    """The description of a copy, with no memory yet. A dense source keeps its axis order."""
    cdef Tensor blank = view_of(tensor)
    blank.owner = blank.ready = blank.deferred = blank.producer = blank.attached = None
    blank.dl.data, blank.dl.byte_offset, blank.dl.device = NULL, 0, device
    blank.layout.traits &= PADDED | PACKED | SCATTERED
    blank.layout.traits |= COPIED
    if not tensor.layout.traits & SCATTERED or not is_dense(&tensor.dl, &tensor.layout):
        fill_row_major(blank.dl.ndim, blank.dl.shape, blank.dl.strides)
        blank.layout.traits &= ~SCATTERED
    blank.layout.low, blank.layout.high = 0, byte_count(blank)
    return blank


cdef Tensor blank_in(Tensor block, Tensor tensor):
    """blank_like, at the start of a block that has room for it. It is read-only if `tensor` is."""
    cdef Tensor blank = blank_like(tensor, block.dl.device)
    blank.owner, blank.ready, blank.dl.data = block, block.ready, block.dl.data
    blank.layout.traits |= tensor.layout.traits & READ_ONLY
    return blank


cdef Tensor in_row_order(Tensor tensor):
    """A view of the same elements whose copy is row-major, whatever their order now."""
    cdef Tensor view = view_of(tensor)
    view.layout.traits |= ROW_ORDER
    return view


cdef Tensor transposed(Tensor tensor):
    cdef int64_t shape[MAX_AXES]
    cdef int64_t strides[MAX_AXES]
    cdef DLTensor view = tensor.dl
    cdef int axis
    for axis in range(view.ndim):
        shape[axis] = view.shape[view.ndim - 1 - axis]
        strides[axis] = view.strides[view.ndim - 1 - axis]
    view.shape, view.strides = shape, strides
    return sub_view(tensor, &view, tensor.layout.traits & (COPIED | PADDED))


cdef Tensor byte_range(Tensor tensor):
    """Every byte between the lowest and the highest element, as a vector of uint8."""
    cdef int64_t length = tensor.layout.high - tensor.layout.low
    cdef DLTensor view = DLTensor(
        <char*>tensor.dl.data + tensor.layout.low, tensor.dl.device, 1, dtype_at(UINT8_ROW).dl,
        &length, NULL, 0,
    )
    return sub_view(tensor, &view, 0)


cdef Tensor byte_block(object owner, void* data, int64_t nbytes, DLDevice device):
    cdef DLTensor view = DLTensor(data, device, 1, dtype_at(UINT8_ROW).dl, &nbytes, NULL, 0)
    cdef Tensor block = new_tensor(owner)
    fill_tensor(block, &view, 0)
    return block
