from cpython.pycapsule cimport PyCapsule_CheckExact
from cpython.ref cimport PyObject

from fdx.core.capsules cimport take_described_capsule
from fdx.core.request cimport IF_NEEDED, NO_DEVICE, Request
from fdx.core.tensor cimport Tensor, read_device
from fdx.frameworks.base cimport Framework, Reader


cdef int read_copy_mode(object copy, Request* request) except -1
cdef int read_stream_argument(object stream, Request* request) except -1
cdef bint is_already_there(object array, Reader reader, Request* request) except -1
cdef object convert(object array, Request* request)
cdef object finish(Tensor tensor, Request* request)


cdef inline int start_request(
    Request* request, Framework consumer, object copy, object device
) except -1:
    request.consumer, request.stream, request.source_stream = <PyObject*>consumer, NULL, NULL
    request.batch, request.copy, request.device.device_type = NULL, IF_NEEDED, NO_DEVICE
    request.unordered = request.allow_readonly = request.dry_run = request.keep_meaning = False
    request.for_one_call = request.source_is_ours = request.only_reads = request.row_major = False
    if copy is not None:
        read_copy_mode(copy, request)
    if device is not None:
        read_device(device, &request.device)
    return 0


cdef inline Tensor read_array(object array, Reader reader, Request* request):
    request.source_is_ours = type(array) is not Tensor
    if request.keep_meaning and PyCapsule_CheckExact(array):
        return take_described_capsule(array)
    return reader.read(array, request)
