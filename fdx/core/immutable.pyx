"""Knowing immutable arrays by their capsule's deleter, since a legacy capsule has no flags."""

from libc.stdint cimport uintptr_t

from fdx.core.portable cimport library_of

import os

cdef enum:
    MAX_DELETERS = 256  # ctypes makes a new one for each callback.

# Parts of the names of the shared libraries that hold those deleters.
cdef tuple IMMUTABLE_LIBRARIES = (b"tensorflow", b"_pywrap_tfe", b"jax", b"xla_ext", b"libarrow")
cdef dict verdicts = {}


cdef bint is_from_immutable_library(void* deleter) except -1:
    verdict = verdicts.get(<uintptr_t>deleter)
    if verdict is None:
        verdict = judge(library_of(deleter))
        if len(verdicts) < MAX_DELETERS:
            verdicts[<uintptr_t>deleter] = verdict
    return verdict


cdef bint judge(const char* path) except -1:
    name = b"" if path == NULL else os.path.basename(path)
    for part in IMMUTABLE_LIBRARIES:
        if part in name:
            return True
    return False
