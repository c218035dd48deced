from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.streams cimport work_stream


cdef int guard(Tensor tensor, Stream stream) except -1
cdef void dismiss_guard(Tensor tensor) noexcept
cdef Tensor hand_over(Tensor tensor, Stream stream)
cdef Tensor hand_over_among(Tensor tensor, Stream stream, dict ordered)
cdef Tensor hand_to_host(Tensor tensor)
cdef int lend(Tensor tensor) except -1


cdef inline Stream own_stream(Tensor tensor):
    return work_stream(None, tensor.ready, tensor.dl.device.device_id)


cdef inline tuple stream_key(Stream stream):
    return stream.handle, stream.device, stream.thread
