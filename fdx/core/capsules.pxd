from fdx.abi.dlpack cimport DLManagedTensorVersioned
from fdx.core.tensor cimport Tensor


cdef void* open_capsule(object capsule, bint* legacy) except NULL
cdef Tensor take_described_capsule(object capsule)
cdef Tensor take_capsule(object capsule)
cdef Tensor peek_capsule(object capsule)
cdef Tensor take_described_managed(DLManagedTensorVersioned* managed)
cdef Tensor take_managed(DLManagedTensorVersioned* managed)
cdef bint is_legacy(Tensor taken) noexcept
