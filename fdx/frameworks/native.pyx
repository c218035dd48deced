"""fdx's own Tensor, as a source and as a target."""

cimport cython
from cpython.ref cimport PyObject

from fdx.abi.dlpack cimport DLDevice
from fdx.core.filling cimport view_of
from fdx.core.layout cimport (
    COPIED, DESCRIBED, NEGATIVE_STRIDES, PACKED, PADDED, READ_ONLY, same_device,
)
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor, for_blind
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dlpack cimport order_through_producer

from fdx.frameworks.numpy import framework as numpy_framework

cdef object numpy = numpy_framework


@cython.final
cdef class Native(Framework):
    def __init__(self, str name, int flags):
        """`flags` are the DLPack flags that can reach this consumer."""
        self.name = name
        self.accepts.dtypes = ~0
        self.accepts.traits = flags | PACKED | NEGATIVE_STRIDES
        self.accepts.gaps = self.accepts.host = self.accepts.gpu = self.accepts.any_label = True
        self.accepts.host_alignment = self.accepts.gpu_alignment = 1

    cdef Tensor read(self, object array, Request* request):
        cdef Tensor tensor = <Tensor>array
        if tensor.layout.traits & DESCRIBED and not request.keep_meaning:
            return for_blind(tensor)
        if tensor.producer is not None:
            order_through_producer(tensor, request)
        # The copy was an earlier call's, and NumPy marks the Tensor that it builds on.
        if tensor.layout.traits & COPIED or request.consumer == <PyObject*>numpy:
            tensor = view_of(tensor)
            tensor.layout.traits &= ~COPIED
        return tensor

    cdef int device_of(self, object array, DLDevice* out) except -1:
        out[0] = (<Tensor>array).dl.device
        return 0

    cdef object build(self, Tensor tensor, DLDevice device):
        if not same_device(tensor.dl.device, device):
            tensor = view_of(tensor)
            tensor.dl.device = device
        return tensor


framework = Native("fdx", READ_ONLY | PADDED)
legacy_capsule = Native("a legacy capsule", 0)
ARRAY_TYPES = (Tensor,)
