"""Which reader serves a type. A framework's support loads when it is first needed."""

from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport Py_TYPE
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from fdx.core.portable cimport FREE_THREADED
from fdx.frameworks.base cimport Framework, Reader

import sys
from importlib import import_module

import numpy as np

from fdx.errors import BadArgumentError
from fdx.frameworks import array_likes, buffers, dlpack, numpy
from fdx.frameworks.registry import REGISTRY

cdef enum:
    SLOTS = 64
    MAX_TYPES = 512  # Bounds the classes that the cache keeps alive.

# Both pointers are borrowed from `readers`.
cdef struct Slot:
    void* kind
    void* reader

cdef Slot slots[SLOTS]
cdef dict readers = {}  # Each holds the type, its reader, and its protocol_reader once known.
cdef dict frameworks = {}  # Those that are loaded, by each spelling that was used.
cdef dict added = {}  # By fdx.register.
cdef dict by_name = {}, by_package = {}
cdef list with_streams = []
for name, entry in REGISTRY.items():
    if entry.is_target:
        by_name.update(dict.fromkeys((name, *entry.aliases), entry))
    by_package.update(dict.fromkeys(entry.packages, entry))
    if entry.has_current_stream:
        with_streams.append(name)


cdef Reader reader_for(object array):
    cdef void* kind = Py_TYPE(array)
    cdef Slot* slot = &slots[(<uintptr_t>kind * <uintptr_t>0x9E3779B97F4A7C15) >> 58]
    if slot.kind == kind:
        return <Reader>slot.reader
    reader = readers_of(array)[1]
    if not FREE_THREADED:  # The GIL guards the slots.
        slot[0] = Slot(kind, <void*>reader)
    return reader


cdef Reader protocol_reader(object array):
    """The reader that the array would have if fdx did not know its library."""
    cdef list entry = readers_of(array)
    if entry[2] is None:
        entry[2] = choose_protocol(array)
    return entry[2]


cdef list readers_of(object array):
    # Keyed by address, since a metaclass may redefine equality.
    key = <uintptr_t>Py_TYPE(array)
    entry = readers.get(key)
    if entry is None:
        entry = [type(array), choose_reader(array), None]
        if len(readers) >= MAX_TYPES:
            forget_readers()
        entry = readers.setdefault(key, entry)
    return entry


cdef void forget_readers() noexcept:
    memset(slots, 0, sizeof(slots))
    readers.clear()


cdef Reader choose_reader(object array):
    kind = type(array)
    if issubclass(kind, np.generic):
        return numpy.ScalarReader(array)
    if PyCapsule_CheckExact(array):
        return dlpack.capsule_reader
    for base in kind.__mro__:
        entry = by_package.get(str(base.__module__).partition(".")[0])
        if entry is not None and issubclass(kind, support_for(entry).ARRAY_TYPES):
            return support_for(entry).framework
    for framework in reversed(list(added.values())):
        if issubclass(kind, framework.array_types):
            return framework
    return choose_protocol(array)


cdef Reader choose_protocol(object array):
    kind = type(array)
    # A subclass that redefines __dlpack__ means it, whatever table it inherits.
    for base in kind.__mro__:
        if "__dlpack_c_exchange_api__" in vars(base):
            reader = dlpack.table_reader(kind)
            if reader is not None:
                return reader
        if "__dlpack__" in vars(base):
            return dlpack.producer_reader
    if kind in (list, tuple, bool, int, float, complex):
        return array_likes.literal_reader
    return buffers.BufferReader(array) if PyObject_CheckBuffer(array) else buffers.interface_reader


cdef object support_for(object entry):
    return import_module(f"fdx.frameworks.{entry.module}")


cdef Framework find_framework(str name):
    """None if it is no known target. A submodule, such as jax.numpy, stands for its package."""
    framework = frameworks.get(name)
    if framework is None:
        package = name.strip().lower().partition(".")[0]
        if package not in by_name:
            return added.get(name.strip().lower()) or added.get(package)
        framework = support_for(by_name[package]).framework
        if name in by_name:
            frameworks[name] = framework
    return framework


cdef Framework load_framework(str name):
    """For a name in the registry."""
    return frameworks.get(name) or find_framework(name)


cdef list target_names():
    return [*filter(by_name.__contains__, REGISTRY), *added]


cdef int add_framework(Framework framework) except -1:
    if framework.name.partition(".")[0] in by_name:
        raise BadArgumentError(f"fdx already has a target {framework.name!r}; choose another name")
    added[framework.name] = framework
    forget_readers()
    return 0


cdef list current_streams(int device):
    cdef Framework framework
    cdef list streams = []
    for name in with_streams:
        if sys.modules.get(name) is not None:
            framework = load_framework(name)
            if framework.uses_cuda():
                streams.append(framework.current_stream(device))
    return streams
