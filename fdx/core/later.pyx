"""The one way in which a layer calls a later one. later.pxd declares the calls."""

cdef LaterLayers calls


cdef LaterLayers* later() noexcept:
    return &calls


def visible_gpus():
    return calls.visible_gpus()


def c_api():
    return calls.c_api()
