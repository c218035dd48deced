"""Tensor's C exchange table. Its work stream is the legacy default stream."""

from cpython.object cimport PyTypeObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from cpython.type cimport PyType_Modified
from libc.stdint cimport int32_t

from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLDeviceType, DLManagedTensorVersioned,
    DLPackExchangeAPI, DLTensor,
)
from fdx.core.capsules cimport take_described_managed
from fdx.core.description cimport describe
from fdx.core.layout cimport COPIED, DESCRIBED, PADDED, READ_ONLY, on_gpu
from fdx.core.lifetime cimport new_tensor
from fdx.core.stream cimport legacy_stream
from fdx.core.tensor cimport Tensor, export_tensor

from fdx.core import services
from fdx.errors import ExchangeError, HiddenMeaningError, NotAnArrayError, type_name


cdef Tensor ready_for_work(void* pointer):
    if type(<object>pointer) is not Tensor:
        raise NotAnArrayError(f"this table is for fdx.Tensor, not {type_name(<object>pointer)}")
    cdef Tensor tensor = <Tensor>pointer
    # The caller will work on the stream that the table names, and waits for nothing itself.
    if on_gpu(tensor.dl.device):
        services.provider.lend(tensor)
    return tensor


cdef int export_managed(void* py_object, DLManagedTensorVersioned** out) except -1:
    cdef Tensor tensor = ready_for_work(py_object)
    cdef unsigned copied = 0
    if tensor.layout.traits & DESCRIBED:
        tensor = services.provider.prepare_export(tensor, False, None, None, None)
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
        describe(checked, &wanted, 0)
        allocated = services.provider.allocate(checked.shape, checked.dtype, checked.device)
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


def publish_table():
    """Put the table on the Tensor type, which is otherwise immutable."""
    capsule = PyCapsule_New(&table, "dlpack_exchange_api", NULL)
    (<dict>(<PyTypeObject*>Tensor).tp_dict)["__dlpack_c_exchange_api__"] = capsule
    PyType_Modified(Tensor)
