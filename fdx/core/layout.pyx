"""The rules that a DLTensor must keep, and what follows from its shape and strides."""

from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport INT64_MAX, INT64_MIN, UINT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport llabs

from fdx.abi.dlpack cimport DLTensor, kDLAscend, kDLCPU, kDLOpenCL, kDLVulkan
from fdx.core.dtypes cimport element_bits, element_bytes, find_row
from fdx.core.portable cimport add_overflows, mul_overflows

from itertools import islice
from operator import index

from numpy import iterable

from fdx.errors import BadArgumentError


cdef uint32_t inspect_layout(const DLTensor* tensor, uint32_t traits, Layout* out) noexcept nogil:
    """Return every Fault that can be judged. With none, `out` is filled."""
    cdef uint32_t faults = inspect_device(tensor, traits)
    out.row = find_row(tensor.dtype)
    if out.row < 0:
        faults |= BAD_DTYPE
    if tensor.dtype.bits >= 8:
        traits &= ~PADDED
    elif traits & PADDED and tensor.dtype.lanes > 1:
        faults |= PADDED_LANES
    if element_bits(tensor.dtype) & 7 and not traits & PADDED:
        traits |= PACKED
    out.traits = traits

    if not 0 <= tensor.ndim <= MAX_AXES:
        return faults | BAD_NDIM
    if tensor.ndim and tensor.shape == NULL:
        return faults | NULL_SHAPE
    faults |= inspect_axes(tensor, out)
    if faults & (NEGATIVE_EXTENT | COUNT_OVERFLOW) or out.size == 0:
        return faults
    if tensor.data == NULL:
        return faults | NULL_DATA
    if not faults & SPAN_OVERFLOW and leaves_address_space(tensor, out):
        faults |= ADDRESS_OVERFLOW
    return faults


cdef inline uint32_t inspect_device(const DLTensor* tensor, uint32_t traits) noexcept nogil:
    cdef int kind = <int>tensor.device.device_type
    cdef uint32_t faults = BAD_DEVICE_ID if tensor.device.device_id < 0 else 0
    if kDLCPU <= kind <= kDLOpenCL or kDLVulkan <= kind <= kDLAscend:
        return faults
    return faults if kind > kDLAscend and traits & NEWER_MINOR else faults | BAD_DEVICE_TYPE


cdef inline uint32_t inspect_axes(const DLTensor* tensor, Layout* out) noexcept nogil:
    cdef int64_t itemsize = element_bytes(tensor.dtype)
    cdef int64_t step = itemsize if out.traits & BYTE_STRIDES else 1  # Between neighbours.
    cdef int64_t count = 1, low = 0, high = 0, extent, stride, reach, total
    cdef uint32_t traits = 0, faults = 0
    cdef bint empty = False, too_far = False
    cdef int axis, inner = tensor.ndim
    # Most tensors are row-major, where the reach follows from the count. Small factors cannot
    # overflow.
    while inner and tensor.strides != NULL:
        extent = tensor.shape[inner - 1]
        if ((<uint64_t>extent - 1) | count) >> 20 or tensor.strides[inner - 1] != count * step:
            break
        count, inner = count * extent, inner - 1
    high = (count - 1) * step
    for axis in range(inner - 1, -1, -1):
        extent = tensor.shape[axis]
        if extent <= 1:
            if extent < 0:
                return NEGATIVE_EXTENT
            empty |= extent == 0
            continue
        stride = count if tensor.strides == NULL else tensor.strides[axis]
        if <uint64_t>stride != <uint64_t>count * <uint64_t>step:
            traits |= SCATTERED
        if mul_overflows(count, extent, &count):
            faults = COUNT_OVERFLOW
        too_far |= mul_overflows(extent - 1, stride, &reach)
        if stride < 0:
            traits |= NEGATIVE_STRIDES
            too_far |= add_overflows(low, reach, &low)
        else:
            too_far |= add_overflows(high, reach, &high)

    # Also when another extent is 0: NumPy and torch still multiply the rest.
    if faults or mul_overflows(count, itemsize, &total):
        return COUNT_OVERFLOW
    if empty:
        out.size = out.low = out.high = 0
        return 0
    out.size = count
    out.traits |= traits
    too_far |= add_overflows(high, step, &high)
    if not out.traits & BYTE_STRIDES:
        if out.traits & PACKED:
            itemsize = element_bits(tensor.dtype)
        too_far |= mul_overflows(low, itemsize, &low) | mul_overflows(high, itemsize, &high)
        if out.traits & PACKED:
            low, high = low >> 3, (high >> 3) + (high & 7 != 0)
    out.low, out.high = low, high
    return SPAN_OVERFLOW if too_far or low == INT64_MIN or add_overflows(high, -low, &total) else 0


cdef inline bint leaves_address_space(const DLTensor* tensor, const Layout* layout) noexcept nogil:
    cdef uint64_t data = <uint64_t>tensor.data, first = data + tensor.byte_offset
    if tensor.byte_offset > <uint64_t>INT64_MAX:
        return True
    return is_addressable(tensor.device) and (
        first < data
        or first <= <uint64_t>-layout.low
        or first > UINT64_MAX - <uint64_t>layout.high
    )


cdef list explain_faults(const DLTensor* tensor, uint32_t faults):
    """A (rule, field, value, requirement) tuple for each fault."""
    cdef object shape = None, strides = "NULL"
    if not faults & (BAD_NDIM | NULL_SHAPE):
        shape = axes_tuple(tensor.shape, tensor.ndim)
        if tensor.strides != NULL:
            strides = axes_tuple(tensor.strides, tensor.ndim)
    cdef str dtype = (
        f"(code {tensor.dtype.code}, bits {tensor.dtype.bits}, lanes {tensor.dtype.lanes})"
    )
    cdef tuple rules = (
        (BAD_NDIM, "ndim-range", "ndim", tensor.ndim, f"it must be between 0 and {<int>MAX_AXES}"),
        (NULL_SHAPE, "shape-null", "shape", "NULL", f"it must point to {tensor.ndim} extents"),
        (BAD_DTYPE, "dtype-unknown", "dtype", dtype,
         "the code must be a DLPack 1.3 type, with bits that fit it and at least one lane"),
        (PADDED_LANES, "dtype-padded-lanes", "dtype", dtype,
         "the padded flag is ambiguous with several lanes, so use one lane"),
        (BAD_DEVICE_TYPE, "device-type", "device.device_type", <int>tensor.device.device_type,
         "it must be a DLDeviceType"),
        (BAD_DEVICE_ID, "device-id", "device.device_id", tensor.device.device_id,
         "it must not be negative"),
        (NEGATIVE_EXTENT, "extent-negative", "shape", shape, "no extent may be negative"),
        (COUNT_OVERFLOW, "count-overflow", "shape", shape,
         "the element count overflows: the size in bytes must fit in 63 bits"),
        (SPAN_OVERFLOW, "span-overflow", "strides", strides,
         f"with shape {shape} the byte span overflows: it must fit in 63 bits"),
        (NULL_DATA, "data-null", "data", "NULL",
         f"shape {shape} has elements, so it must point to them"),
        (ADDRESS_OVERFLOW, "address-overflow", "data + byte_offset",
         f"{<uint64_t>tensor.data:#x} + {tensor.byte_offset}",
         f"with shape {shape} and strides {strides} the address overflows: "
         "every element must lie in the address space"),
    )
    found = []
    for rule in rules:
        if faults & <uint32_t>rule[0]:
            found.append(rule[1:])
    return found


cdef bint is_dense(const DLTensor* tensor, const Layout* layout) noexcept nogil:
    """Whether some order of the axes is row-major, with no gap and no overlap."""
    if not layout.traits & SCATTERED:
        return True
    if layout.traits & (NEGATIVE_STRIDES | BYTE_STRIDES | ROW_ORDER):
        return False
    cdef int64_t covered = 1
    cdef int axis
    while covered < layout.size:
        for axis in range(tensor.ndim):
            if tensor.shape[axis] > 1 and tensor.strides[axis] == covered:
                covered *= tensor.shape[axis]
                break
        else:
            return False
    return True


cdef bint may_overlap(const DLTensor* view) noexcept:
    """False if each step clears all that the shorter ones reach, as after any slicing."""
    cdef int64_t step, reach = 0
    cdef int axis, other
    for axis in range(view.ndim - 1, -1, -1):  # Usually the steps are already in order.
        if view.shape[axis] > 1 and llabs(view.strides[axis]) <= reach:
            break
        reach += (view.shape[axis] - 1) * llabs(view.strides[axis])
    else:
        return False
    for axis in range(view.ndim):
        if view.shape[axis] > 1:
            step, reach = llabs(view.strides[axis]), 0
            for other in range(view.ndim):
                if other != axis and llabs(view.strides[other]) <= step:
                    reach += (view.shape[other] - 1) * llabs(view.strides[other])
            if step <= reach:
                return True
    return False


cdef void fill_row_major(int ndim, const int64_t* shape, int64_t* strides) noexcept nogil:
    cdef int64_t stride = 1
    cdef int axis
    for axis in range(ndim - 1, -1, -1):
        strides[axis] = stride
        stride *= max(shape[axis], 1)


cdef tuple axes_tuple(const int64_t* values, int ndim, int64_t scale=1):
    cdef tuple axes = PyTuple_New(ndim)
    cdef int axis
    for axis in range(ndim):
        value = <object>(values[axis] * scale)
        Py_INCREF(value)
        PyTuple_SET_ITEM(axes, axis, value)
    return axes


cdef int read_axes(object values, str name, int64_t* out) except -1:
    """Read an integer or a sequence of them into MAX_AXES places, and return the count."""
    cdef int count = 0
    try:
        if type(values) is int:
            values = (values,)
        elif type(values) is list and len(<list>values) <= MAX_AXES or isinstance(values, tuple):
            values = tuple(values)
        else:
            values = tuple(islice(values, MAX_AXES + 1)) if iterable(values) else (values,)
        for value in <tuple>values:
            if count == MAX_AXES:
                raise BadArgumentError(f"{name} has more than {<int>MAX_AXES} axes")
            out[count] = value if type(value) is int else index(value)
            count += 1
    except (TypeError, OverflowError):
        raise BadArgumentError(f"{name} is {values!r}: it must hold 64-bit integers") from None
    return count
