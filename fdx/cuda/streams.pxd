from fdx.core.stream cimport Stream
from fdx.cuda.driver cimport Gpu, Handle


cdef enum Capture:
    NOT_CAPTURING
    CAPTURING
    BESIDE_CAPTURE  # The legacy stream, unusable while a blocking stream captures.


cdef Stream read_stream(object value, int device)
cdef bint await_other_context(Stream stream, Handle memory_context, int device) except -1
cdef Stream reachable(Stream stream)
cdef Stream work_stream(Stream wanted, Stream ready, int device)
cdef Stream capturing_stream(int device)
cdef Capture capture_state(Stream stream) noexcept
cdef Handle mark(Gpu gpu, Stream stream) except 0
cdef bint order(Stream before, Stream after, int device) except -1
cdef int synchronize(Handle stream) except -1
cdef int refuse_in_capture(Stream stream, str action) except -1
cdef int wait_on_host(Stream stream, int device) except -1
