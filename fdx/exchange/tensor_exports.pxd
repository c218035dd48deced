from fdx.core.tensor cimport Tensor


cdef Tensor prepare_export(Tensor tensor, bint legacy, device, copy, stream)
cdef object interface_stream(Tensor tensor)
cdef int publish_table() except -1
