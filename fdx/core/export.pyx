"""The managed tensors that fdx hands out, their deleters, and their capsules."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc

from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLManagedTensor, DLManagedTensorVersioned, DLTensor,
)
from fdx.core.portable cimport decref_anywhere


cdef Export* new_export(
    object owner, const DLTensor* view, uint64_t flags, bint legacy
) except NULL:
    """A managed tensor with its own copy of the axes, which keeps `owner` alive."""
    cdef int axis, ndim = view.ndim
    # Plain malloc, because the deleter may run without the GIL.
    cdef Export* export = <Export*>malloc(sizeof(Export) + 2 * ndim * sizeof(int64_t))
    cdef DLTensor* tensor
    if export == NULL:
        raise MemoryError()
    Py_INCREF(owner)
    export.owner = <PyObject*>owner
    export.holders = 1
    if legacy:
        export.managed.legacy.manager_ctx = export
        export.managed.legacy.deleter = delete_legacy
        tensor = &export.managed.legacy.dl_tensor
    else:
        export.managed.versioned.version.major = DLPACK_MAJOR_VERSION
        export.managed.versioned.version.minor = DLPACK_MINOR_VERSION
        export.managed.versioned.manager_ctx = export
        export.managed.versioned.deleter = delete_versioned
        export.managed.versioned.flags = flags
        tensor = &export.managed.versioned.dl_tensor
    tensor[0] = view[0]
    tensor.shape = <int64_t*>(export + 1)
    tensor.strides = tensor.shape + ndim
    for axis in range(ndim):
        tensor.shape[axis] = view.shape[axis]
        tensor.strides[axis] = view.strides[axis]
    return export


cdef void drop_export(Export* export) noexcept nogil:
    """A second holder exists only during one call on one thread, so the count is not atomic."""
    export.holders -= 1
    if export.holders == 0:
        decref_anywhere(export.owner)
        free(export)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    drop_export(<Export*>managed.manager_ctx)


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    drop_export(<Export*>managed.manager_ctx)


cdef inline const char* capsule_name(bint legacy) noexcept:
    return <const char*>"dltensor" if legacy else <const char*>"dltensor_versioned"


cdef void destroy_capsule(object capsule) noexcept:
    """A consumer renames the capsule that it takes. Otherwise the tensor is still ours."""
    cdef int legacy
    for legacy in range(2):
        if PyCapsule_IsValid(capsule, capsule_name(legacy)):
            drop_export(<Export*>PyCapsule_GetPointer(capsule, capsule_name(legacy)))


cdef object export_capsule(Export* export, bint legacy):
    """The capsule takes over the export, also when it cannot be made."""
    try:
        return PyCapsule_New(export, capsule_name(legacy), destroy_capsule)
    except BaseException:
        drop_export(export)
        raise
