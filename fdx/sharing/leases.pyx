"""Which offers are open, and who still uses them.

A process has one file, its board, where each open offer has a slot that holds its serial number.
The owner locks byte 0 for as long as it lives, and an opener locks a slot while it uses that offer.
Death releases both. The kernel searches a file's locks one by one, but merges neighbours.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from fdx.sharing.files cimport File, create, raise_errno, reopen
from fdx.sharing.linux cimport (
    is_locked, lock_byte, lock_for_process, process_id, unlock_byte, write_at,
)

import _thread
import os
import sys
import time
from weakref import WeakValueDictionary

from fdx.sharing.files import gone


cdef extern from "Python.h":
    bint Py_IsInitialized()

cdef double POLL_SECONDS = 0.01
cdef object lock = object()


@cython.final
cdef class Board:
    cdef File file
    cdef int pid  # Of the process that opened the file.
    cdef int64_t slots, serials  # How many the owner has given out.
    cdef list free_slots
    cdef list still_leased  # A slot, and what its closed offer holds.
    cdef bint is_polled
    cdef dict leases  # In an opener, how many there are of each slot.
    cdef object __weakref__

    cdef int write(self, int64_t slot, int64_t serial) except -1:
        if write_at(self.file.number, &serial, sizeof(serial), slot * sizeof(serial)) < 0:
            raise_errno()
        return 0


cdef Board own_board = None
cdef object other_boards = WeakValueDictionary(), offers = WeakValueDictionary()


cdef Board new_board(File file):
    cdef Board board = Board.__new__(Board)
    board.file, board.pid = file, process_id()
    board.free_slots, board.still_leased, board.leases = [], [], {}
    return board


@cython.final
@cython.no_gc
cdef class Offer:
    """Open until it is closed or dropped. What it holds then outlasts the last lease."""
    cdef readonly tuple key  # The address of a board, a slot and a serial number.
    cdef readonly object held
    cdef Board board  # None once it is closed.
    cdef int64_t slot
    cdef object __weakref__

    def close(self):
        cdef Board board
        with cython.critical_section(self):
            board, held, self.board, self.held = self.board, self.held, None, None
        withdraw(board, self.slot, held)

    def __dealloc__(self):
        withdraw(self.board, self.slot, self.held)


cdef int withdraw(Board board, int64_t slot, object held) except -1:
    if board is None or board.pid != process_id() or not Py_IsInitialized():
        return 0
    board.write(slot, 0)
    if not is_locked(board.file.number, slot):
        board.free_slots.append(slot)
        return 0
    with cython.critical_section(lock):
        board.still_leased.append((slot, held))
        must_start, board.is_polled = not board.is_polled, True
    if must_start:  # threading.Thread takes locks that a destructor must not wait for.
        _thread.start_new_thread(outlast_leases, (board,))
    return 0


def outlast_leases(Board board):
    cdef list waiting, kept
    while True:
        time.sleep(POLL_SECONDS)
        with cython.critical_section(lock):
            waiting, board.still_leased, kept = board.still_leased, [], []
        for entry in waiting:
            if is_locked(board.file.number, entry[0]):
                kept.append(entry)
            else:
                board.free_slots.append(entry[0])
        waiting = entry = None
        with cython.critical_section(lock):
            board.still_leased.extend(kept)
            if not board.still_leased:
                board.is_polled = False
                return


def open_offer(held):
    global own_board
    cdef Offer offer = Offer.__new__(Offer)
    cdef Board board = own_board
    if board is None or board.pid != process_id():
        board = new_board(create(0))
        if lock_for_process(board.file.number, 0) < 0:
            raise_errno()
        Py_INCREF(board)  # Closing its file would say that this process has died.
        own_board = board
    with cython.critical_section(lock):
        board.serials += 1
        board.slots += not board.free_slots
        offer.slot = board.free_slots.pop() if board.free_slots else board.slots
        offer.board, offer.held, serial = board, held, board.serials
    board.write(offer.slot, serial)
    offer.key = (*board.file.address(), offer.slot, serial)
    offers[offer.key] = offer
    return offer


def own_offer(tuple key):
    """The offer, if this very process made it. It is an error if it has closed it since."""
    if key[0] != process_id():
        return None
    offer = offers.get(key)
    if offer is None or (<Offer>offer).board is None:
        raise gone(key[0])
    return offer


@cython.final
@cython.no_gc
cdef class Lease:
    """While this lives, the owner of an offer keeps what it offered."""
    cdef Board board
    cdef object slot

    def __dealloc__(self):
        if self.board is not None and self.board.pid == process_id():
            with cython.critical_section(lock):
                self.board.leases[self.slot] -= 1
                if not self.board.leases[self.slot]:
                    del self.board.leases[self.slot]
                    unlock_byte(self.board.file.number, self.slot)


def take_lease(tuple key):
    pid, number, name, slot, serial = key
    cdef Lease lease = Lease.__new__(Lease)
    cdef Board board = other_boards.get(name)
    # Locks through a descriptor that was inherited would outlive this process.
    if board is None or board.pid != process_id():
        board = other_boards[name] = new_board(reopen((pid, number, name)))
    with cython.critical_section(lock):
        board.leases[slot] = board.leases.get(slot, 0) + 1
        lease.board, lease.slot = board, slot
        if lock_byte(board.file.number, slot) < 0:
            raise_errno()
    # Only after the lock, or the owner could miss it.
    found = int.from_bytes(os.pread(board.file.number, 8, slot * 8), sys.byteorder)
    if found != serial or is_locked(board.file.number, 0) != 1:
        raise gone(pid)
    return lease
