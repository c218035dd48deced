from fdx.core.stream cimport Stream


cdef bint hold_back_writers(list sources, Stream reader) except -1
