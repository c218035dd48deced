from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor


cdef int copy_on_gpu(void* target, Tensor source, Stream stream, bint tidy=*) except -1
