from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged


cdef enum:
    MAX_AXES = 64
    INLINE_AXES = 6  # A Tensor holds this many without a second allocation.
    SMALL_BITS = 27  # INLINE_AXES products of two such numbers, times 16 bytes, fit in 61 bits.

# What is true of a tensor beyond its DLTensor. The first three equal DLPack's flags.
cdef enum Trait:
    READ_ONLY = 1 << 0
    COPIED = 1 << 1
    PADDED = 1 << 2  # Elements narrower than a byte take a byte each.
    PACKED = 1 << 3  # Elements do not fill whole bytes, and have no gaps.
    NEGATIVE_STRIDES = 1 << 4
    SCATTERED = 1 << 5  # Not row-major without gaps.
    # DLPack cannot express the next three, so no Tensor that a user holds has them.
    BYTE_STRIDES = 1 << 6  # Strides count bytes, because some are not whole elements.
    SWAPPED = 1 << 7  # The other byte order.
    DEFERRED = 1 << 8  # The values exist only once the source's framework computes them.
    NEWER_MINOR = 1 << 9  # From a later DLPack 1.x, which may know more devices.
    LENT = 1 << 10  # Its release already waits for the legacy default stream.
    LISTED = 1 << 11  # recover() can find it.
    DESCRIBED = 1 << 12  # The DLTensor is only a base: Attachment.meaning says what it holds.
    HANDED = 1 << 13  # A kernel's output, which its author fills and then gives away.
    ROW_ORDER = 1 << 14  # Its copy must be row-major, so it does not count as dense.
    ASKED_FOR_BYTES = 1 << 15  # Its last buffer request was for plain writable bytes.
    BACKS_NDARRAY = 1 << 16  # It is only the base of an ndarray, which no user passes around.
    NUMPY_ONLY = 1 << 17  # It only stands for its owner, an ndarray whose dtype DLPack lacks.

cdef enum Fault:
    BAD_NDIM = 1 << 0
    NULL_SHAPE = 1 << 1
    BAD_DTYPE = 1 << 2
    BAD_DEVICE_TYPE = 1 << 3
    BAD_DEVICE_ID = 1 << 4
    NEGATIVE_EXTENT = 1 << 5
    COUNT_OVERFLOW = 1 << 6
    SPAN_OVERFLOW = 1 << 7
    NULL_DATA = 1 << 8
    ADDRESS_OVERFLOW = 1 << 9
    PADDED_LANES = 1 << 10

cdef struct Layout:
    int64_t size  # Elements.
    int64_t low  # The touched bytes are [low, high), counted from the first element.
    int64_t high
    uint32_t traits
    int row  # In the dtype table.


cdef uint32_t inspect_layout(const DLTensor* tensor, uint32_t traits, Layout* out) noexcept nogil
cdef list explain_faults(const DLTensor* tensor, uint32_t faults)
cdef bint is_dense(const DLTensor* tensor, const Layout* layout) noexcept nogil
cdef bint may_overlap(const DLTensor* view) noexcept
cdef void fill_row_major(int ndim, const int64_t* shape, int64_t* strides) noexcept nogil
cdef tuple axes_tuple(const int64_t* values, int ndim, int64_t scale=*)
cdef int read_axes(object values, str name, int64_t* out) except -1


cdef inline bint on_host(DLDevice device) noexcept nogil:
    return device.device_type == kDLCPU or device.device_type == kDLCUDAHost


cdef inline bint on_gpu(DLDevice device) noexcept nogil:
    return device.device_type == kDLCUDA or device.device_type == kDLCUDAManaged


cdef inline bint is_addressable(DLDevice device) noexcept nogil:
    """Whether fdx treats `data` as an address. Elsewhere it may be a handle."""
    return on_host(device) or on_gpu(device)


cdef inline bint same_device(DLDevice a, DLDevice b) noexcept nogil:
    return a.device_type == b.device_type and a.device_id == b.device_id


cdef inline bint measure_small(
    void* data, int ndim, const int64_t* shape, const int64_t* strides, int stride_shift,
    int item_shift, int64_t* axes, Layout* out,
) noexcept nogil:
    """Copy the axes and fill `out` in one pass, or return False if the full checks are needed.

    It takes at most INLINE_AXES axes, with the count and each extent and stride between 0 and
    2**SMALL_BITS, at an address below 2**62. Within those limits no sum can overflow.
    An element has 1 << item_shift bytes, and a stride of 1 << stride_shift is one element.
    """
    cdef uint64_t count = 1, reach = 0, bits = 0, ragged = 0, misfit = 0, last, stride
    cdef Py_ssize_t axis
    if <unsigned>ndim > INLINE_AXES or (<uintptr_t>data - 1) >> 62:
        return False
    for axis in range(ndim - 1, -1, -1):
        last, stride = <uint64_t>shape[axis] - 1, <uint64_t>strides[axis] >> stride_shift
        axes[axis], axes[ndim + axis] = last + 1, stride
        ragged |= strides[axis]
        misfit |= stride ^ count if last else 0
        reach += last * stride
        count *= last + 1
        bits |= last | stride | count
    if bits >> SMALL_BITS or ragged & ((1 << stride_shift) - 1):
        return False
    out.size, out.low, out.high = count, 0, (reach + 1) << item_shift
    out.traits = SCATTERED if misfit else 0
    return True
