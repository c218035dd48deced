"""The calls of fdx 0.1.0, through the public .pxd, and a library with an exchange table."""

from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uintptr_t

from fdx.api cimport (
    FDX_MAY_COPY, FDX_NEED_COLUMN_MAJOR, FDX_NEED_ROW_MAJOR, FDX_NEED_WRITABLE, DLDataType,
    DLDevice, DLDeviceType, DLManagedTensorVersioned, DLPackExchangeAPI, DLTensor, FDXApi,
    FDXContext, FDXNeeds, FDXView, fdx_borrow, fdx_context, fdx_empty, fdx_give, fdx_release,
    fdx_take, fdx_take_capsule, fdx_to_like, fdx_wrap, kDLFloat,
)

import fdx

WRITABLE, ROW_MAJOR = FDX_NEED_WRITABLE, FDX_NEED_ROW_MAJOR
COLUMN_MAJOR, MAY_COPY = FDX_NEED_COLUMN_MAJOR, FDX_MAY_COPY
TABLE_BYTES = sizeof(FDXApi)
cdef DLDataType FLOAT32 = DLDataType(kDLFloat, 32, 1)


cdef dict fields(const DLTensor* tensor, flags):
    return dict(
        data=<uintptr_t>tensor.data, flags=flags, device=<int>tensor.device.device_type,
        shape=tuple([tensor.shape[i] for i in range(tensor.ndim)]),
        strides=tuple([tensor.strides[i] for i in range(tensor.ndim)]),
    )


cdef class View:
    cdef FDXView view

    def __dealloc__(self):
        fdx_release(&self.view)

    def release(self):
        fdx_release(&self.view)

    def to_like(self, like):
        return fdx_to_like(&self.view, like)

    @property
    def fields(self):
        return fields(&self.view.tensor, self.view.flags) | {"stream": <uintptr_t>self.view.stream}


def borrow(array, dtype=(0, 0, 0), ndim=-1, device=0, flags=0, alignment=0, View beside=None):
    cdef FDXNeeds needs = FDXNeeds(
        "x", DLDataType(dtype[0], dtype[1], dtype[2]), ndim, device, flags, alignment
    )
    cdef View result = View()
    fdx_borrow(array, &needs, NULL if beside is None else &beside.view, &result.view)
    return result


def empty(like, int64_t count, View beside=None):
    cdef View result = View()
    fdx_empty(like, FLOAT32, 1, &count, NULL if beside is None else &beside.view, &result.view)
    return result


cdef class Owned:
    cdef DLManagedTensorVersioned* managed

    @property
    def fields(self):
        return fields(&self.managed.dl_tensor, self.managed.flags)

    def context(self):
        cdef const FDXContext* found
        fdx_context(self.managed, &found)
        if found != NULL:
            return found.origin.flags, <int>found.origin.device.device_type, found.sidecar != NULL

    def delete_without_gil(self):
        with nogil:
            self.managed.deleter(self.managed)

    def give(self, like=None, uintptr_t stream=0):
        return fdx_give(self.managed, <void*>stream, like)


cdef Owned own(DLManagedTensorVersioned* managed):
    cdef Owned result = Owned()
    result.managed = managed
    return result


def take(array):
    return own(fdx_take(array, NULL, NULL))


def take_capsule(capsule):
    return own(fdx_take_capsule(capsule))


def at_address(uintptr_t address):
    return own(<DLManagedTensorVersioned*>address)


cdef void call_back(void* callback) noexcept:
    (<object>callback)()
    Py_DECREF(<object>callback)


def wrap(uintptr_t data, int64_t count, deleter, like=None, flags=0, device=1, uintptr_t stream=0):
    cdef DLTensor view = DLTensor(
        <void*>data, DLDevice(<DLDeviceType><int>device, 0), 1, FLOAT32, &count, NULL, 0
    )
    Py_INCREF(deleter)
    return fdx_wrap(&view, flags, call_back, <void*>deleter, <void*>stream, like)


class Foreign:
    """An array of a library that offers nothing but an exchange table. Tests set `allocate`."""

    def __init__(self, array):
        self.tensor = fdx.from_dlpack(array)


cdef int export_foreign(void* array, DLManagedTensorVersioned** out) except -1:
    out[0] = fdx_take((<object>array).tensor, NULL, NULL)
    return 0


cdef int import_foreign(DLManagedTensorVersioned* managed, void** out) except -1:
    array = Foreign(fdx_give(managed, NULL, None))
    Py_INCREF(array)
    out[0] = <void*>array
    return 0


cdef int allocate_foreign(
    DLTensor* prototype, DLManagedTensorVersioned** out, void* context,
    void (*set_error)(void*, const char*, const char*) noexcept nogil,
) noexcept with gil:
    try:
        out[0] = fdx_take(Foreign.allocate(prototype.shape[0]), NULL, NULL)
        return 0
    except Exception as error:
        kind, message = type(error).__name__.encode(), str(error).encode()
    set_error(context, kind, message)
    return -1


cdef int no_stream(DLDeviceType _kind, int32_t _index, void** out) except -1:
    out[0] = NULL
    return 0


cdef DLPackExchangeAPI table
table.header.version.major, table.header.version.minor = 1, 3
table.managed_tensor_allocator = allocate_foreign
table.managed_tensor_from_py_object_no_sync = export_foreign
table.managed_tensor_to_py_object_no_sync = import_foreign
table.current_work_stream = no_stream
Foreign.__dlpack_c_exchange_api__ = PyCapsule_New(&table, "dlpack_exchange_api", NULL)
