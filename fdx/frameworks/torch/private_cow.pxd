from fdx.core.tensor cimport Tensor
from fdx.frameworks.torch.private_storage cimport StorageImpl


cdef bint enabled

cdef int copy_before_writes(StorageImpl* storage, Tensor source) except -1
cdef Tensor source_of(StorageImpl* storage)
