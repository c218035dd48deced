"""Plain Tensors as the buffers of a description, and other views of their memory."""

from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport DLTensor
from fdx.core.dtypes cimport as_dtype
from fdx.core.layout cimport (
    DESCRIBED, MAX_AXES, PADDED, SCATTERED, axes_tuple, is_addressable, read_axes,
)
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport byte_range, view_within
from fdx.host.copies cimport ALIGNMENT

from fdx.errors import BadArgumentError, UnsupportedDeviceError, UnsupportedDTypeError
from fdx.exchange.calls import from_dlpack
from fdx.formats.codes import DECODED
from fdx.formats.validate.fields import Base


def buffer_of(array):
    """Any array as a plain Tensor. A copy would not follow later writes, so none is made."""
    cdef Tensor tensor = from_dlpack(array, copy=False)
    if tensor.layout.traits & DESCRIBED:
        raise BadArgumentError("this Tensor has a sidecar already; give its .base or .decode()")
    if not is_addressable(tensor.dl.device):
        raise UnsupportedDeviceError(f"fdx describes cpu and cuda memory, not {tensor.device}")
    return tensor


def decoded_dtype(value):
    dtype = as_dtype(value)
    if dtype.name not in DECODED:
        raise UnsupportedDTypeError(f"fdx decodes to {', '.join(DECODED)}, not to {dtype}")
    return dtype


def is_row_major(Tensor tensor):
    return not tensor.layout.traits & SCATTERED


def is_padded(Tensor tensor):
    return tensor.layout.traits & PADDED != 0


def spanned_bytes(Tensor tensor):
    return byte_range(tensor)


def dense_bytes(Tensor tensor):
    if tensor.layout.traits & SCATTERED:
        raise BadArgumentError(
            f"memory of the shape {tensor.shape} has the strides {tensor.strides}, and this format "
            "needs it row-major with no gaps; make it contiguous first"
        )
    return byte_range(tensor)


def read_shape(shape):
    cdef int64_t extents[MAX_AXES]
    cdef tuple axes = axes_tuple(extents, read_axes(shape, "shape", extents))
    if min(axes, default=0) < 0:
        raise BadArgumentError(f"a length in {axes} is negative")
    return axes


def view_as(Tensor tensor, dtype, shape, strides=None, int64_t offset=0):
    """Other elements within the same bytes. `offset` counts bytes from the first element."""
    return view_within(tensor, dtype, shape, strides, offset, tensor.layout.traits & PADDED)


cdef void align_data(DLTensor* view, Tensor tensor) noexcept:
    """FDX wants `data` aligned and below every element, and the start in byte_offset."""
    cdef uintptr_t first = <uintptr_t>tensor.dl.data if tensor.layout.size else 0
    if is_addressable(view.device):
        view.data = <void*>((first + tensor.layout.low) // ALIGNMENT * ALIGNMENT)
        view.byte_offset = first - <uintptr_t>view.data


cdef object read_base(const DLTensor* view):
    cdef int ndim = view.ndim if 0 <= view.ndim <= MAX_AXES else 0
    return Base(
        <uintptr_t>view.data, view.byte_offset,
        (<int>view.device.device_type, view.device.device_id),
        (view.dtype.code, view.dtype.bits, view.dtype.lanes), view.ndim,
        None if view.shape == NULL or ndim != view.ndim else axes_tuple(view.shape, ndim),
        None if view.strides == NULL else axes_tuple(view.strides, ndim),
    )


def base_of(Tensor tensor):
    """The fields of the DLTensor that an FDX export would have."""
    cdef DLTensor view = tensor.dl
    align_data(&view, tensor)
    return read_base(&view)
