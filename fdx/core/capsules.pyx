"""The door for foreign managed tensors: legacy and versioned ones become the same Tensor."""

cimport cython
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_SetName,
)
from libc.stdint cimport uint32_t
from libc.string cimport strcmp

from fdx.abi.dlpack cimport (
    DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION, DLManagedTensor, DLManagedTensorVersioned,
)
from fdx.core.export cimport Export, own_export
from fdx.core.filling cimport fill_tensor, same_elements
from fdx.core.immutable cimport is_from_immutable_library
from fdx.core.layout cimport COPIED, DEFERRED, DESCRIBED, NEWER_MINOR, PADDED, READ_ONLY
from fdx.core.lifetime cimport new_tensor
from fdx.core.tensor cimport Tensor, for_blind

from fdx.errors import MalformedTensorError, type_name


cdef void* open_capsule(object capsule, bint* legacy) except NULL:
    """The managed tensor in a capsule that nobody has taken yet."""
    if not PyCapsule_CheckExact(capsule):
        raise MalformedTensorError(f"expected a DLPack capsule, and got {type_name(capsule)}")
    cdef const char* name = PyCapsule_GetName(capsule)
    if name != NULL:
        legacy[0] = strcmp(name, "dltensor") == 0
        if legacy[0] or strcmp(name, "dltensor_versioned") == 0:
            return PyCapsule_GetPointer(capsule, name)
    found = None if name == NULL else name.decode(errors="replace")
    if found in ("used_dltensor", "used_dltensor_versioned"):
        raise MalformedTensorError(
            f"the capsule name is {found!r}: it was already consumed; export the array again"
        )
    raise MalformedTensorError(
        f"the capsule name is {found!r}; it must be 'dltensor_versioned' or 'dltensor'"
    )


cdef Tensor take_capsule(object capsule):
    return for_blind(take_described_capsule(capsule))


cdef Tensor take_described_capsule(object capsule):
    """The result keeps the sidecar, if the capsule has one."""
    cdef bint legacy
    # Allocating can run other threads, so it comes before the check and the rename.
    cdef Tensor tensor = new_tensor(None)
    cdef void* managed
    with cython.critical_section(capsule):
        managed = open_capsule(capsule, &legacy)
        PyCapsule_SetName(
            capsule,
            <const char*>"used_dltensor" if legacy else <const char*>"used_dltensor_versioned",
        )
    # From here on the deleter is the Tensor's to call, also if the description is refused.
    tensor.releaser, tensor.resource = delete_legacy if legacy else delete_versioned, managed
    return fill_from_managed(tensor, managed, legacy)


cdef bint is_legacy(Tensor taken) noexcept:
    """Whether take_capsule made this from a capsule without flags."""
    return taken.releaser == delete_legacy


cdef Tensor peek_capsule(object capsule):
    """Describe a capsule without consuming it. The result must not outlive the call."""
    cdef bint legacy
    cdef Tensor tensor = new_tensor(capsule)
    cdef void* managed
    with cython.critical_section(capsule):
        managed = open_capsule(capsule, &legacy)
        fill_from_managed(tensor, managed, legacy)
    return for_blind(tensor)


cdef Tensor take_managed(DLManagedTensorVersioned* managed):
    """A plain Tensor with readable memory, decoded if need be."""
    cdef Tensor tensor = take_described_managed(managed), plain = for_blind(tensor)
    return tensor.decode() if plain.layout.traits & DEFERRED else plain


cdef Tensor take_described_managed(DLManagedTensorVersioned* managed):
    """The deleter runs exactly once, whether this succeeds or not."""
    cdef Tensor tensor
    if managed == NULL:
        raise MalformedTensorError("malformed tensor: the managed tensor is NULL")
    try:
        tensor = new_tensor(None)
    except MemoryError:
        delete_versioned(managed)
        raise
    tensor.releaser, tensor.resource = delete_versioned, managed
    return fill_from_managed(tensor, managed, False)


cdef Tensor fill_from_managed(Tensor tensor, void* pointer, bint legacy):
    cdef DLManagedTensor* flagless = <DLManagedTensor*>pointer
    if legacy:
        fill_tensor(tensor, &flagless.dl_tensor, 0)
        if is_from_immutable_library(<void*>flagless.deleter):
            tensor.layout.traits |= READ_ONLY
        return restore_context(tensor, own_export(pointer, True))
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>pointer
    if managed.version.major != DLPACK_MAJOR_VERSION:
        raise MalformedTensorError(
            f"version.major is {managed.version.major} (version {managed.version.major}."
            f"{managed.version.minor}), and fdx reads 1; ask the producer for max_version=(1, 3)"
        )
    cdef uint32_t traits = managed.flags & (READ_ONLY | COPIED | PADDED)
    if managed.version.minor > DLPACK_MINOR_VERSION:
        traits |= NEWER_MINOR
    fill_tensor(tensor, &managed.dl_tensor, traits)
    return restore_context(tensor, own_export(pointer, False))


cdef inline Tensor restore_context(Tensor tensor, Export* export):
    """An fdx export brings back what DLPack has no field for, unless somebody has edited it."""
    if export == NULL:
        return tensor
    cdef Tensor source = <Tensor>export.owner
    cdef bint same = same_elements(tensor, source)
    if source.layout.traits & DESCRIBED:
        source.attached.meaning.check_import(tensor, same, &export.context)
        tensor.layout.traits |= source.layout.traits & (DESCRIBED | READ_ONLY)
    if same:
        tensor.attached, tensor.ready = source.attached, source.ready
    return tensor


cdef void delete_versioned(void* pointer) noexcept:
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>pointer
    if managed.deleter != NULL:
        managed.deleter(managed)


cdef void delete_legacy(void* pointer) noexcept:
    cdef DLManagedTensor* managed = <DLManagedTensor*>pointer
    if managed.deleter != NULL:
        managed.deleter(managed)
