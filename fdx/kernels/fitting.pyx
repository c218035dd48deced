"""Making one array fit for a kernel, or saying why it is not. Signature and the C API share it."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_CheckExact
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uintptr_t

from fdx.abi.api cimport (
    FDX_MAY_COPY, FDX_NEED_COLUMN_MAJOR, FDX_NEED_ROW_MAJOR, FDX_NEED_WRITABLE, FDXNeeds,
)
from fdx.abi.dlpack cimport DLDevice, DLDeviceType, DLTensor, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport dtype_of, element_bytes, find_row
from fdx.core.filling cimport view_of
from fdx.core.layout cimport (
    COPIED, HANDED, NEGATIVE_STRIDES, PACKED, READ_ONLY, SCATTERED, Layout, is_addressable,
    may_overlap, on_gpu, on_host,
)
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport ALWAYS, NEVER, Request
from fdx.core.stream cimport Stream, same_stream
from fdx.core.tensor cimport Tensor, device_object
from fdx.core.views cimport in_row_order, transposed
from fdx.cuda.driver cimport Scope, enter, gpu_at, have_driver, leave
from fdx.cuda.handover cimport hand_over
from fdx.cuda.streams cimport NOT_CAPTURING, capture_state, order, reachable, work_stream
from fdx.exchange.convert cimport convert, start_request
from fdx.frameworks.base cimport Framework, Reader
from fdx.frameworks.dispatch cimport reader_for
from fdx.frameworks.numpy cimport measure_ndarray
from fdx.frameworks.wrappers cimport may_be_mapped

import re

import numpy as np

from fdx.errors import (
    BadArgumentError, CopyRequiredError, ExchangeError, UnsupportedDeviceError,
    UnsupportedDTypeError,
)
from fdx.frameworks.native import Native

cnp.import_array()

cdef enum:
    HARMLESS_TRAITS = READ_ONLY | PACKED | NEGATIVE_STRIDES | SCATTERED | HANDED

cdef enum Misfit:
    FITS
    WRONG_DTYPE
    WRONG_NDIM
    NOT_WRITABLE
    OVERLAPPING
    WRONG_DEVICE  # From here on, a copy mends it.
    NOT_ROW_MAJOR
    NOT_COLUMN_MAJOR
    UNALIGNED


# It takes what a DLTensor says without the padded flag. Needs are checked after the conversion.
cdef Framework kernel = Native("a kernel", READ_ONLY)
cdef object ndarray = np.ndarray


cdef inline bint may_copy(const FDXNeeds* needs) noexcept:
    return needs.flags & (FDX_MAY_COPY | FDX_NEED_WRITABLE) == FDX_MAY_COPY


cdef Tensor admit(object array, const FDXNeeds* needs, bint for_one_call, PyObject* sibling):
    """A Tensor that meets `needs`. On a GPU it stays on its own stream.

    `sibling` is NULL, or what this call has just admitted from an array of the same type.
    """
    cdef Tensor tensor
    if type(array) is ndarray and not may_be_mapped(array):
        tensor = new_tensor(array)
        if measure_ndarray(array, &tensor.dl, &tensor.layout, tensor.axes):
            if find_misfit(&tensor.dl, &tensor.layout, needs) == FITS:
                return tensor
    return admit_any(array, needs, for_one_call, sibling)


cdef Tensor admit_any(object array, const FDXNeeds* needs, bint for_one_call, PyObject* sibling):
    cdef Request request
    cdef Tensor tensor
    start_request(&request, kernel, None, None)
    if not may_copy(needs):
        request.copy = NEVER
    request.for_one_call, request.only_reads = for_one_call, not needs.flags & FDX_NEED_WRITABLE
    if sibling != NULL and (<Tensor>sibling).ready is not None:
        if not (<Tensor>sibling).layout.traits & COPIED:
            request.source_stream = <PyObject*>(<Tensor>sibling).ready
    cdef Reader reader = reader_for(array)
    # A framework's array can be read twice, which a capsule or a foreign producer cannot.
    tensor = reader.read(array, &request) if reader.is_framework else None
    if tensor is None or not needs_no_route(tensor) or not fits(&tensor.dl, &tensor.layout, needs):
        request.source_stream = NULL  # A conversion may go on to read another framework's array.
        tensor = admit_with_care(array, needs, &request)
    if needs.flags & FDX_NEED_WRITABLE:
        reader.note_write(array)
    return tensor


cdef inline bint needs_no_route(Tensor tensor) noexcept:
    if tensor.layout.traits & ~HARMLESS_TRAITS or tensor.attached is not None:
        return False
    if tensor.ready is None:
        return tensor.dl.device.device_type == kDLCPU
    return tensor.dl.device.device_type == kDLCUDA and tensor.ready.durable


cdef Tensor admit_with_care(object array, const FDXNeeds* needs, Request* request):
    cdef Tensor tensor = <Tensor>convert(array, request)
    if tensor.ready is not None and not tensor.ready.durable:
        # A framework has just named its stream, but a remembered handle may be stale.
        if type(array) is Tensor or PyCapsule_CheckExact(array):
            tensor = hand_over(tensor, work_stream(None, tensor.ready, tensor.ready.device))
    cdef Misfit misfit = find_misfit(&tensor.dl, &tensor.layout, needs)
    return tensor if misfit == FITS else mend(tensor, needs, misfit)


cdef bint fits(const DLTensor* view, const Layout* layout, const FDXNeeds* needs) noexcept:
    return find_misfit(view, layout, needs) == FITS


cdef inline Misfit find_misfit(
    const DLTensor* view, const Layout* layout, const FDXNeeds* needs
) noexcept:
    if needs.dtype.lanes and not same_dtype(needs.dtype, view.dtype):
        return WRONG_DTYPE
    if needs.ndim >= 0 and needs.ndim != view.ndim:
        return WRONG_NDIM
    if needs.flags & FDX_NEED_WRITABLE:
        if layout.traits & (READ_ONLY | COPIED):
            return NOT_WRITABLE
        if layout.traits & SCATTERED and may_overlap(view):
            return OVERLAPPING
    if needs.device_type and not same_place(
        view.device, DLDevice(<DLDeviceType>needs.device_type, view.device.device_id)
    ):
        return WRONG_DEVICE
    if layout.size == 0:
        return FITS
    if needs.flags & FDX_NEED_ROW_MAJOR and layout.traits & SCATTERED:
        return NOT_ROW_MAJOR
    if needs.flags & FDX_NEED_COLUMN_MAJOR and not is_column_major(view):
        return NOT_COLUMN_MAJOR
    if (<uintptr_t>view.data + view.byte_offset) & (alignment(view, needs) - 1):
        return UNALIGNED
    return FITS


cdef inline uint32_t alignment(const DLTensor* view, const FDXNeeds* needs) noexcept:
    """The largest power of two that divides an element's size, up to the widest load."""
    cdef uint32_t size = element_bytes(view.dtype) | 16
    return max(size & -size, needs.alignment)


cdef bint is_column_major(const DLTensor* view) noexcept:
    cdef int64_t step = 1
    cdef int axis
    for axis in range(view.ndim):
        if view.shape[axis] > 1 and view.strides[axis] != step:
            return False
        step *= view.shape[axis]
    return True


cdef Tensor mend(Tensor tensor, const FDXNeeds* needs, Misfit misfit):
    cdef DLDevice device = tensor.dl.device
    if misfit >= WRONG_DEVICE and may_copy(needs):
        if misfit == WRONG_DEVICE:
            device = wanted_device(needs)
        tensor = copy_in_order(tensor, needs, device)
        misfit = find_misfit(&tensor.dl, &tensor.layout, needs)
        if misfit == FITS:
            return tensor
    raise refusal(tensor, needs, misfit)


cdef DLDevice wanted_device(const FDXNeeds* needs) noexcept:
    return DLDevice(<DLDeviceType>needs.device_type, -1 if needs.device_type == kDLCUDA else 0)


cdef Tensor move_to(Tensor tensor, const FDXNeeds* needs, DLDevice device, str whose):
    """For a tensor that is not on `device`. `whose` says where that demand comes from."""
    if not may_copy(needs):
        raise wrong_device(tensor, device, whose)
    tensor = copy_in_order(tensor, needs, device)
    cdef Misfit misfit = find_misfit(&tensor.dl, &tensor.layout, needs)
    if misfit != FITS:
        raise refusal(tensor, needs, misfit)
    return tensor


cdef Tensor copy_in_order(Tensor tensor, const FDXNeeds* needs, DLDevice device):
    cdef bint by_columns = needs.flags & FDX_NEED_COLUMN_MAJOR and is_addressable(tensor.dl.device)
    cdef Tensor source = transposed(tensor) if by_columns else tensor
    cdef Request request
    start_request(&request, kernel, None, None)
    request.copy, request.device = ALWAYS, device
    if on_gpu(device):
        request.device.device_type = kDLCUDA
    elif on_host(device):
        request.device = DLDevice(kDLCPU, 0)
    tensor = <Tensor>convert(in_row_order(source), &request)
    return transposed(tensor) if by_columns else tensor


cdef object wrong_device(Tensor tensor, DLDevice device, str whose):
    return UnsupportedDeviceError(
        f"expected device {device_object(device)}{whose}, and got {tensor.device}; move it there"
    )


cdef object refusal(Tensor tensor, const FDXNeeds* needs, Misfit misfit):
    if misfit == WRONG_DTYPE:
        if find_row(needs.dtype) < 0:
            return BadArgumentError(f"FDXNeeds.dtype is {needs.dtype}, which is no DLPack type")
        return UnsupportedDTypeError(
            f"expected dtype {dtype_of(needs.dtype)}, and got {tensor.dtype}; convert it first"
        )
    if misfit == WRONG_NDIM:
        return BadArgumentError(f"expected ndim {needs.ndim}, and got shape {tensor.shape}")
    if misfit == WRONG_DEVICE:
        return wrong_device(tensor, wanted_device(needs), "")
    cdef str layout = f"shape {tensor.shape} with strides {tensor.strides}"
    if misfit == NOT_WRITABLE:
        found = "read-only memory" if tensor.readonly else "a copy, where writes would be lost"
        return BadArgumentError(f"expected a writable array, and got {found}; pass a mutable one")
    if misfit == OVERLAPPING:
        return BadArgumentError(
            f"expected a writable array, and got {layout}, whose elements may overlap; "
            "pass a contiguous one"
        )
    if misfit == UNALIGNED:
        return CopyRequiredError(
            f"expected an address aligned to {alignment(&tensor.dl, needs)} bytes, and got "
            f"{tensor.data_ptr:#x}"
        )
    return CopyRequiredError(
        f"expected a {'C' if misfit == NOT_ROW_MAJOR else 'Fortran'}-contiguous array, "
        f"and got {layout}"
    )


cdef int name_argument(object error, const FDXNeeds* needs) except -1:
    """Reword a refusal for the kernel's caller, who has no `copy` keyword."""
    if not isinstance(error, ExchangeError):
        return 0
    text = str(error)
    if isinstance(error, CopyRequiredError):
        text = re.split("(?:;|, and) copy=False", text)[0]
        if needs.flags & FDX_NEED_WRITABLE:
            text += "; a writable argument is never copied, so pass an array that fits as it is"
        elif not may_copy(needs):
            text += "; this argument allows no copy, so pass one that you have made"
    if needs.name != NULL:
        text = f"argument {needs.name.decode('utf-8', 'replace')!r}: {text}"
    error.args = (text,)
    return 0


@cython.final
@cython.no_gc  # The collector must not clear the streams before the destructor has used them.
cdef class Return:
    """An owner that, when dropped, makes the array's own stream wait for the kernel."""
    cdef Tensor held
    cdef Stream home

    def __dealloc__(self):
        cdef Stream home = reachable(self.home), away = reachable(self.held.ready)
        cdef Scope scope
        if home is not None:
            enter(gpu_at(home.device), &scope)
            # Within a capture, the guard of `held` joins the streams.
            eager = capture_state(home) == NOT_CAPTURING and (
                away is None or capture_state(away) == NOT_CAPTURING
            )
            leave(&scope)
            if eager:
                order(away, home, home.device)


cdef Tensor order_on(Tensor tensor, Stream stream):
    """The same GPU tensor, ready on the kernel's stream."""
    cdef Stream home = tensor.ready
    cdef Return owner
    if home is not None and same_stream(home, stream):
        return tensor
    tensor = hand_over(tensor, stream)
    if home is not None and have_driver():
        owner = Return.__new__(Return)
        owner.held, owner.home = tensor, home
        tensor = view_of(tensor)
        tensor.owner = owner
    return tensor
