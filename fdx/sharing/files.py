"""Anonymous files that another process can open by number. The kernel frees them, come what may."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache

from fdx.sharing.errors import SharingError

Address = tuple[int, int, str]
"""A process id, a descriptor in that process, and the file's name."""

_CLOSE_ON_EXEC = 1


class File:
    """A descriptor that closes with this object."""

    def __init__(self, number: int, name: str) -> None:
        self.number, self.name = number, name

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)

    @property
    def address(self) -> Address:
        return os.getpid(), self.number, self.name


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def create(nbytes: int) -> File:
    if sys.platform != "linux":
        raise SharingError("fdx.share needs Linux; pickle the Tensor instead")
    name = f"fdx-{os.urandom(12).hex()}"
    # Through libc, because conda's Python is built without os.memfd_create.
    number = _libc().memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if number < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = File(number, name)
    if nbytes:
        os.ftruncate(file.number, nbytes)
    return file


def gone(pid: int) -> SharingError:
    return SharingError(
        f"the owner of this shared tensor (process {pid}) has closed it, dropped its handle, died, "
        "or is on another machine; it must keep the handle until open() has returned"
    )


def reopen(address: Address) -> File:
    """Process and descriptor numbers are reused, and only the random name is not."""
    pid, number, name = address
    path, target = f"/proc/{pid}/fd/{number}", f"/memfd:{name} (deleted)"
    try:
        if os.readlink(path) != target:  # Before opening: it could be anybody's device or pipe.
            raise gone(pid)
        file = File(os.open(path, os.O_RDWR), name)
    except (FileNotFoundError, ProcessLookupError):
        raise gone(pid) from None
    except PermissionError as error:
        raise SharingError(
            f"process {pid} has died, or belongs to another user; pickle the Tensor instead"
        ) from error
    if os.readlink(f"/proc/self/fd/{file.number}") != target:
        raise gone(pid)
    return file
