"""Who still uses a shared tensor. Each opener holds a file lock, which ends when it dies."""

import _thread
import os
import sys

from fdx.sharing import files

if sys.platform != "win32":  # Pickling works there, and comes through this package too.
    import fcntl


class Offer:
    """The owner's side: it keeps `held` until it is closed and every lease has ended."""

    def __init__(self, held: object) -> None:
        self._file, self._held = files.create(0), held
        self.address = self._file.address

    def close(self) -> None:
        """Call once, then drop this object."""
        file, held = self._file, self._held
        if os.getpid() != self.address.pid:
            return
        os.ftruncate(file.number, 1)  # An opener that takes its lock after this sees it.
        try:
            fcntl.flock(file.number, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # threading.Thread takes locks that a destructor must not wait for.
            _thread.start_new_thread(_outlast_leases, (file, held))


def _outlast_leases(file: files.File, _held: object) -> None:
    fcntl.flock(file.number, fcntl.LOCK_EX)


def take_lease(address: files.Address) -> files.File:
    """The lease lasts as long as the result."""
    file = files.reopen(address)
    try:
        fcntl.flock(file.number, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise files.gone(address.pid) from None
    if os.fstat(file.number).st_size:
        raise files.gone(address.pid)
    return file
