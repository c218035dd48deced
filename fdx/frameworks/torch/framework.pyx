"""PyTorch as a source and a target: the private route where it applies, and else the public one."""

cimport cython
from libc.stdint cimport uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport dtype_at, rows_named
from fdx.core.layout cimport axes_tuple
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, read_device
from fdx.frameworks.base cimport ELEMENT_ALIGNED, Framework, may_share, source_stream
from fdx.frameworks.hidden cimport refuse_hidden_meaning
from fdx.frameworks.torch cimport current, pinned, private_tensor, public

from importlib import import_module

import torch

from fdx.errors import UnsupportedDeviceError
from fdx.frameworks.torch.keeper import clone_viewed_tensors_eagerly
from fdx.frameworks.torch.modes import any_is_active, refuse_traced, unobserved

ctypedef object (*Builder)(Tensor tensor, DLDevice device)

cdef object TorchTensor = torch.Tensor, Parameter = torch.nn.Parameter


@cython.final
cdef class Torch(Framework):
    cdef Builder builder
    cdef object lazy_clone_override

    def __init__(self):
        self.name = "torch"
        self.accepts.dtypes = rows_named(public.dtypes)
        self.accepts.gaps = self.accepts.host = self.accepts.gpu = True
        # Its kernels assume this; complex128 at NumPy's 8 bytes can fault.
        self.accepts.host_alignment = self.accepts.gpu_alignment = ELEMENT_ALIGNED
        self.builder = choose_builder()
        self.lazy_clone_override = clone_viewed_tensors_eagerly()

    cdef Tensor read(self, object array, Request* request):
        return self.read_in_mode(array, request) if in_mode() else self.read_plainly(array, request)

    cdef Tensor read_in_mode(self, object array, Request* request):
        refuse_traced(array)
        with unobserved():
            return self.read_plainly(array, request)

    cdef inline Tensor read_plainly(self, object array, Request* request):
        cdef Tensor tensor = None
        cdef bint exact = self.is_native(array)
        if private_tensor.enabled and (exact or public.changes_nothing(type(array))):
            tensor = read_privately(array, request)
        if tensor is None:
            tensor = public.read_publicly(array, request)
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
        elif not array.is_inference():
            torch.autograd.graph.increment_version(array)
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
        if in_mode():  # A trace would replay the allocation, and not what fills it.
            with unobserved():
                return self.allocate_plainly(blank)
        return self.allocate_plainly(blank)

    cdef object allocate_plainly(self, Tensor blank):
        array = torch.empty_strided(
            axes_tuple(blank.dl.shape, blank.dl.ndim), axes_tuple(blank.dl.strides, blank.dl.ndim),
            dtype=public.dtypes[dtype_at(blank.layout.row).name],
            device=current.gpu_device(blank.dl.device.device_id),
        )
        blank.dl.data = <void*><uintptr_t>array.data_ptr()
        return array

    cdef object build(self, Tensor tensor, DLDevice device):
        return self.builder(tensor, device)


cdef inline bint in_mode() except -1:
    return private_tensor.in_mode() if private_tensor.enabled else any_is_active()


cdef inline Tensor read_privately(object array, Request* request):
    """None for a kind of tensor that the public route has not yet found to be plain."""
    if private_tensor.impl_of(array).autograd != NULL:
        if private_tensor.requires_grad(array) or public.in_dual_level():
            public.refuse_autograd(array)
    return private_tensor.read_plain(array, may_share(request))


cdef Builder choose_builder() except NULL:
    try:  # By its address, since a cimport would need the module, and that needs a C++ compiler.
        address = import_module("fdx.frameworks.torch.private_constructors").tested_builder()
    except ImportError:
        address = 0
    return <Builder><uintptr_t>address if address else public.build_publicly


framework = Torch()
ARRAY_TYPES = (TorchTensor,)
