from fdx.core.tensor cimport Tensor


cdef Tensor paired_view(Tensor tensor)
cdef Tensor unpack(Tensor tensor)
cdef Tensor pack(Tensor tensor)
