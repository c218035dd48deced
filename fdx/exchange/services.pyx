"""The implementation of fdx.core.services, and the wiring of the layers."""

cimport cython

from fdx.abi.context cimport FDX_ORIGIN_HAS_BACKEND, FDXOrigin
from fdx.abi.dlpack cimport DLDevice, kDLCUDAManaged
from fdx.core.attachment cimport Attachment, amend, read_origin
from fdx.core.layout cimport on_gpu, same_device
from fdx.core.stream cimport LEGACY_STREAM, Stream, handle_here
from fdx.core.tensor cimport Tensor
from fdx.cuda cimport handover
from fdx.cuda.streams cimport reachable
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.exchange.creation cimport allocate
from fdx.exchange.dispatch cimport load_framework
from fdx.exchange.origins cimport origin_object
from fdx.exchange.recovery cimport attach
from fdx.frameworks.base cimport NO_DEVICE, Framework, Request

import sys

import numpy as np

from fdx import capability
from fdx.core import services
from fdx.core.exchange_table import publish_table
from fdx.cuda.devices import devices, require_device
from fdx.errors import BadArgumentError, CudaUnavailableError, type_name
from fdx.exchange.calls import to_numpy
from fdx.frameworks import native

cdef Framework versioned_capsule = native.framework, legacy_capsule = native.legacy_capsule


@cython.final
cdef class Provider:
    def prepare_export(self, Tensor tensor, bint legacy, device, copy, stream):
        cdef Request request
        start_request(&request, legacy_capsule if legacy else versioned_capsule, copy, device)
        cdef DLDevice target = request.device
        if target.device_type == NO_DEVICE:
            target = tensor.dl.device
        if stream is None and on_gpu(target):
            stream = LEGACY_STREAM
            if target.device_type == kDLCUDAManaged and same_device(target, tensor.dl.device):
                handover.hand_to_host(tensor)  # NumPy takes managed memory, and names no stream.
        if stream is not None:
            read_stream_argument(stream, &request)
        return convert(tensor, &request)

    def lend(self, Tensor tensor):
        handover.lend(tensor)

    def interface_stream(self, Tensor tensor):
        cdef Stream stream = reachable(tensor.ready)
        if stream is not None and stream.durable:
            return handle_here(stream)
        handover.lend(tensor)  # The interface promises a stream that outlives the array.
        return LEGACY_STREAM

    def allocate(self, shape, dtype, device):
        return allocate(shape, dtype, device, None, 0)

    def to_numpy(self, Tensor tensor, dtype, copy):
        return np.asarray(to_numpy(tensor, copy=copy), dtype, copy=False if copy is False else None)

    def origin(self, Tensor tensor):
        cdef FDXOrigin record
        read_origin(tensor.attached, tensor.dl.device, &record)
        return origin_object(&record, tensor.attached)

    def attach_backend(self, Tensor tensor, backend):
        if not isinstance(backend, capability.Backend):
            raise BadArgumentError(
                f"backend is a {type_name(backend)}; it must be an fdx.capability.Backend"
            )
        cdef Attachment attached = amend(tensor.attached, tensor.dl.device)
        attached.backend = backend
        attached.origin.flags |= FDX_ORIGIN_HAS_BACKEND
        return attach(tensor, attached)

    def describe_gpu(self, int index):
        try:
            visible = devices()
        except CudaUnavailableError:
            return None
        return visible[index] if index < len(visible) else None

    def device_with_uuid(self, uuid):
        return require_device(uuid).device

    def current_streams(self, int device):
        streams = []
        for name in ("torch", "cupy"):
            if sys.modules.get(name) is not None:
                framework = load_framework(name)
                if framework.uses_cuda():
                    streams.append(framework.current_stream(device))
        return streams


def connect():
    services.provider = Provider()
    publish_table()
