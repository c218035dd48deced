"""The implementation of fdx.core.later. It stands above every layer, and `import fdx` connects it.

Formats, sharing and kernels load at first use, so that plain exchanges never import them.
"""

from fdx.core.later cimport LaterLayers, later
from fdx.exchange cimport origins, recovery, tensor_exports, tensor_views
from fdx.frameworks cimport dispatch

from functools import cache
from importlib import import_module

from fdx.cuda.gpus import devices
from fdx.exchange import calls

cdef object load = cache(import_module)


cdef list visible_gpus():
    return devices()


cdef object c_api():
    return load("fdx.kernels.c_api").table


cdef object to_numpy(tensor, copy):
    return calls.to_numpy(tensor, copy=copy)


cdef object export(tensor, accept, stream, copy):
    return load("fdx.formats.aware_export").export_plain(tensor, accept, stream, copy)


cdef object decode(tensor, dtype):
    return load("fdx.formats.decode.values").decode(tensor, dtype)


cdef object index(tensor, key):
    view = tensor_views.index(tensor, key)
    return load("fdx.formats.indexing").rows(tensor, key) if view is None else view


cdef object reduce(tensor, protocol):
    return load("fdx.sharing.stored").reduce(tensor, protocol)


cdef object deep_copy(tensor):
    return load("fdx.sharing.stored").deep_copy(tensor)


def connect_layers():
    later()[0] = LaterLayers(
        visible_gpus, dispatch.current_streams, c_api, tensor_exports.prepare_export,
        tensor_exports.interface_stream, to_numpy, origins.origin_of_tensor,
        recovery.attach_backend, export, decode, index, tensor_views.reshape,
        tensor_views.transpose, reduce, deep_copy,
    )
    tensor_exports.publish_table()
