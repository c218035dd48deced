"""Whether a host tensor is pinned, so that a non-blocking copy may still be writing to it.

Only the driver knows: cudaHostRegister pins memory from any allocator.
"""

from fdx.cuda.driver cimport load_api
from fdx.cuda.memory cimport is_page_locked

import os

import torch

from fdx.errors import CudaUnavailableError

cdef bint driver_loaded = False, driver_missing = False


cdef bint is_pinned(object array, void* data) except -1:
    global driver_loaded, driver_missing
    if driver_loaded:
        return is_page_locked(data)
    if not torch.cuda.is_initialized():  # Also in a forked child, where asking would raise.
        return False
    if not driver_missing:
        try:
            load_api()
            driver_loaded = True
        except CudaUnavailableError:
            driver_missing = True
    return array.is_pinned()


def note_start():
    global cuda_started
    cuda_started = True


def note_fork():
    global driver_loaded
    driver_loaded = False


if torch.version.cuda is not None:
    if hasattr(torch.cuda, "_lazy_call"):
        torch.cuda._lazy_call(note_start)
    else:
        note_start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=note_fork)
