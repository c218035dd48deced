"""Tensor as a producer: its C exchange table, and the ordering and copying behind its exports.

The table's work stream is the legacy default stream.
"""

from cpython.object cimport PyTypeObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from cpython.type cimport PyType_Modified
from libc.stdint cimport int32_t

from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLDevice, DLDeviceType, DLManagedTensorVersioned,
    DLPackExchangeAPI, DLTensor, kDLCUDAManaged,
)
from fdx.core.capsules cimport take_described_managed
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport COPIED, DESCRIBED, PADDED, READ_ONLY, on_gpu, same_device
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport NO_DEVICE, Request
from fdx.core.stream cimport LEGACY_STREAM, Stream, legacy_stream
from fdx.core.tensor cimport Tensor, export_tensor
from fdx.cuda.handover cimport hand_to_host, lend, own_stream
from fdx.exchange cimport creation
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.frameworks.base cimport Framework

from fdx.errors import ExchangeError, HiddenMeaningError, NotAnArrayError, type_name
from fdx.frameworks import native

cdef Framework versioned_capsule = native.framework, legacy_capsule = native.legacy_capsule


cdef object prepare_export(source, bint legacy, device, copy, stream):
    cdef Tensor tensor = source
    cdef Request request
    start_request(&request, legacy_capsule if legacy else versioned_capsule, copy, device)
    cdef DLDevice target = request.device
    if target.device_type == NO_DEVICE:
        target = tensor.dl.device
    if stream is None and on_gpu(target):
        stream = LEGACY_STREAM
        if target.device_type == kDLCUDAManaged and same_device(target, tensor.dl.device):
            hand_to_host(tensor)  # NumPy takes managed memory, and names no stream.
    if stream is not None:
        read_stream_argument(stream, &request)
    return convert(tensor, &request)


cdef object interface_stream(tensor):
    cdef Stream stream = own_stream(tensor)
    if stream.durable and stream.handle != LEGACY_STREAM:
        return stream.handle
    lend(tensor)  # The interface promises a stream that outlives the array.
    return LEGACY_STREAM


cdef Tensor ready_for_work(void* pointer):
    if type(<object>pointer) is not Tensor:
        raise NotAnArrayError(f"this table is for fdx.Tensor, not {type_name(<object>pointer)}")
    cdef Tensor tensor = <Tensor>pointer
    # The caller will work on the stream that the table names, and waits for nothing itself.
    if on_gpu(tensor.dl.device):
        lend(tensor)
    return tensor


cdef int export_managed(void* py_object, DLManagedTensorVersioned** out) except -1:
    cdef Tensor tensor = ready_for_work(py_object)
    cdef unsigned copied = 0
    if tensor.layout.traits & DESCRIBED:
        tensor = prepare_export(tensor, False, None, None, None)
        copied = tensor.layout.traits & COPIED
    out[0] = &export_tensor(tensor, copied, False).managed.versioned
    return 0


cdef int export_borrowed(void* py_object, DLTensor* out) except -1:
    cdef Tensor tensor = ready_for_work(py_object)
    if tensor.layout.traits & DESCRIBED:
        raise HiddenMeaningError(
            "this Tensor has a sidecar, and a bare DLTensor cannot own its decoded values; "
            "use managed_tensor_from_py_object_no_sync"
        )
    if tensor.layout.traits & (READ_ONLY | PADDED):
        raise ExchangeError(
            f"this Tensor is {'read-only' if tensor.readonly else 'padded'}, which a bare DLTensor "
            "cannot say; use managed_tensor_from_py_object_no_sync"
        )
    out[0] = tensor.dl
    return 0


cdef int import_managed(DLManagedTensorVersioned* managed, void** out) except -1:
    cdef Tensor tensor = take_described_managed(managed)
    if on_gpu(tensor.dl.device):
        tensor.ready = legacy_stream(tensor.dl.device.device_id)
    Py_INCREF(tensor)
    out[0] = <void*>tensor
    return 0


cdef int allocate(
    DLTensor* prototype, DLManagedTensorVersioned** out, void* error_context,
    void (*set_error)(void*, const char*, const char*) noexcept nogil,
) noexcept with gil:
    cdef DLTensor wanted = prototype[0]
    cdef Tensor checked
    cdef bytes kind, message
    # A prototype's data, strides and offset mean nothing.
    wanted.data, wanted.strides, wanted.byte_offset = prototype, NULL, 0
    try:
        checked = new_tensor(None)
        fill_tensor(checked, &wanted, 0)
        allocated = creation.allocate(checked.shape, checked.dtype, checked.device, None, 0)
        return export_managed(<void*>allocated, out)
    except Exception as error:
        kind = b"MemoryError" if isinstance(error, MemoryError) else b"BufferError"
        message = str(error).encode()
    out[0] = NULL
    set_error(error_context, kind, message)
    return -1


cdef int work_stream(DLDeviceType _kind, int32_t _index, void** out) except -1:
    out[0] = NULL
    return 0


cdef DLPackExchangeAPI table
table.header.version.major = DLPACK_MAJOR_VERSION
table.header.version.minor = DLPACK_MINOR_VERSION
table.managed_tensor_allocator = allocate
table.managed_tensor_from_py_object_no_sync = export_managed
table.managed_tensor_to_py_object_no_sync = import_managed
table.dltensor_from_py_object_no_sync = export_borrowed
table.current_work_stream = work_stream


cdef int publish_table() except -1:
    """Put the table on the Tensor type, which is otherwise immutable."""
    capsule = PyCapsule_New(&table, "dlpack_exchange_api", NULL)
    (<dict>(<PyTypeObject*>Tensor).tp_dict)["__dlpack_c_exchange_api__"] = capsule
    PyType_Modified(Tensor)
    return 0
