"""PyTorch, through its C exchange table where it has one (from 2.10)."""

cimport cython
from cpython.dict cimport PyDict_GetItem
from cpython.ref cimport Py_DECREF, PyObject
from libc.stdint cimport uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLPackExchangeAPI, kDLCPU, kDLCUDA
from fdx.core.capsules cimport take_capsule
from fdx.core.description cimport view_of
from fdx.core.dtypes cimport UINT8_ROW, DType, as_dtype, dtype_at, rows_named
from fdx.core.export cimport Export, drop_export, export_capsule
from fdx.core.layout cimport COPIED, axes_tuple, is_addressable
from fdx.core.stream cimport LEGACY_STREAM, Stream, new_stream
from fdx.core.tensor cimport Tensor, export_bare, exported_view, read_device
from fdx.cuda.streams cimport order, wait_on_host
from fdx.frameworks cimport torch_internals as internals, torch_pinned as pinned, torch_storage
from fdx.frameworks.base cimport (
    ELEMENT_ALIGNED, Framework, Request, copies_now, defer, may_share, source_stream,
)
from fdx.frameworks.dlpack cimport find_table, producer_failure, read_producer, read_table
from fdx.frameworks.hidden cimport refuse_hidden_meaning
from fdx.frameworks.torch_lazy cimport resolve_small
from fdx.frameworks.torch_storage cimport StorageImpl

from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module

import torch

from fdx.core.dtypes import FLOAT8_NAMES, NUMPY_NAMES
from fdx.errors import (
    AutogradError, HiddenMeaningError, UnsupportedDeviceError, UnsupportedDTypeError, type_name,
)
from fdx.frameworks.torch_keeper import clone_viewed_tensors_eagerly, keeper_of
from fdx.frameworks.torch_modes import any_is_active, refuse_dual, refuse_traced, unobserved

with suppress(ImportError):  # It is built only where there is a C++ compiler.
    import_module("fdx.frameworks.torch_constructors")

cdef object TorchTensor = torch.Tensor, Parameter = torch.nn.Parameter
cdef object plain_dispatch = TorchTensor.__torch_dispatch__, plain_export = TorchTensor.__dlpack__
cdef object plain_function = TorchTensor.__torch_function__.__func__
cdef object is_grad_enabled = torch.is_grad_enabled
cdef dict forward_mode_state = vars(torch.autograd.forward_ad)
cdef object NO_LEVEL = -1  # Python keeps one object for it.
cdef DLPackExchangeAPI* table = find_table(TorchTensor)
cdef bint has_cuda = torch.version.cuda is not None
cdef dict dtypes = {
    name: getattr(torch, name)
    for name in (*NUMPY_NAMES, *FLOAT8_NAMES, "bfloat16", "complex32", "float4_e2m1fn_x2")
    if hasattr(torch, name)
}
cdef frozenset known_dtypes = frozenset(dtypes.values())
# The capsules of torch 2.9 know none of its one-byte floats, so those cross as uint8.
cdef frozenset byte_floats = frozenset(
    {dtype for dtype in known_dtypes if dtype.is_floating_point and dtype.itemsize == 1}
)
cdef dict gpu_devices = {}
cdef dict pooled_streams = {}


@cython.final
cdef class Torch(Framework):
    cdef bint cuda_started
    cdef Stream last_stream

    def __init__(self):
        self.name = "torch"
        self.accepts.dtypes = rows_named(dtypes)
        self.accepts.gaps = self.accepts.host = self.accepts.gpu = True
        # Its kernels assume this; complex128 at NumPy's 8 bytes can fault.
        self.accepts.host_alignment = self.accepts.gpu_alignment = ELEMENT_ALIGNED

    cdef Tensor read(self, object array, Request* request):
        return self.read_in_mode(array, request) if in_mode() else self.read_plainly(array, request)

    cdef Tensor read_in_mode(self, object array, Request* request):
        refuse_traced(array)
        with unobserved():
            return self.read_plainly(array, request)

    cdef inline Tensor read_plainly(self, object array, Request* request):
        cdef Tensor tensor = None
        cdef bint exact = type(array) is TorchTensor or type(array) is Parameter
        cdef bint ordinary = exact or changes_nothing(type(array))
        if ordinary and (not internals.enabled or may_carry_gradients(array)):
            refuse_autograd(array)
        if internals.enabled and ordinary:
            tensor = internals.read_plain(array, may_share(request), 0)
        if tensor is None:
            if exact and copies_now(request) and is_lazy(array):
                return self.read_lazy(array, request)
            tensor = read_publicly(array, request)
        if not exact:
            refuse_hidden_meaning(array, tensor)
        if tensor.producer is not None:
            return tensor
        if tensor.dl.device.device_type == kDLCUDA:
            if ordinary:
                tensor.ready = source_stream(self, request, tensor.dl.device.device_id)
            elif tensor.ready is None:
                tensor.ready = self.current_stream(tensor.dl.device.device_id)
        elif pinned.cuda_started and pinned.is_pinned(array, tensor.dl.data):
            tensor.ready = self.stream_after_all_gpus(request.dry_run)
        return tensor

    cdef Stream stream_after_all_gpus(self, bint dry_run):
        """The current stream, once it waits for those of the other GPUs that are in use."""
        cdef Stream stream = self.current_stream(self.current_gpu())
        for other in range(0 if dry_run else torch.cuda.device_count()):
            if other != stream.device and torch._C._cuda_hasPrimaryContext(other):
                order(self.current_stream(other), stream, other)
        return stream

    cdef Tensor read_lazy(self, object array, Request* request):
        cdef Tensor tensor = None
        await_pinned(array)
        if internals.enabled:
            tensor = resolve_small(array)
        if tensor is None:
            tensor = self.read_plainly(resolve(array), request)
            tensor.layout.traits |= COPIED
        return tensor

    cdef int note_write(self, object array) except -1:
        """So that a backward pass which saved the old values raises."""
        if internals.enabled:
            internals.increment_version(array)
        elif not array.is_inference():
            torch.autograd.graph.increment_version(array)
        return 0

    cdef bint is_native(self, object array) except -1:
        return type(array) is TorchTensor or type(array) is Parameter

    cdef int device_of(self, object array, DLDevice* out) except -1:
        if array.is_cpu:
            out[0] = DLDevice(kDLCPU, 0)
        elif has_cuda and array.is_cuda:
            out[0] = DLDevice(kDLCUDA, array.get_device())
        elif array.is_meta:
            raise UnsupportedDeviceError("this tensor is on the meta device, which has no memory")
        else:
            read_device(array.__dlpack_device__(), out)
        return 0

    def uses_cuda(self):
        return has_cuda and torch.cuda.is_initialized()

    cdef int start_cuda(self) except -1:
        """The table does not do this, and would return a tensor that nothing can use."""
        if not self.cuda_started:
            if not (has_cuda and torch.cuda.is_available()):
                raise UnsupportedDeviceError(
                    f'torch {torch.__version__} cannot use CUDA here; pass device="cpu"'
                )
            torch.cuda.init()
            self.cuda_started = True
        return 0

    cdef int current_gpu(self) except -1:
        self.start_cuda()
        return torch.cuda.current_device()

    cpdef Stream current_stream(self, int device):
        cdef void* pointer = NULL
        if self.last_stream is not None and self.last_stream.device == device:
            table.current_work_stream(kDLCUDA, device, &pointer)
            if self.last_stream.handle == (<uintptr_t>pointer or LEGACY_STREAM):
                return self.last_stream
        self.start_cuda()
        if device not in gpu_devices:
            if device >= torch.cuda.device_count():
                raise UnsupportedDeviceError(f"there is no cuda:{device} for torch")
            gpu_devices[device] = torch.device("cuda", device)
        if table != NULL:
            table.current_work_stream(kDLCUDA, device, &pointer)
            stream = pooled_streams.get((device, <uintptr_t>pointer))
            if stream is not None:
                self.last_stream = stream
                return stream
        current = torch.cuda.current_stream(device)
        handle = current.cuda_stream
        # torch never destroys its own streams. An external one has its handle as its id.
        if handle and current.stream_id == handle:
            return new_stream(handle, device, False, None)
        return pooled_streams.setdefault((device, handle), new_stream(handle, device, True, None))

    cdef bint is_observed(self) except -1:
        return in_mode()

    cdef object allocate(self, Tensor blank):
        if in_mode():  # A trace would replay the allocation, and not what fills it.
            with unobserved():
                return self.allocate_plainly(blank)
        return self.allocate_plainly(blank)

    cdef object allocate_plainly(self, Tensor blank):
        array = torch.empty_strided(
            axes_tuple(blank.dl.shape, blank.dl.ndim), axes_tuple(blank.dl.strides, blank.dl.ndim),
            dtype=dtypes[dtype_at(blank.layout.row).name],
            device=gpu_devices[blank.dl.device.device_id],
        )
        blank.dl.data = <void*><uintptr_t>array.data_ptr()
        return array

    cdef object build(self, Tensor tensor, DLDevice device):
        if internals.construct != NULL:
            return internals.construct(tensor, device)
        cdef Export* export = export_bare(tensor, 0, table == NULL)
        cdef void* result = NULL
        if device.device_type == kDLCPU:
            device.device_id = 0
        exported_view(export, table == NULL).device = device
        if table == NULL:
            with unobserved() if in_mode() else nullcontext():
                return import_legacy(export, dtype_at(tensor.layout.row))
        # DLPack does not say who frees after a failure. A second hold shows whether torch did.
        export.holders = 2
        try:
            table.managed_tensor_to_py_object_no_sync(&export.managed.versioned, &result)
        except BaseException:
            export.holders = 1
            raise
        finally:
            drop_export(export)
        array = <object>result
        Py_DECREF(array)
        return array


cdef inline bint in_mode() except -1:
    return internals.in_mode() if internals.enabled else any_is_active()


cdef inline bint in_dual_level() except -1:
    """True also if torch no longer keeps the level there."""
    return PyDict_GetItem(forward_mode_state, "_current_level") != <PyObject*>NO_LEVEL


cdef inline bint may_carry_gradients(object array) except -1:
    if internals.impl_of(array).autograd == NULL:
        return False
    return internals.requires_grad(array) or in_dual_level()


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
    if pinned.cuda_started and array.is_cpu:
        if pinned.is_pinned(array, <void*><uintptr_t>array.data_ptr()):
            stream = (<Torch>framework).stream_after_all_gpus(False)
            wait_on_host(stream, stream.device)
    return 0


cdef int require_plain_bytes(object array) except -1:
    if type(array).__torch_dispatch__ is not plain_dispatch:
        raise HiddenMeaningError(
            f"{type_name(array)} is a wrapper subclass, whose values are not in its own bytes; "
            "convert it to a plain torch.Tensor first"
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


cdef bint is_lazy(object array) except -1:
    if internals.enabled:
        return internals.keys_of(array) & (internals.conj_key | internals.neg_key) != 0
    return array.is_conj() or array.is_neg()


cdef Tensor read_publicly(object array, Request* request):
    """Ask torch every question, since its own exports ignore the answers."""
    require_plain_bytes(array)
    refuse_autograd(array)
    plain = array
    if type(array) is not TorchTensor:
        with torch._C.DisableTorchFunctionSubclass():
            plain = array.detach()
    if has_cuda and plain.is_cuda and torch._C._is_cow_tensor(plain):
        materialise(plain)
    cdef bint lazy = is_lazy(plain)
    cdef Tensor tensor
    if not lazy and redefines_export(type(array)):
        tensor = read_producer(array.detach() if array.requires_grad else array, request)
        if tensor.data_ptr != plain.data_ptr():
            return tensor
    tensor = export_plain(plain, lazy)
    if lazy:
        return defer(
            &tensor.dl, f"it is a lazy {'conj' if plain.is_conj() else 'neg'} view",
            partial(resolve_later, plain.detach()),
        )
    if not is_addressable(tensor.dl.device):
        return read_producer(plain.detach(), request)
    return keep_bytes(tensor, plain, may_share(request))


cdef int materialise(object lazy_clone) except -1:
    """torch copies a lazy clone's bytes on the default stream, whichever is current."""
    device = lazy_clone.device
    current, default = torch.cuda.current_stream(device), torch.cuda.default_stream(device)
    default.wait_stream(current)
    lazy_clone.data_ptr()
    current.wait_stream(default)
    return 0


cdef object resolve(object array):
    return array.resolve_conj().resolve_neg()


def resolve_later(array):
    with unobserved():
        await_pinned(array)
        return resolve(array)


cdef object import_legacy(Export* export, DType dtype):
    capsule = export_capsule(export, True)
    if dtypes[dtype.name] not in byte_floats:
        return torch.utils.dlpack.from_dlpack(capsule)
    exported_view(export, True).dtype = dtype_at(UINT8_ROW).dl
    return torch.utils.dlpack.from_dlpack(capsule).view(dtypes[dtype.name])


cdef Tensor export_as_bytes(object array):
    cdef DType dtype = as_dtype(array.dtype)
    cdef Tensor tensor = export_plain(array.detach().view(torch.uint8), False)
    tensor.dl.dtype, tensor.layout.row = dtype.dl, dtype.row
    return tensor


cdef Tensor export_plain(object array, bint lazy):
    """The values of a lazy view are wrong here. It is exported for its outline."""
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


cdef Tensor keep_bytes(Tensor exported, object array, bint lasting):
    """An export holds the torch tensor, and set_() or `.data =` would free its storage."""
    storage = array.untyped_storage()
    if exported.layout.size and (
        exported.data_ptr + exported.layout.high > storage.data_ptr() + storage.nbytes()
    ):
        raise HiddenMeaningError(
            f"shape {exported.shape} reaches past this tensor's storage of {storage.nbytes()} "
            "bytes; the storage was shrunk, or a resize_ failed"
        )
    cdef Tensor tensor = view_of(exported)
    lasting = lasting and tensor.layout.size  # No view of an empty tensor can dangle.
    if internals.enabled:
        internals.learn(array, tensor)
    if torch_storage.enabled:
        tensor.owner = None if torch_storage.counts_known else storage
        torch_storage.hold_storage(tensor, <StorageImpl*><uintptr_t>storage._cdata, array, lasting)
    else:
        tensor.owner = keeper_of(storage) if lasting else storage
    return tensor


framework = Torch()
ARRAY_TYPES = (TorchTensor,)
lazy_clone_override = clone_viewed_tensors_eagerly()
