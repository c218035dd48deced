cimport cython
from libc.stdint cimport int64_t

from fdx.abi.dlpack cimport DLDevice
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.frameworks.base cimport Framework


cdef enum Step:
    SHARE  # Only order the streams.
    SNAPSHOT  # Copy between GPU buffers.
    UPLOAD
    DOWNLOAD


@cython.final
cdef class Delivery:
    cdef Step step
    cdef Tensor source
    cdef Tensor result  # A blank, for a copy. It gets memory of fdx's own if it has no owner.
    cdef Stream stream  # Where the work is queued.
    cdef Stream wanted  # Where the result must be ready, if that is another stream.
    cdef bint tidy  # Booleans become 0 and 1.
    cdef bint source_is_ours
    cdef Framework consumer
    cdef DLDevice device  # What the consumer calls the result's device.
    cdef object array  # The consumer's, once there is one.
    cdef object finish(self)


@cython.final
cdef class Batch:
    cdef dict groups
    cdef list last_group
    cdef int64_t temporary_bytes
    cdef int add(self, Delivery delivery) except -1
    cdef int run(self) except -1


cdef Delivery new_delivery(Step step, Tensor source, Tensor result, Stream stream)
cdef Tensor run_now(Delivery delivery)
cdef object submit(Delivery delivery, Request* request, DLDevice device)
