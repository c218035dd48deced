"""Any DLPack producer: __dlpack__, the C exchange table, or a bare capsule."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_DECREF
from libc.stdint cimport uintptr_t

from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLDevice, DLManagedTensorVersioned,
    DLPackExchangeAPI, DLPackExchangeAPIHeader, kDLCPU, kDLROCMHost,
)
from fdx.core.capsules cimport is_legacy, peek_capsule, take_capsule, take_managed
from fdx.core.export cimport Export, drop_export
from fdx.core.layout cimport COPIED, READ_ONLY, is_addressable, on_gpu, on_host, same_device
from fdx.core.request cimport NEVER, NO_DEVICE, Request
from fdx.core.stream cimport ANY_STREAM, Stream, new_stream, with_writer
from fdx.core.tensor cimport Tensor, device_object, read_device
from fdx.cuda.handover cimport guard
from fdx.cuda.streams cimport work_stream
from fdx.frameworks.base cimport Reader, requested_stream
from fdx.frameworks.wrappers cimport look_inside

from contextlib import suppress

import numpy as np

from fdx.errors import (
    BadArgumentError, CopyRequiredError, ExchangeError, MalformedTensorError, ProducerError,
    UnsupportedDeviceError, type_name,
)

cdef enum:
    MAX_TABLES = 64  # A longer prev_api chain is a loop.

cdef object CPU_TYPE = <int>kDLCPU, CPU_ID = 0
cdef dict NO_KEYWORDS = {}
cdef tuple VERSION = (DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION)


@cython.final
cdef class CapsuleReader(Reader):
    cdef Tensor read(self, object array, Request* request):
        return peek_capsule(array) if request.dry_run else take_capsule(array)


@cython.final
cdef class ProducerReader(Reader):
    cdef Tensor read(self, object array, Request* request):
        return read_foreign(array, request)


cdef class TableReader(Reader):
    cdef Tensor read(self, object array, Request* request):
        cdef Tensor tensor = read_table(self.table, array)
        cdef DLDevice device = tensor.dl.device
        cdef void* handle = NULL
        if not is_addressable(device) and hasattr(array, "__dlpack__"):
            return read_producer(array, request)  # Only the producer can order its streams.
        tensor.owner = (tensor.owner, array)
        look_inside(array, tensor)
        if on_gpu(device):
            self.table.current_work_stream(device.device_type, device.device_id, &handle)
            tensor.ready = new_stream(<uintptr_t>handle, device.device_id, False, None)
        return refuse_unwanted_copy(tensor, array, request)


def table_reader(kind):
    """A reader for the type's exchange table, or None if it has none that fdx can use."""
    cdef TableReader reader = TableReader.__new__(TableReader)
    reader.table = find_table(kind)
    return None if reader.table == NULL else reader


cdef DLPackExchangeAPI* find_table(object kind) except? NULL:
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return NULL
    cdef DLPackExchangeAPI* table = <DLPackExchangeAPI*>PyCapsule_GetPointer(
        capsule, "dlpack_exchange_api"
    )
    cdef DLPackExchangeAPIHeader* header = &table.header
    for _ in range(MAX_TABLES):
        if header == NULL:
            break
        if header.version.major == DLPACK_MAJOR_VERSION:
            table = <DLPackExchangeAPI*>header
            complete = (
                table.managed_tensor_from_py_object_no_sync != NULL
                and table.current_work_stream != NULL
            )
            return table if complete else NULL
        header = header.prev_api
    return NULL


cdef Tensor read_table(DLPackExchangeAPI* table, object array):
    cdef DLManagedTensorVersioned* managed = NULL
    try:
        table.managed_tensor_from_py_object_no_sync(<void*>array, &managed)
    except Exception as error:
        raise producer_failure(array, error)
    return take_managed(managed)


cdef object build_through_table(DLPackExchangeAPI* table, Export* export, DLDevice device):
    """The table's own array for an export, which this call takes over."""
    cdef void* result = NULL
    export.managed.versioned.dl_tensor.device = device
    # DLPack does not say who frees after a failure. A second hold shows whether the library did.
    export.holders = 2
    try:
        table.managed_tensor_to_py_object_no_sync(&export.managed.versioned, &result)
    except BaseException:
        export.holders = 1
        raise
    finally:
        drop_export(export)
    array = <object>result
    Py_DECREF(array)
    return array


cdef object producer_failure(object array, object error):
    """Libraries refuse with every kind of exception, and torch appends a C++ backtrace."""
    if isinstance(error, (MemoryError, ExchangeError)):
        return error
    cause = str(error).partition("\n")[0]
    failure = ProducerError(
        f"{type_name(array)} refused to export itself: {type(error).__name__}: {cause}"
    )
    failure.__cause__ = error
    return failure


cdef Tensor read_producer(object array, Request* request):
    cdef DLDevice claimed = claimed_device(array)
    cdef Stream stream = None
    cdef dict ordering = NO_KEYWORDS
    if on_gpu(claimed) and not request.unordered:
        stream = stream_for_producer(request, claimed)
        ordering = {"stream": stream.handle}
    elif not on_host(claimed) and claimed.device_type != NO_DEVICE:
        ordering = stream_keyword(request)

    cdef Tensor tensor = take_capsule(call_producer(array, ordering, request.copy == NEVER))
    check_device(tensor.dl.device, claimed)
    if not tensor.layout.traits & COPIED:
        # Some capsules, such as ONNX Runtime's, do not hold their memory.
        tensor.owner = array if tensor.owner is None else (tensor.owner, array)
    if is_legacy(tensor) and not tensor.layout.traits & READ_ONLY and says_read_only(array, tensor):
        tensor.layout.traits |= READ_ONLY
    if not is_addressable(tensor.dl.device):
        tensor.producer = array
    elif stream is not None and ordering and not request.dry_run:
        guard(tensor, with_writer(stream, ANY_STREAM))
    return refuse_unwanted_copy(tensor, array, request)


cdef Tensor read_foreign(object array, Request* request):
    """read_producer for a type that fdx knows nothing about."""
    cdef Tensor tensor = read_producer(array, request)
    look_inside(array, tensor)
    return tensor


cdef bint says_read_only(object array, Tensor tensor) except -1:
    """Ask the producer's other protocols, which have the flag that a legacy capsule lacks."""
    if PyObject_CheckBuffer(array):
        with suppress(Exception), memoryview(array) as view:
            return view.readonly
    protocol = "__cuda_array_interface__" if on_gpu(tensor.dl.device) else "__array_interface__"
    with suppress(Exception):
        data = getattr(array, protocol)["data"]
        if isinstance(data, (tuple, list)):
            return data[1]
        block = np.frombuffer(data, np.uint8)  # It may be a copy that was made for this answer.
        return not block.flags.writeable and 0 <= tensor.data_ptr - block.ctypes.data < block.size
    return False


cdef Stream stream_for_producer(Request* request, DLDevice device):
    """The stream that a producer on this GPU is asked to make wait."""
    cdef Stream stream = None
    if not request.dry_run and (
        request.device.device_type == NO_DEVICE or request.device.device_id < 0
        or same_device(request.device, device)
    ):
        stream = requested_stream(request, device.device_id)
    return work_stream(stream, None, device.device_id)


cdef Tensor read_host_producer(object array):
    """For a library that is known to export host memory alone."""
    return take_capsule(call_producer(array, NO_KEYWORDS, False))


cdef dict stream_keyword(Request* request):
    """The caller's stream as it is, for a producer that must do the ordering."""
    if request.unordered:
        return {"stream": -1}
    return {} if request.stream == NULL else {"stream": <object>request.stream}


cdef DLDevice claimed_device(object array) except *:
    cdef DLDevice device = DLDevice(NO_DEVICE, 0)
    try:
        answer = array.__dlpack_device__()
    except Exception as error:
        if not hasattr(array, "__dlpack_device__"):
            return device
        raise producer_failure(array, error)
    if type(answer) is tuple and len(<tuple>answer) == 2:
        kind, index = <tuple>answer
        if (kind is CPU_TYPE or kind == CPU_TYPE) and index is CPU_ID:
            return DLDevice(kDLCPU, 0)
    try:
        kind, index = answer
        read_device((kind, index or 0), &device)  # Paddle gives the CPU no index.
    except (TypeError, ValueError, BadArgumentError):
        raise MalformedTensorError(
            f"__dlpack_device__ of {type_name(array)} gave {answer!r}; "
            "it must give (device type, device id)"
        ) from None
    return device


cdef object call_producer(object array, dict ordering, bint no_copy):
    """Try today's signature, then the older ones. Empty `ordering` if it could not be passed."""
    try:
        try:
            if no_copy:
                return array.__dlpack__(max_version=VERSION, copy=False, **ordering)
            if ordering:
                return array.__dlpack__(max_version=VERSION, **ordering)
            return array.__dlpack__(max_version=VERSION)
        except TypeError as error:
            if not is_about_keywords(error):
                raise
        try:
            return array.__dlpack__(**ordering)
        except TypeError as error:
            if not ordering or not is_about_keywords(error):
                raise
        ordering.clear()
        return array.__dlpack__()
    except Exception as error:
        raise producer_failure(array, error)


cdef bint is_about_keywords(object error) except -1:
    """Python, Cython, pybind11 and nanobind each word it their own way."""
    text = str(error)
    for word in ("argument", "keyword", "max_version", "copy", "stream"):
        if word in text:
            return True
    return False


cdef int check_device(DLDevice found, DLDevice claimed) except -1:
    if claimed.device_type == NO_DEVICE or same_device(found, claimed):
        return 0
    # torch calls pinned memory CPU in the struct. A CPU's id picks nothing.
    if on_host(found) and (on_host(claimed) or claimed.device_type == kDLROCMHost):
        return 0
    if on_gpu(found) and on_gpu(claimed) and found.device_id == claimed.device_id:
        return 0
    raise MalformedTensorError(
        f"malformed tensor: device is {device_object(found)}, but __dlpack_device__ says "
        f"{device_object(claimed)}; the two must agree"
    )


cdef Tensor refuse_unwanted_copy(Tensor tensor, object array, Request* request):
    if request.copy == NEVER and tensor.layout.traits & COPIED:
        raise CopyRequiredError(f"{type_name(array)} exported a copy, and copy=False forbids that")
    return tensor


cdef int order_through_producer(Tensor tensor, Request* request) except -1:
    """On a device that fdx cannot drive, only the producer can order streams."""
    if not (request.unordered or request.dry_run):
        call_producer(tensor.producer, stream_keyword(request), False)
    return 0


cdef Tensor copy_through_producer(Tensor tensor, Request* request, DLDevice device):
    array = tensor.producer
    cdef dict keywords = {} if on_host(device) else stream_keyword(request)
    cdef Tensor result
    if not same_device(device, tensor.dl.device):
        keywords["dl_device"] = tuple(device_object(device))
    try:
        capsule = array.__dlpack__(max_version=VERSION, copy=True, **keywords)
    except Exception as error:
        raise producer_failure(array, error)
    result = take_capsule(capsule)
    check_device(result.dl.device, device)
    if not is_addressable(device):
        if result.data_ptr == tensor.data_ptr and result.layout.size:
            raise UnsupportedDeviceError(f"{type_name(array)} ignored copy=True; copy it yourself")
        result.layout.traits &= ~READ_ONLY
    result.layout.traits |= COPIED
    return result


capsule_reader = CapsuleReader()
producer_reader = ProducerReader()
