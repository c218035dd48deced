"""The managed tensors that fdx hands out, their deleters, and their capsules."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from fdx.abi.context cimport FDX_CONTEXT_MAGIC, FDXContext
from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLManagedTensor, DLManagedTensorVersioned, DLTensor,
)
from fdx.core.portable cimport decref_anywhere

from fdx.errors import MalformedTensorError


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
    memset(&export.context, 0, sizeof(FDXContext))
    export.context.magic = FDX_CONTEXT_MAGIC
    if legacy:
        export.managed.legacy.manager_ctx = &export.context
        export.managed.legacy.deleter = delete_legacy
        tensor = &export.managed.legacy.dl_tensor
    else:
        export.managed.versioned.version.major = DLPACK_MAJOR_VERSION
        export.managed.versioned.version.minor = DLPACK_MINOR_VERSION
        export.managed.versioned.manager_ctx = &export.context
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


cdef inline Export* export_around(void* context) noexcept nogil:
    return <Export*>(<char*>context - sizeof(Managed))


cdef inline void delete_through(void* managed, void* context) noexcept nogil:
    """A consumer may have copied the struct. With a context that is not ours, nothing is."""
    if context != NULL and (
        export_around(context) == managed or (<FDXContext*>context).magic == FDX_CONTEXT_MAGIC
    ):
        drop_export(export_around(context))


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    delete_through(managed, managed.manager_ctx)


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    delete_through(managed, managed.manager_ctx)


cdef Export* own_export(void* managed, bint legacy) except? NULL:
    """The export behind a managed tensor, or NULL. Only fdx's deleter vouches for manager_ctx."""
    cdef Managed* either = <Managed*>managed
    if legacy:
        if either.legacy.deleter != delete_legacy:
            return NULL
    elif either.versioned.deleter != delete_versioned:
        return NULL
    cdef FDXContext* context = <FDXContext*>(
        either.legacy.manager_ctx if legacy else either.versioned.manager_ctx
    )
    if context == NULL or context.magic != FDX_CONTEXT_MAGIC:
        found = "NULL" if context == NULL else f"a context with the magic {context.magic:#x}"
        raise MalformedTensorError(
            f"malformed tensor: the deleter is fdx's, but manager_ctx is {found}; "
            f"it must be the context that fdx made, with the magic {<unsigned>FDX_CONTEXT_MAGIC:#x}"
        )
    return export_around(context)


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
