"""PyTorch as a source and a target: the private route where it applies, and else the public one."""

cimport cython
from libc.stdint cimport uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport dtype_at, rows_named
from fdx.core.layout cimport axes_tuple
from fdx.core.request cimport NEVER, Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, read_device
from fdx.frameworks.base cimport ELEMENT_ALIGNED, Framework, may_share, source_stream
from fdx.frameworks.hidden cimport refuse_hidden_meaning
from fdx.frameworks.torch cimport current, pinned, private_cow, private_tensor, public

from importlib import import_module

import torch

from fdx.core.shortcuts import admit, verdicts
from fdx.errors import UnsupportedDeviceError
from fdx.frameworks.torch.keeper import clone_viewed_tensors_eagerly
from fdx.frameworks.torch.modes import any_is_active, refuse_traced, unobserved

ctypedef object (*Builder)(Tensor tensor, DLDevice device)

cdef object TorchTensor = torch.Tensor, Parameter = torch.nn.Parameter
cdef object increment_version = torch.autograd.graph.increment_version
try:  # A cimport would need the module, and that is built only where there is a C++ compiler.
    constructors = import_module("fdx.frameworks.torch.private_constructors")
except ImportError:
    constructors = None
    admit("torch constructors", torch.__version__, None, "a C++ compiler when fdx is built")


@cython.final
cdef class Torch(Framework):
    cdef Builder builders[2]  # For the host, and for a GPU.
    cdef Builder allocator
    cdef bint is_tested_on_gpu
    cdef object lazy_clone_override

    def __init__(self):
        self.name = "torch"
        self.accepts.dtypes = rows_named(public.dtypes)
        self.accepts.gaps = self.accepts.host = self.accepts.gpu = True
        # Its kernels assume this; complex128 at NumPy's 8 bytes can fault.
        self.accepts.host_alignment = self.accepts.gpu_alignment = ELEMENT_ALIGNED
        self.accepts.copies_on_write = private_cow.enabled and private_tensor.enabled
        self.builders[0] = self.builders[1] = public.build_publicly
        if constructors is not None and constructors.ENABLED:
            self.builders[0] = <Builder><uintptr_t>constructors.builder_address()
        self.lazy_clone_override = clone_viewed_tensors_eagerly()

    cdef Tensor read(self, object array, Request* request):
        cdef bint exact = type(array) is TorchTensor or type(array) is Parameter
        cdef Tensor tensor = None
        if private_tensor.enabled:
            if not private_tensor.in_mode() and (exact or public.changes_nothing(type(array))):
                tensor = read_privately(array, request)
        elif exact and public.can_read_quickly and not public.is_watched():
            tensor = public.read_quickly(array, request)
        if tensor is None:
            tensor = read_with_care(array, request)
        if not exact:
            refuse_hidden_meaning(array, tensor)
        if tensor.ready is not None or tensor.deferred is not None or tensor.producer is not None:
            return tensor
        if tensor.dl.device.device_type == kDLCUDA:
            tensor.ready = (
                source_stream(self, request, tensor.dl.device.device_id) if exact
                else current.current_stream(tensor.dl.device.device_id)
            )
        elif pinned.cuda_started and pinned.is_pinned(array, tensor.dl.data):
            tensor.ready = current.stream_after_all_gpus(request.dry_run)
        return tensor

    cdef int note_write(self, object array) except -1:
        """So that a backward pass which saved the old values raises."""
        if private_tensor.enabled:
            private_tensor.increment_version(array)
        else:
            increment_version((array,))
        return 0

    cdef bint is_native(self, object array) except -1:
        return type(array) is TorchTensor or type(array) is Parameter

    cdef int device_of(self, object array, DLDevice* out) except -1:
        if array.is_cpu:
            out[0] = DLDevice(kDLCPU, 0)
        elif current.has_cuda and array.is_cuda:
            out[0] = DLDevice(kDLCUDA, array.get_device())
        elif array.is_meta:
            raise UnsupportedDeviceError("this tensor is on the meta device, which has no memory")
        else:
            read_device(array.__dlpack_device__(), out)
        return 0

    cdef bint uses_cuda(self) except -1:
        return current.has_cuda and torch.cuda.is_initialized()

    cdef int current_gpu(self) except -1:
        return current.current_gpu()

    cpdef Stream current_stream(self, int device):
        return current.current_stream(device)

    cdef bint is_observed(self) except -1:
        return in_mode()

    cdef object allocate(self, Tensor blank):
        cdef int gpu = blank.dl.device.device_id
        current.gpu_device(gpu)
        if self.allocator == NULL:
            self.allocator = choose_allocator(gpu)
        if self.allocator != allocate_publicly:
            try:
                return self.allocator(blank, blank.dl.device)
            except RuntimeError:
                pass  # Only the public call raises torch's own error for a full GPU.
        return allocate_publicly(blank, blank.dl.device)

    cdef object build(self, Tensor tensor, DLDevice device):
        if device.device_type == kDLCUDA and not self.is_tested_on_gpu:
            return self.build_first_on_gpu(tensor, device)
        return self.builders[device.device_type == kDLCUDA](tensor, device)

    cdef object build_first_on_gpu(self, Tensor tensor, DLDevice device):
        array = public.build_publicly(tensor, device)
        if constructors is not None and constructors.ENABLED and tensor.layout.size:
            if constructors.agrees_with(tensor, array):
                self.builders[1] = self.builders[0]
            else:
                verdicts["torch constructors"] = "its self-test failed on the GPU"
        self.is_tested_on_gpu = tensor.layout.size > 0
        return array

    cdef object build_copy_on_write(self, Tensor tensor, DLDevice device):
        array = self.build(tensor, device)
        if tensor.layout.size:
            private_tensor.learn(array, tensor)  # Reading it back publicly would copy it.
            private_cow.copy_before_writes(private_tensor.impl_of(array).storage, tensor)
        return array


cdef Builder choose_allocator(int gpu) except NULL:
    cdef uintptr_t address = 0
    if constructors is not None and constructors.ENABLED:
        address = constructors.allocator_address(gpu)
        if not address:
            verdicts["torch constructors"] = "its self-test failed on the GPU"
    return <Builder>address if address else allocate_publicly


cdef object allocate_publicly(Tensor blank, DLDevice device):
    if in_mode():  # A trace would replay the allocation, and not what fills it.
        with unobserved():
            return call_empty(blank, device)
    return call_empty(blank, device)


cdef object call_empty(Tensor blank, DLDevice device):
    array = torch.empty_strided(
        axes_tuple(blank.dl.shape, blank.dl.ndim), axes_tuple(blank.dl.strides, blank.dl.ndim),
        dtype=public.dtypes[dtype_at(blank.layout.row).name],
        device=current.gpu_device(device.device_id),
    )
    blank.dl.data = <void*><uintptr_t>array.data_ptr()
    return array


cdef inline bint in_mode() except -1:
    return private_tensor.in_mode() if private_tensor.enabled else any_is_active()


cdef inline Tensor read_privately(object array, Request* request):
    """None for a kind of tensor that the public route has not yet found to be plain."""
    if private_tensor.impl_of(array).autograd != NULL:
        if private_tensor.requires_grad(array) or public.in_dual_level():
            public.refuse_autograd(array)
    # copy=False promises a view that follows the tensor, so a copy-on-write one must copy first.
    cdef bint read_only_will_do = request.copy != NEVER or request.only_reads or request.dry_run
    return private_tensor.read_plain(array, may_share(request), read_only_will_do)


cdef Tensor read_with_care(object array, Request* request):
    cdef Tensor tensor = None
    if not in_mode():
        return public.read_publicly(array, request)
    refuse_traced(array)
    with unobserved():
        if private_tensor.enabled and type(array) is TorchTensor:
            tensor = read_privately(array, request)
        return public.read_publicly(array, request) if tensor is None else tensor


framework = Torch()
ARRAY_TYPES = (TorchTensor,)
