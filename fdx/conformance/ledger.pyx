"""Deleters and a capsule destructor that only count.

They are compiled because they run on any thread, during exceptions, and after Python has gone.
"""

from cpython.pycapsule cimport (
    PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_New, PyCapsule_SetContext,
)
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport strncmp

from fdx.core.portable cimport fetch_add


# Each of these counts stands just before a managed tensor.
cdef void count_deletion(void* managed) noexcept nogil:
    fetch_add(<int64_t*>managed - 1, 1)


cdef void count_if_unconsumed(object capsule) noexcept:
    cdef const char* name = PyCapsule_GetName(capsule)
    if name != NULL and strncmp(name, "dltensor", 8) == 0:
        count_deletion(PyCapsule_GetContext(capsule))


DELETER_ADDRESS = <uintptr_t>count_deletion


def new_capsule(uintptr_t managed, bytes name, bint counted):
    """The caller keeps `name` and the struct alive. A counted capsule deletes what nobody took."""
    capsule = PyCapsule_New(
        <void*>managed, NULL if name is None else <char*>name,
        &count_if_unconsumed if counted else NULL,
    )
    PyCapsule_SetContext(capsule, <void*>managed)
    return capsule
