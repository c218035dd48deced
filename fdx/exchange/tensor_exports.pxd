cdef object prepare_export(source, bint legacy, device, copy, stream)
cdef object interface_stream(tensor)
cdef int publish_table() except -1
