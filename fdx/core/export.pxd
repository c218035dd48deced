from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from fdx.abi.dlpack cimport DLManagedTensor, DLManagedTensorVersioned, DLTensor


cdef union Managed:
    DLManagedTensorVersioned versioned
    DLManagedTensor legacy

# One allocation for each export. The shape and the strides follow it.
cdef struct Export:
    Managed managed
    PyObject* owner
    int holders


cdef Export* new_export(object owner, const DLTensor* view, uint64_t flags, bint legacy) except NULL
cdef void drop_export(Export* export) noexcept nogil
cdef object export_capsule(Export* export, bint legacy)
