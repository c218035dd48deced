"""Reading and building any torch tensor through torch's own methods and its C exchange table."""

from cpython.dict cimport PyDict_GetItem
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from fdx.abi.dlpack cimport (
    DLDevice, DLPackExchangeAPI, DLTensor, kDLBcomplex, kDLComplex, kDLCPU, kDLInt, kDLUInt,
)
from fdx.core.capsules cimport take_capsule
from fdx.core.dtypes cimport UINT8_ROW, DType, as_dtype, dtype_at
from fdx.core.export cimport Export, export_capsule
from fdx.core.filling cimport fill_tensor, view_of
from fdx.core.layout cimport COPIED, is_addressable
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport NEVER, Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, export_bare, exported_view
from fdx.cuda.streams cimport wait_on_host
from fdx.frameworks.base cimport copies_now, defer, may_share
from fdx.frameworks.dlpack cimport (
    build_through_table, find_table, producer_failure, read_producer, read_table,
)
from fdx.frameworks.torch cimport current, pinned, private_storage, private_tensor
from fdx.frameworks.torch.keeper cimport keep_bytes
from fdx.frameworks.torch.private_storage cimport StorageImpl

from contextlib import nullcontext
from functools import partial

import torch

from fdx.core.dtypes import FLOAT8_NAMES, NUMPY_NAMES
from fdx.errors import AutogradError, HiddenMeaningError, UnsupportedDTypeError, type_name
from fdx.frameworks.torch.modes import any_is_active, refuse_dual, unobserved

cdef object TorchTensor = torch.Tensor, Parameter = torch.nn.Parameter
cdef object plain_dispatch = TorchTensor.__torch_dispatch__, plain_export = TorchTensor.__dlpack__
cdef object plain_function = TorchTensor.__torch_function__.__func__
cdef object is_grad_enabled = torch.is_grad_enabled
cdef dict forward_mode_state = vars(torch.autograd.forward_ad)
cdef object NO_LEVEL = -1, ZERO = 0  # Python keeps one object for each.
cdef DLPackExchangeAPI* table = find_table(TorchTensor)
dtypes = {
    name: getattr(torch, name)
    for name in (*NUMPY_NAMES, *FLOAT8_NAMES, "bfloat16", "complex32", "float4_e2m1fn_x2")
    if hasattr(torch, name)
}
cdef frozenset known_dtypes = frozenset(dtypes.values())
# The capsules of torch 2.9 know none of its one-byte floats, so those cross as uint8.
cdef frozenset byte_floats = frozenset(
    {dtype for dtype in known_dtypes if dtype.is_floating_point and dtype.itemsize == 1}
)

can_read_quickly = table != NULL and table.dltensor_from_py_object_no_sync != NULL
# Bound once, since looking one up takes a third as long as calling it.
cdef object is_neg = TorchTensor.is_neg, untyped_storage = TorchTensor.untyped_storage
cdef object storage_address = torch.UntypedStorage.data_ptr
cdef object storage_bytes = torch.UntypedStorage.nbytes
cdef object is_tracing = torch._C._is_tracing, dispatch_modes = torch._C._len_torch_dispatch_stack
cdef object in_function_mode = torch._C._is_torch_function_mode_enabled
cdef object is_cow_tensor = torch._C._is_cow_tensor


cdef bint in_dual_level() except -1:
    """True also if torch no longer keeps the level there."""
    return PyDict_GetItem(forward_mode_state, "_current_level") != <PyObject*>NO_LEVEL


cdef int refuse_autograd(object array) except -1:
    if array.requires_grad and is_grad_enabled():
        raise AutogradError(
            "this tensor requires grad, and gradients cannot cross; "
            "use tensor.detach(), or convert it under torch.no_grad()"
        )
    if in_dual_level():
        refuse_dual(array)
    return 0


cdef int await_pinned(object array) except -1:
    """Before the host reads a lazy view, which no route then orders."""
    cdef Stream stream
    if pinned.cuda_started and array.is_cpu:
        if pinned.is_pinned(array, <void*><uintptr_t>array.data_ptr()):
            stream = current.stream_after_all_gpus(False)
            wait_on_host(stream, stream.device)
    return 0


cdef int require_plain_bytes(object array) except -1:
    if type(array).__torch_dispatch__ is not plain_dispatch:
        is_quantized = type(array).dequantize is not TorchTensor.dequantize
        raise HiddenMeaningError(
            f"{type_name(array)} is a wrapper subclass, whose values are not in its own bytes; "
            + ("use .dequantize()" if is_quantized else "convert it to a plain torch.Tensor first")
        )
    if array.is_quantized:
        raise HiddenMeaningError("this tensor is quantized; use .dequantize() or .int_repr()")
    if array.is_nested:
        raise HiddenMeaningError("this tensor is nested; use .to_padded_tensor() or .unbind()")
    if array.layout is not torch.strided:
        raise HiddenMeaningError(f"this tensor's layout is {array.layout}; use .to_dense()")
    if array.is_meta:
        raise HiddenMeaningError("this tensor is on the meta device, and has no values")
    if array.dtype not in known_dtypes:
        raise UnsupportedDTypeError(f"{array.dtype} has no DLPack equivalent; view it as uint8")
    return 0


cdef bint redefines_export(object kind) except -1:
    if kind.__dlpack__ is not plain_export:
        return True
    override = getattr(kind.__torch_function__, "__func__", None)
    return override is not None and override is not plain_function


cdef bint changes_nothing(object kind) except -1:
    if issubclass(kind, Parameter):  # Its __torch_function__ is not Tensor's.
        return False
    return kind.__torch_dispatch__ is plain_dispatch and not redefines_export(kind)


cdef bint is_watched() except -1:
    """Whether this thread is in a trace or a mode that would see what read_quickly() calls."""
    return is_tracing() is True or dispatch_modes() is not ZERO or in_function_mode() is True


cdef Tensor read_quickly(object array, Request* request):
    """For an exact Tensor or Parameter: export first, and ask only what the result leaves open.

    None if anything is unusual. read_publicly() then finds out what.
    """
    # Allocating can run other threads, so it comes before the borrowed export.
    cdef Tensor tensor = new_tensor(None)
    cdef DLTensor view
    if pinned.cuda_started and is_lazy_clone_on_gpu(array):
        return None
    try:
        table.dltensor_from_py_object_no_sync(<void*>array, &view)
        fill_tensor(tensor, &view, 0)
    except (BufferError, RuntimeError):  # Sparse, nested, quantized, or without data.
        return None
    if not is_addressable(view.device) or view.dtype.code == kDLBcomplex or is_neg(array) is True:
        return None
    if view.dtype.code in (kDLInt, kDLUInt):
        # torch exports its integers of fewer bits as bytes.
        if view.dtype.bits <= 8 and array.dtype not in known_dtypes:
            return None
    elif view.dtype.code == kDLComplex and array.is_conj():
        return None
    elif array.requires_grad is True or in_dual_level():
        refuse_autograd(array)
    return tensor if hold_bytes(tensor, array, may_share(request)) else None


cdef inline bint is_lazy_clone_on_gpu(object array) except -1:
    return array.is_cuda is True and is_cow_tensor(array)


cdef Tensor read_publicly(object array, Request* request):
    """Ask torch every question, since its own exports ignore the answers."""
    require_plain_bytes(array)
    refuse_autograd(array)
    plain = array
    if type(array) is not TorchTensor:
        with torch._C.DisableTorchFunctionSubclass():
            plain = array.detach()
    if pinned.cuda_started and is_lazy_clone_on_gpu(plain):
        materialise(plain)
    if plain._is_zerotensor():
        return read_zeros(plain, request)
    if plain.is_conj() or plain.is_neg():
        return read_lazy(plain, request)
    cdef Tensor tensor
    if redefines_export(type(array)):
        tensor = read_producer(array.detach() if array.requires_grad else array, request)
        if tensor.data_ptr != plain.data_ptr():
            return tensor
    tensor = export_plain(plain, False)
    if not is_addressable(tensor.dl.device):
        return read_producer(plain.detach(), request)
    tensor = view_of(tensor)
    if not hold_bytes(tensor, plain, may_share(request)):
        raise HiddenMeaningError(
            f"shape {tensor.shape} reaches past this tensor's storage of "
            f"{plain.untyped_storage().nbytes()} bytes; the storage was shrunk, or a resize_ failed"
        )
    return tensor


cdef Tensor read_lazy(object view, Request* request):
    """A conj or neg view has no bytes with its values, so torch must compute them."""
    cdef Tensor tensor
    if copies_now(request):
        await_pinned(view)
        tensor = read_publicly(resolve(view), request)
        tensor.layout.traits |= COPIED
        return tensor
    tensor = export_plain(view, True)
    reason = f"it is a lazy {'conj' if view.is_conj() else 'neg'} view"
    return defer(&tensor.dl, reason, partial(resolve_later, view.detach()))


cdef Tensor read_zeros(object zeros, Request* request):
    """Autograd's zeros have no memory."""
    cdef Tensor tensor = read_publicly(zeros.clone(), request)
    if request.copy == NEVER:
        return defer(&tensor.dl, "it is a lazy tensor of zeros", zeros.clone)
    tensor.layout.traits |= COPIED
    return tensor


cdef int materialise(object lazy_clone) except -1:
    """torch copies a lazy clone's bytes on the default stream, whichever is current."""
    device = lazy_clone.device
    in_use, default = torch.cuda.current_stream(device), torch.cuda.default_stream(device)
    default.wait_stream(in_use)
    lazy_clone.data_ptr()
    in_use.wait_stream(default)
    return 0


cdef object resolve(object array):
    return array.resolve_conj().resolve_neg()


def resolve_later(array):
    with unobserved():
        await_pinned(array)
        return resolve(array)


cdef Tensor export_as_bytes(object array):
    cdef DType dtype = as_dtype(array.dtype)
    cdef Tensor tensor = export_plain(array.detach().view(torch.uint8), False)
    tensor.dl.dtype, tensor.layout.row = dtype.dl, dtype.row
    return tensor


cdef Tensor export_plain(object array, bint lazy):
    """The values of a lazy view are wrong here. It is exported for its shape and dtype."""
    try:
        storage = array.untyped_storage()
        missing = array.numel() and not storage.data_ptr()
    except RuntimeError as error:
        raise producer_failure(array, error)
    if missing:
        raise HiddenMeaningError(
            f"this {type_name(array)} has elements but no storage: its data is NULL"
        )
    if table != NULL:
        return read_table(table, array)
    if array.dtype in byte_floats and not lazy:
        return export_as_bytes(array)
    try:
        capsule = torch.utils.dlpack.to_dlpack((resolve(array) if lazy else array).detach())
    except (RuntimeError, BufferError) as error:
        raise producer_failure(array, error)
    return take_capsule(capsule)


cdef bint hold_bytes(Tensor tensor, object array, bint lasting) except -1:
    """Give a new Tensor a hold on the storage, or return False if it reaches outside that.

    An export holds only the torch tensor, whose storage set_() or `.data =` would free.
    """
    storage = untyped_storage(array)
    cdef uintptr_t address = storage_address(storage)
    cdef int64_t nbytes = storage_bytes(storage)
    cdef int64_t start = <uintptr_t>tensor.dl.data - address
    if tensor.layout.size and not 0 <= start <= nbytes - tensor.layout.high:
        return False
    lasting = lasting and tensor.layout.size  # No view of an empty tensor can dangle.
    tensor.owner = storage
    if private_storage.enabled:
        hold_privately(tensor, array, storage, lasting)
    elif lasting:
        keep_bytes(tensor, storage, address, nbytes)
    return True


cdef int hold_privately(Tensor tensor, object array, object storage, bint lasting) except -1:
    if private_tensor.enabled:
        private_tensor.learn(array, tensor)
    private_storage.hold_storage(tensor, <StorageImpl*><uintptr_t>storage._cdata, array, lasting)
    if private_storage.counts_known:
        tensor.owner = None
    return 0


cdef object build_publicly(Tensor tensor, DLDevice device):
    cdef Export* export = export_bare(tensor, 0, table == NULL)
    if device.device_type == kDLCPU:
        device.device_id = 0
    if table != NULL:
        return build_through_table(table, export, device)
    exported_view(export, True).device = device
    capsule, dtype = export_capsule(export, True), dtypes[dtype_at(tensor.layout.row).name]
    if dtype in byte_floats:
        exported_view(export, True).dtype = dtype_at(UINT8_ROW).dl
    with unobserved() if any_is_active() else nullcontext():
        array = torch.utils.dlpack.from_dlpack(capsule)
        return array.view(dtype) if dtype in byte_floats else array
