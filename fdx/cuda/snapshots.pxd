from fdx.core.stream cimport Stream


cdef int hold_back_writers(list sources, Stream reader) except -1
