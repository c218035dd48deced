from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor


cdef int transfer(Tensor target, Tensor source, Stream stream) except -1
