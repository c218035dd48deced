"""Which offers are open, and who still uses them. Locks say both, so death releases both.

A process has one empty file, its board, in which each offer owns a range of bytes. The owner
locks the first byte while the offer is open. Each opener locks one of the others while it uses it.
"""

import _thread
import os
import struct
import sys
import time
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from fdx.sharing import files

if sys.platform != "win32":  # Pickling works there, and comes through this package too.
    import fcntl

Key = tuple[int, int, str, int]
"""The address of a board, and the first byte of an offer's range."""

_RANGE = 1 << 28
_GET_LOCK, _SET_LOCK = 36, 37  # F_OFD_GETLK and F_OFD_SETLK, which not every Python names.
_POLL_SECONDS = 0.01
_pack_lock = struct.Struct("hhqqi4x").pack
_serials = count()
_own_boards: dict[int, files.File] = {}  # By process id, since a forked child needs its own.
_other_boards: WeakValueDictionary[str, files.File] = WeakValueDictionary()
_still_leased: list[tuple[files.File, int, object]] = []
_polling = _thread.allocate_lock()


def _is_locked(board: files.File, start: int, length: int) -> bool:
    question = _pack_lock(fcntl.F_WRLCK, 0, start, length, 0)
    return fcntl.fcntl(board.number, _GET_LOCK, question) != _pack_lock(
        fcntl.F_UNLCK, 0, start, length, 0
    )


def open_offer() -> Key:
    pid, start = os.getpid(), next(_serials) * _RANGE
    board = _own_boards.get(pid) or _own_boards.setdefault(pid, files.create(0))
    # A lock of the process, and not of the descriptor, so that forked children do not keep it.
    fcntl.lockf(board.number, fcntl.LOCK_SH, 1, start)
    return pid, board.number, board.name, start


def close_offer(key: Key, held: object) -> None:
    """Refuse new leases, and keep `held` until the last one has ended."""
    pid, _, _, start = key
    if pid == os.getpid():
        board = _own_boards[pid]
        fcntl.lockf(board.number, fcntl.LOCK_UN, 1, start)
        if _is_locked(board, start, _RANGE):
            _still_leased.append((board, start, held))
            if _polling.acquire(blocking=False):
                # threading.Thread takes locks that a destructor must not wait for.
                _thread.start_new_thread(_outlast_leases, ())


def _outlast_leases() -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        for index in reversed(range(len(_still_leased))):
            if not _is_locked(*_still_leased[index][:2], _RANGE):
                del _still_leased[index]
        if not _still_leased:
            _polling.release()
            if not (_still_leased and _polling.acquire(blocking=False)):
                return


def _forget_parent() -> None:
    global _polling
    _polling = _thread.allocate_lock()
    _other_boards.clear()  # Locks through an inherited descriptor would outlive this process.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)


class Lease:
    """While this lives, the owner of an offer keeps what it offered."""

    __slots__ = ("_board", "_byte", "_pid")

    def __init__(self, key: Key) -> None:
        pid, number, name, start = key
        self._pid = 0
        if pid == os.getpid():  # An open offer of its own never comes here.
            raise files.gone(pid)
        board = _other_boards.get(name)
        if board is None:
            board = _other_boards[name] = files.reopen((pid, number, name))
        self._board, self._byte = board, start + 1 + next(_serials) % (_RANGE - 1)
        self._lock(fcntl.F_RDLCK)
        self._pid = os.getpid()
        if not _is_locked(board, start, 1):  # After the lock, or the owner could miss it.
            raise files.gone(pid)

    def _lock(self, kind: int) -> None:
        fcntl.fcntl(self._board.number, _SET_LOCK, _pack_lock(kind, 0, self._byte, 1, 0))

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing() and self._pid == os.getpid():
            self._lock(fcntl.F_UNLCK)
