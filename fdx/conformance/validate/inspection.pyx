"""Reading a foreign managed tensor without trusting any pointer in it."""

cimport cython
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetName
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLManagedTensor, DLManagedTensorVersioned,
    DLPackVersion, DLTensor,
)
from fdx.core.accessible cimport fdx_accessible, readable
from fdx.core.capsules cimport open_capsule
from fdx.core.dtypes cimport dtype_of
from fdx.core.export cimport Managed, own_export
from fdx.core.layout cimport (
    COPIED, MAX_AXES, NEGATIVE_STRIDES, NEWER_MINOR, PADDED, READ_ONLY, Layout, axes_tuple,
    explain_faults, inspect_layout, is_dense,
)
from fdx.cuda.driver cimport Scope, api, check, enter, gpu_at, leave
from fdx.cuda.memory cimport MemoryKind, locate

from fdx.errors import MalformedTensorError, type_name


cdef enum:
    RANGE_START = 11  # CUpointer_attribute


def accessible(uintptr_t address, bint writing=False):
    """Whether the host can read, or write, the byte at this address."""
    return fdx_accessible(address, writing)


@cython.final
cdef class Snapshot:
    """What could be read of a capsule. The fields of the tensor are None if it was out of reach."""
    cdef readonly list faults  # (rule, field, value), and the importer's requirement if it has one.
    cdef readonly object version, deleter, device, dtype, dtype_name, shape, strides
    cdef readonly uint64_t flags, data, byte_offset
    cdef readonly bint from_fdx, reversed, dense
    cdef readonly bint sound  # The layout keeps the importer's rules.
    cdef readonly object span  # The touched addresses as (start, stop), if sound and not empty.


def inspect_capsule(capsule):
    cdef Snapshot seen = Snapshot.__new__(Snapshot)
    cdef Managed managed
    cdef bint legacy
    seen.faults = []
    cdef void* pointer = find_managed(seen, capsule, &legacy)
    if pointer == NULL:
        return seen
    # Of another major version, only the fields up to the deleter are known to exist.
    cdef size_t size = sizeof(DLManagedTensor) if legacy else sizeof(DLManagedTensorVersioned)
    if not legacy and readable(pointer, sizeof(DLPackVersion)):
        memcpy(&managed, pointer, sizeof(DLPackVersion))
        seen.version = (managed.versioned.version.major, managed.versioned.version.minor)
        if managed.versioned.version.major != DLPACK_MAJOR_VERSION:
            seen.faults.append(("version-major", "version", seen.version))
            size = <char*>&managed.versioned.flags - <char*>&managed
    if not readable(pointer, size):
        seen.faults.append(("struct-wild", "the capsule's pointer", hex(<uintptr_t>pointer)))
        return seen
    memcpy(&managed, pointer, size)
    identify_deleter(seen, &managed, legacy)
    if legacy:
        inspect_tensor(seen, &managed.legacy.dl_tensor, 0)
        return seen
    if managed.versioned.version.major != DLPACK_MAJOR_VERSION:
        return seen
    seen.flags = managed.versioned.flags
    cdef uint32_t traits = seen.flags & (READ_ONLY | COPIED | PADDED)
    if managed.versioned.version.minor > DLPACK_MINOR_VERSION:
        traits |= NEWER_MINOR
    elif traits != seen.flags:
        seen.faults.append(("flags-unknown", "flags", hex(seen.flags)))
    inspect_tensor(seen, &managed.versioned.dl_tensor, traits)
    return seen


cdef void* find_managed(Snapshot seen, object capsule, bint* legacy) except? NULL:
    if not PyCapsule_CheckExact(capsule):
        seen.faults.append(("capsule-type", "the result of __dlpack__", type_name(capsule)))
        return NULL
    cdef const char* name = PyCapsule_GetName(capsule)
    if name != NULL and not readable(name, 1):
        seen.faults.append(("name-wild", "the capsule's name", hex(<uintptr_t>name)))
        return NULL
    try:
        return open_capsule(capsule, legacy)
    except MalformedTensorError:
        found = "NULL" if name == NULL else repr(name.decode(errors="replace"))
    rule = "capsule-consumed" if found.startswith("'used_dltensor") else "capsule-name"
    seen.faults.append((rule, "the capsule's name", found))
    return NULL


cdef int identify_deleter(Snapshot seen, Managed* managed, bint legacy) except -1:
    cdef void** context = &managed.legacy.manager_ctx if legacy else &managed.versioned.manager_ctx
    cdef uintptr_t address = <uintptr_t>context[0]
    seen.deleter = (
        <uintptr_t>managed.legacy.deleter if legacy else <uintptr_t>managed.versioned.deleter
    )
    if not readable(context[0], sizeof(FDXContext)):
        context[0] = NULL  # In our copy, so that own_export does not follow it.
    try:
        seen.from_fdx = own_export(managed, legacy) != NULL
    except MalformedTensorError:
        seen.faults.append(("fdx-context", "manager_ctx", hex(address)))
    return 0


cdef int inspect_tensor(Snapshot seen, DLTensor* tensor, uint32_t traits) except -1:
    cdef int64_t shape[MAX_AXES]
    cdef int64_t strides[MAX_AXES]
    cdef Layout layout
    cdef bint wild_shape = False, wild_strides = False
    if 0 < tensor.ndim <= MAX_AXES:
        wild_shape = not fetch_axes(seen, "shape", &tensor.shape, shape, tensor.ndim)
        wild_strides = not fetch_axes(seen, "strides", &tensor.strides, strides, tensor.ndim)
        if tensor.shape != NULL:
            seen.shape = axes_tuple(shape, tensor.ndim)
        if tensor.strides != NULL:
            seen.strides = axes_tuple(strides, tensor.ndim)
        elif not wild_strides and seen.version is not None and seen.version >= (1, 2):
            seen.faults.append(("strides-null", "strides", "NULL"))
    elif tensor.ndim == 0:
        seen.shape = seen.strides = ()
    seen.device = (<int>tensor.device.device_type, tensor.device.device_id)
    seen.dtype = (tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes)
    seen.data, seen.byte_offset = <uintptr_t>tensor.data, tensor.byte_offset

    cdef uint32_t faults = inspect_layout(tensor, traits, &layout)
    if layout.row >= 0:
        seen.dtype_name = dtype_of(tensor.dtype).name
    if faults:
        for fault in explain_faults(tensor, faults):
            if not (wild_shape and fault[0] == "shape-null"):
                seen.faults.append(fault)
    if faults or wild_strides:
        return 0
    seen.sound = True
    seen.reversed, seen.dense = layout.traits & NEGATIVE_STRIDES != 0, is_dense(tensor, &layout)
    if layout.size:
        first = <object>seen.data + <object>seen.byte_offset
        seen.span = (first + <object>layout.low, first + <object>layout.high)
    return 0


cdef bint fetch_axes(Snapshot seen, str field, int64_t** axes, int64_t* copy, int ndim) except -1:
    """Point `axes` at a copy of its values. A wild pointer is reported, and becomes NULL."""
    if axes[0] == NULL:
        return True
    if readable(axes[0], ndim * sizeof(int64_t)):
        memcpy(copy, axes[0], ndim * sizeof(int64_t))
        axes[0] = copy
        return True
    seen.faults.append((f"{field}-wild", field, hex(<uintptr_t>axes[0])))
    axes[0] = NULL
    return False


def locate_on_cuda(uintptr_t address, int device):
    """What CUDA knows of an address: its kind, its GPU, and where its allocation starts."""
    cdef MemoryKind kind
    cdef Scope scope
    cdef int attribute = RANGE_START
    cdef uint64_t start = 0
    cdef void* answer = &start
    enter(gpu_at(device), &scope)
    try:
        ordinal = locate(<void*>address, &kind)
        if <int>kind:
            check(api.pointer_attributes(1, &attribute, &answer, <void*>address), "find a range")
    finally:
        leave(&scope)
    return ("unknown", "pinned", "managed", "device")[<int>kind], ordinal, start
