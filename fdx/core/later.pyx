"""The one way in which a layer calls a later one. later.pxd says what each method is for."""

cdef LaterLayers connected = None


cdef class LaterLayers:
    cdef list visible_gpus(self):
        raise NotImplementedError

    cdef list current_streams(self, int device):
        raise NotImplementedError

    cdef object c_api(self):
        raise NotImplementedError

    cdef object prepare_export(self, tensor, bint legacy, device, copy, stream):
        raise NotImplementedError

    cdef object interface_stream(self, tensor):
        raise NotImplementedError

    cdef object to_numpy(self, tensor, copy):
        raise NotImplementedError

    cdef object origin(self, tensor):
        raise NotImplementedError

    cdef object with_backend(self, tensor, backend):
        raise NotImplementedError

    cdef object export(self, tensor, accept, stream, copy):
        raise NotImplementedError

    cdef object decode(self, tensor, dtype):
        raise NotImplementedError

    cdef object rows(self, tensor, key):
        raise NotImplementedError

    cdef object reduce(self, tensor, protocol):
        raise NotImplementedError

    cdef object deep_copy(self, tensor):
        raise NotImplementedError


cdef LaterLayers later():
    return connected


cdef void connect(LaterLayers implementation) noexcept:
    global connected
    connected = implementation


def visible_gpus():
    return connected.visible_gpus()


def c_api():
    return connected.c_api()
