from cpython.ref cimport PyObject
from libc.stdint cimport int8_t, int64_t, uint16_t, uint64_t

from fdx.core.tensor cimport Tensor
from fdx.frameworks.torch.private_storage cimport Method, StorageImpl


cdef extern from "portable.h":
    """
    static FDX_THREAD_LOCAL uint64_t *fdx_included_keys;
    #define fdx_included_keys_place() (&fdx_included_keys)
    """
    uint64_t** included_keys_place "fdx_included_keys_place"()

cdef enum:
    INLINE_AXES = 5

cdef struct VersionCounter:
    Method* methods
    int64_t counts
    int64_t version  # In its low half. The rest is padding.

cdef struct TensorImpl:
    Method* methods
    int64_t counts
    StorageImpl* storage
    void* autograd
    void* extra
    VersionCounter* version  # NULL in an inference tensor.
    void* python[2]  # One or two words, by version. The last is the Python object.

cdef struct Geometry:  # What follows `python`.
    int64_t ndim
    int64_t axes[2 * INLINE_AXES]  # With more axes than fit, a pointer to them.
    int64_t offset
    int64_t numel
    uint16_t dtype
    int8_t device_type
    int8_t device_index
    uint64_t keys

cdef bint enabled
cdef int python_words
cdef uint64_t inference_key

cdef Tensor read_plain(object array, bint lasting, bint read_only_will_do)
cdef bint requires_grad(object array) noexcept
cdef void increment_version(object array) noexcept
cdef uint64_t* find_included_keys() except NULL
cdef int learn(object array, Tensor tensor) except -1


cdef inline TensorImpl* impl_of(object array) noexcept:
    return (<TensorImpl**>(<char*><void*>array + sizeof(PyObject)))[0]


cdef inline Geometry* geometry_of(TensorImpl* impl, int words) noexcept:
    return <Geometry*>&impl.python[words]


cdef inline bint in_mode() except -1:
    """Whether this thread is in a trace, a transform or a dispatch mode."""
    cdef uint64_t** place = included_keys_place()
    if place[0] == NULL:
        place[0] = find_included_keys()
    return place[0][0] & ~inference_key != 0
