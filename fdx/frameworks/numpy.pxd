from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLTensor
from fdx.core.layout cimport Layout


cdef bint measure_ndarray(object array, DLTensor* view, Layout* layout, int64_t* axes) noexcept
cdef object copy_small(object array)
