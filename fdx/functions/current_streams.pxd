from fdx.core.stream cimport Stream
from fdx.frameworks.base cimport Framework


cdef int refuse_capture(Stream stream) except -1
cdef Stream switch_to(Framework library, Stream stream)
cdef int switch_back(Framework library, Stream stream, Stream own) except -1
