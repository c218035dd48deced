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
from fdx.frameworks import buffers, dlpack, numpy
from fdx.frameworks.registry import REGISTRY

cdef enum:
    SLOTS = 64
    MAX_TYPES = 512  # Bounds the classes that the cache keeps alive.

# Both pointers are borrowed from `readers`.
cdef struct Slot:
    void* kind
    void* reader

cdef Slot slots[SLOTS]
cdef dict readers = {}
cdef dict frameworks = {}  # Those that are loaded, by each spelling that was used.
cdef dict by_name = {}, by_package = {}
cdef list with_streams = []
for name, entry in REGISTRY.items():
    by_name.update(dict.fromkeys((name, *entry.aliases), entry))
    by_package.update(dict.fromkeys(entry.packages, entry))
    if entry.has_current_stream:
        with_streams.append(name)


cdef Reader reader_for(object array):
    cdef void* kind = Py_TYPE(array)
    cdef Slot* slot = &slots[(<uintptr_t>kind * <uintptr_t>0x9E3779B97F4A7C15) >> 58]
    if slot.kind == kind:
        return <Reader>slot.reader
    # Keyed by address, since a metaclass may redefine equality.
    entry = readers.get(<uintptr_t>kind)
    if entry is None:
        entry = (<object>kind, choose_reader(array))
        if len(readers) >= MAX_TYPES:
            memset(slots, 0, sizeof(slots))
            readers.clear()
        entry = readers.setdefault(<uintptr_t>kind, entry)
    reader = entry[1]
    if not FREE_THREADED:  # The GIL guards the slots.
        slot[0] = Slot(kind, <void*>reader)
    return reader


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
    # A subclass that redefines __dlpack__ means it, whatever table it inherits.
    for base in kind.__mro__:
        if "__dlpack_c_exchange_api__" in vars(base):
            reader = dlpack.table_reader(kind)
            if reader is not None:
                return reader
        if "__dlpack__" in vars(base):
            return dlpack.producer_reader
    return buffers.BufferReader(array) if PyObject_CheckBuffer(array) else buffers.interface_reader


cdef object support_for(object entry):
    return import_module(f"fdx.frameworks.{entry.module}")


cdef Framework load_framework(str name):
    framework = frameworks.get(name)
    if framework is None:
        entry = by_name.get(name.strip().lower())
        framework = None if entry is None else support_for(entry).framework
        if not isinstance(framework, Framework):
            raise BadArgumentError(f"unknown target {name!r}; give one such as numpy or torch")
        if name in by_name:
            frameworks[name] = framework
    return framework


cdef Framework target_named(object target):
    """For a name, or for the library's module."""
    name = target if type(target) is str else str(getattr(target, "__name__", target))
    return load_framework(name)


cdef list current_streams(int device):
    cdef Framework framework
    cdef list streams = []
    for name in with_streams:
        if sys.modules.get(name) is not None:
            framework = load_framework(name)
            if framework.uses_cuda():
                streams.append(framework.current_stream(device))
    return streams
