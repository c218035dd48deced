from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor


cdef Tensor fit_for_upload(Tensor source)
cdef int transfer(list targets, list sources, Stream stream) except -1
