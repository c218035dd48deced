"""Which reader serves a type. A framework's support loads when it is first needed."""

from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport Py_TYPE
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from fdx.core.portable cimport FREE_THREADED
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework, Reader

from importlib import import_module

import numpy as np

from fdx.errors import BadArgumentError, NotAnArrayError, type_name
from fdx.frameworks import buffers, dlpack, native, numpy

cdef enum:
    SLOTS = 64
    MAX_TYPES = 512  # Bounds the classes that the cache keeps alive.

# Both pointers are borrowed from `readers`.
cdef struct Slot:
    void* kind
    void* reader

cdef Slot slots[SLOTS]
cdef dict readers = {}
cdef dict frameworks = {"numpy": numpy.framework, "fdx": native.framework}
cdef dict SUPPORT = {
    "torch": "torch", "cupy": "cupy", "jax": "jax", "jaxlib": "jax", "pyarrow": "arrow",
    "tensorflow": "tensorflow",
}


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
    if kind is Tensor:
        return native.framework
    if issubclass(kind, np.ndarray):
        return numpy.framework
    if issubclass(kind, np.generic):
        return numpy.ScalarReader(array)
    if PyCapsule_CheckExact(array):
        return dlpack.capsule_reader
    for base in kind.__mro__:
        name = SUPPORT.get(str(base.__module__).partition(".")[0])
        if name is not None:
            support = import_module(f"fdx.frameworks.{name}")
            if issubclass(kind, support.ARRAY_TYPES):
                return getattr(support, "framework", None) or support.reader
    # A subclass that redefines __dlpack__ means it, whatever table it inherits.
    for base in kind.__mro__:
        if "__dlpack_c_exchange_api__" in vars(base):
            reader = dlpack.table_reader(kind)
            if reader is not None:
                return reader
        if "__dlpack__" in vars(base):
            return dlpack.producer_reader
    return buffers.BufferReader(array) if PyObject_CheckBuffer(array) else buffers.interface_reader


cdef Framework framework_of(object like):
    reader = reader_for(like)
    if not isinstance(reader, Framework):
        raise NotAnArrayError(
            f"like is a {type_name(like)}; it must be a NumPy, torch, CuPy, JAX or fdx array"
        )
    return reader


cdef Framework load_framework(str name):
    if name not in frameworks:
        key = name.strip().lower()
        key = {"pytorch": "torch", "np": "numpy"}.get(key, key)
        if key in frameworks:
            return frameworks[key]
        if key not in ("torch", "cupy", "jax"):
            raise BadArgumentError(f"unknown target {name!r}; give numpy, torch, cupy, jax or fdx")
        frameworks[key] = import_module(f"fdx.frameworks.{key}").framework
        return frameworks[key]
    return frameworks[name]
