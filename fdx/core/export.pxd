from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport DLManagedTensor, DLManagedTensorVersioned, DLTensor


cdef union Managed:
    DLManagedTensorVersioned versioned
    DLManagedTensor legacy

# One allocation for each export. The shape and the strides follow it.
cdef struct Export:
    Managed managed
    FDXContext context  # What manager_ctx points to. The rest is private.
    PyObject* owner  # A Tensor.
    int holders


cdef Export* new_export(object owner, const DLTensor* view, uint64_t flags, bint legacy) except NULL
cdef void drop_export(Export* export) noexcept nogil
cdef object export_capsule(Export* export, bint legacy)
cdef Export* own_export(void* managed, bint legacy) except? NULL
