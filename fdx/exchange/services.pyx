"""The implementation of fdx.core.services, and the wiring of the layers."""

cimport cython

from fdx.abi.dlpack cimport DLDevice, kDLCUDAManaged
from fdx.core.layout cimport on_gpu, same_device
from fdx.core.stream cimport LEGACY_STREAM, Stream, handle_here
from fdx.core.tensor cimport Tensor
from fdx.cuda cimport handover
from fdx.cuda.streams cimport reachable
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.exchange.creation cimport allocate
from fdx.exchange.dispatch cimport load_framework
from fdx.frameworks.base cimport NO_DEVICE, Framework, Request

import sys

import numpy as np

from fdx.core import services
from fdx.core.exchange_table import publish_table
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
