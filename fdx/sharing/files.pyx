"""Anonymous files that another process can open by number. The kernel frees them, come what may."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t

from fdx.sharing.linux cimport close_file, memory_file, process_id

import os
import sys

from fdx.sharing.errors import SharingError


@cython.final
cdef class File:
    """A descriptor that closes with this object."""

    def __cinit__(self):
        self.number = -1

    def __dealloc__(self):
        if self.number >= 0:
            close_file(self.number)

    cdef tuple address(self):
        """A process id, a descriptor in that process, and the file's name."""
        return process_id(), self.number, self.name


cpdef File adopt(int number):
    cdef File file = File.__new__(File)
    file.number = number
    return file


cdef int raise_errno() except -1:
    PyErr_SetFromErrno(OSError)


cdef File create(int64_t nbytes):
    if sys.platform != "linux":
        raise SharingError("fdx.share needs Linux; pickle the Tensor instead")
    cdef File file = File.__new__(File)
    file.name = f"fdx-{os.urandom(12).hex()}"
    file.number = memory_file(file.name.encode())
    if file.number < 0:
        raise_errno()
    if nbytes:
        os.ftruncate(file.number, nbytes)
    return file


def gone(pid):
    return SharingError(
        f"the owner of this shared tensor (process {pid}) has closed it, dropped its handle, died, "
        "or is on another machine; it must keep the handle until open() has returned"
    )


cdef File reopen(tuple address):
    """Process and descriptor numbers are reused, and only the random name is not."""
    cdef File file = File.__new__(File)
    pid, number, file.name = address
    path, target = f"/proc/{pid}/fd/{number}", f"/memfd:{file.name} (deleted)"
    try:
        if os.readlink(path) != target:  # Before opening: it could be anybody's device or pipe.
            raise gone(pid)
        file.number = os.open(path, os.O_RDWR)
    except (FileNotFoundError, ProcessLookupError):
        raise gone(pid) from None
    except PermissionError as error:
        raise SharingError(
            f"process {pid} has died, or belongs to another user; pickle the Tensor instead"
        ) from error
    if os.readlink(f"/proc/self/fd/{file.number}") != target:
        raise gone(pid)
    return file
