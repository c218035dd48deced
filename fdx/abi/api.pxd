from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport DLDataType, DLManagedTensorVersioned, DLTensor


cdef extern from "fdx_api.h":
    enum:
        FDX_API_VERSION
        FDX_NEED_WRITABLE
        FDX_NEED_ROW_MAJOR
        FDX_NEED_COLUMN_MAJOR
        FDX_MAY_COPY
        FDX_NEED_LASTING
        FDX_ANY_NDIM

    const char* FDX_API_CAPSULE

    ctypedef struct FDXNeeds:
        const char* name
        DLDataType dtype
        int32_t ndim
        int32_t device_type
        uint32_t flags
        uint32_t alignment

    ctypedef struct FDXArg:
        FDXNeeds needs
        const char* shape
        const DLDataType* dtypes
        const char* dtype_of
        int32_t optional

    ctypedef struct FDXView:
        DLTensor tensor
        uint64_t flags
        void* stream
        PyObject* owner
        uint64_t is_new
        int64_t axes[12]

    ctypedef void (*FDXDeleter)(void* context) noexcept

    ctypedef struct FDXApi:
        uint32_t version
        uint32_t struct_bytes
        int (*borrow)(object, const FDXNeeds*, const FDXView*, FDXView*) except -1
        int (*empty)(
            PyObject*, DLDataType, int32_t, const int64_t*, const FDXView*, FDXView*
        ) except -1
        object (*to_like)(const FDXView*, PyObject*)
        DLManagedTensorVersioned* (*take)(object, const FDXNeeds*, void**) except NULL
        DLManagedTensorVersioned* (*take_capsule)(object) except NULL
        object (*give)(DLManagedTensorVersioned*, void*, PyObject*)
        object (*wrap)(const DLTensor*, uint64_t, FDXDeleter, void*, void*, PyObject*)
        int (*context)(const DLManagedTensorVersioned*, const FDXContext**) except -1
        object (*signature)(const FDXArg*, int32_t)
        int (*borrow_all)(object, PyObject* const*, FDXView* const*, int32_t) except -1

    # The header describes these. For `like`, None stands for NULL.
    int fdx_import() except -1
    int fdx_borrow(
        object array, const FDXNeeds* needs, const FDXView* beside, FDXView* out
    ) except -1
    object fdx_signature(const FDXArg* args, int32_t count)
    int fdx_borrow_all(
        object signature, PyObject* const* arrays, FDXView* const* views, int32_t count
    ) except -1
    void fdx_release(FDXView* view) noexcept
    int fdx_empty(
        object like, DLDataType dtype, int32_t ndim, const int64_t* shape, const FDXView* beside,
        FDXView* out,
    ) except -1
    object fdx_to_like(const FDXView* view, object like)
    DLManagedTensorVersioned* fdx_take(
        object array, const FDXNeeds* needs, void** stream
    ) except NULL
    DLManagedTensorVersioned* fdx_take_capsule(object capsule) except NULL
    object fdx_give(DLManagedTensorVersioned* managed, void* stream, object like)
    object fdx_wrap(
        const DLTensor* tensor, uint64_t flags, FDXDeleter deleter, void* context, void* stream,
        object like,
    )
    int fdx_context(const DLManagedTensorVersioned* managed, const FDXContext** out) except -1
