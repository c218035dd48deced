"""The implementation of fdx.core.later. It stands above every layer, and `import fdx` connects it.

Formats, sharing and kernels load at first use, so that plain exchanges never import them.
"""

cimport cython

from fdx.core.later cimport LaterLayers, connect
from fdx.exchange cimport origins, recovery, tensor_exports
from fdx.frameworks cimport dispatch

from functools import cache
from importlib import import_module

from fdx.cuda.gpus import devices
from fdx.exchange import calls

cdef object load = cache(import_module)


@cython.final
cdef class Wiring(LaterLayers):
    cdef list visible_gpus(self):
        return devices()

    cdef list current_streams(self, int device):
        return dispatch.current_streams(device)

    cdef object c_api(self):
        return load("fdx.kernels.c_api").table

    cdef object prepare_export(self, tensor, bint legacy, device, copy, stream):
        return tensor_exports.prepare_export(tensor, legacy, device, copy, stream)

    cdef object interface_stream(self, tensor):
        return tensor_exports.interface_stream(tensor)

    cdef object to_numpy(self, tensor, copy):
        return calls.to_numpy(tensor, copy=copy)

    cdef object origin(self, tensor):
        return origins.origin_of_tensor(tensor)

    cdef object with_backend(self, tensor, backend):
        return recovery.attach_backend(tensor, backend)

    cdef object export(self, tensor, accept, stream, copy):
        return load("fdx.formats.aware_export").export_plain(tensor, accept, stream, copy)

    cdef object decode(self, tensor, dtype):
        return load("fdx.formats.decode.values").decode(tensor, dtype)

    cdef object rows(self, tensor, key):
        return load("fdx.formats.indexing").rows(tensor, key)

    cdef object reduce(self, tensor, protocol):
        return load("fdx.sharing.stored").reduce(tensor, protocol)

    cdef object deep_copy(self, tensor):
        return load("fdx.sharing.stored").deep_copy(tensor)


def connect_layers():
    connect(Wiring())
    tensor_exports.publish_table()
