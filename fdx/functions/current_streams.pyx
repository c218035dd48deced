"""Making torch or CuPy queue a function's work on its caller's stream."""

from fdx.core.stream cimport LEGACY_STREAM, Stream, same_stream
from fdx.cuda.driver cimport Scope, enter, gpu_at, leave
from fdx.cuda.streams cimport order, refuse_in_capture
from fdx.frameworks.base cimport Framework

import sys

cdef dict torch_streams = {}  # By device and handle. Asking torch takes microseconds.


cdef int refuse_capture(Stream stream) except -1:
    """A replay would skip XLA's work and the host's, and reuse memory that others had freed."""
    cdef Scope scope
    enter(gpu_at(stream.device), &scope)
    try:
        return refuse_in_capture(stream, "call another framework's function")
    finally:
        leave(&scope)


cdef Stream switch_to(Framework library, Stream stream):
    """Make `stream` the library's current one. Return the one it had, or None if nothing changed.

    The function may read arrays of its own, such as weights, that were written on that one.
    """
    cdef Stream own = library.current_stream(stream.device)
    if own is None or same_stream(own, stream):
        return None
    refuse_capture(own)
    order(own, stream, stream.device)
    if library.name == "torch":
        cuda = sys.modules["torch"].cuda
        if (own.device, own.handle) not in torch_streams:
            torch_streams[own.device, own.handle] = cuda.current_stream(own.device)
        if (stream.device, stream.handle) not in torch_streams:
            torch_streams[stream.device, stream.handle] = cuda.ExternalStream(
                stream.handle, stream.device
            )
        sys.modules["torch"].accelerator.set_stream(torch_streams[stream.device, stream.handle])
    else:
        cupy_stream(stream).__enter__()
    return own


cdef int switch_back(Framework library, Stream stream, Stream own) except -1:
    """Later writes to the function's own arrays then wait for it."""
    if own is None:
        return 0
    if library.name == "torch":
        sys.modules["torch"].accelerator.set_stream(torch_streams[own.device, own.handle])
    else:
        sys.modules["cupy"].cuda.get_current_stream(stream.device).__exit__(None, None, None)
    order(stream, own, stream.device)
    return 0


class Handle:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


cdef object cupy_stream(Stream stream):
    cuda = sys.modules["cupy"].cuda
    if stream.handle == LEGACY_STREAM:
        return cuda.Stream.null
    if hasattr(cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream for it.
        return cuda.Stream.from_external(Handle(stream.handle))
    return cuda.ExternalStream(stream.handle, stream.device)
