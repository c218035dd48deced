"""Things of the CUDA driver's that give themselves back.

This is compiled so that no KeyboardInterrupt can come between getting one and holding it.
"""

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from fdx.sharing.files cimport adopt
from fdx.sharing.linux cimport process_id

from fdx.cuda import bindings
from fdx.cuda.driver import Current


cdef extern from "Python.h":
    bint Py_IsInitialized()

cdef enum:
    HANDLE_BYTES = 64  # Of each opaque struct that crosses to another process.


@cython.final
@cython.no_gc
cdef class Resource:
    cdef readonly object value
    cdef object release, extra, keeper
    cdef int gpu, pid
    cdef object __weakref__

    def __dealloc__(self):
        if self.pid == process_id() and self.value is not None and Py_IsInitialized():
            with Current(self.gpu):
                self.release(self.value, *self.extra)


cdef list call(int gpu, str function, tuple arguments):
    entry = getattr(bindings.driver(), function)
    with Current(gpu):
        status, *outputs = entry(*arguments)
    if status:
        raise bindings.failure(status, f"run {function}")
    return outputs


def acquire(int gpu, str function, tuple arguments, str release, tuple extra=(), keeper=None):
    """The function's output, or else its first argument, for which release(value, *extra) is due.

    `keeper` is dropped after that.
    """
    cdef Resource resource = Resource.__new__(Resource)
    resource.release, resource.extra = getattr(bindings.driver(), release), extra
    resource.keeper, resource.gpu, resource.pid = keeper, gpu, process_id()
    resource.value = (call(gpu, function, arguments) or arguments)[0]
    return resource


def export_file(int gpu, str function, handle):
    kind = bindings.driver().CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    return adopt(int(call(gpu, function, (handle, kind, 0))[0]))


def as_struct(str kind, bytes data):
    struct, data = getattr(bindings.driver(), kind)(), data.ljust(HANDLE_BYTES, b"\0")
    memcpy(<void*><uintptr_t>struct.getPtr(), <char*>data, HANDLE_BYTES)
    return struct


def as_bytes(struct):
    return (<char*><uintptr_t>struct.getPtr())[:HANDLE_BYTES]
