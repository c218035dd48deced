"""Reading the origin that an fdx export carries."""

from fdx.abi.context cimport FDX_ORIGIN_HAS_UUID, FDX_ORIGIN_IS_MIG, FDXOrigin
from fdx.abi.dlpack cimport DLPACK_MAJOR_VERSION, DLManagedTensorVersioned
from fdx.core.attachment cimport Attachment, read_origin
from fdx.core.capsules cimport open_capsule
from fdx.core.export cimport Export, own_export
from fdx.core.tensor cimport Tensor, device_object

from fdx.capability.origin import Origin
from fdx.core.identity import ComputeCapability, DeviceUuid, Extension


cdef object origin_object(const FDXOrigin* record, Attachment attached):
    cdef object uuid = None, compute = None
    if record.flags & FDX_ORIGIN_HAS_UUID:
        uuid = DeviceUuid((<const char*>record.uuid)[:16], record.flags & FDX_ORIGIN_IS_MIG != 0)
        compute = ComputeCapability(record.compute_major, record.compute_minor)
    return Origin(
        device_object(record.device), uuid, compute, Extension(record.extensions),
        None if attached is None else attached.backend,
    )


cdef object origin_of_tensor(source):
    cdef Tensor tensor = source
    cdef FDXOrigin record
    read_origin(tensor.attached, tensor.dl.device, &record)
    return origin_object(&record, tensor.attached)


def origin_of(capsule, /):
    """Read which device a capsule's memory came from, without consuming the capsule.

    Args:
        capsule: A DLPack capsule that has not been consumed.

    Returns:
        Its `fdx.Origin` if fdx exported it, and otherwise `None`.

    Raises:
        ExchangeError: It is not a DLPack capsule, or it has been consumed.

    Examples:
        >>> fdx.origin_of(fdx.empty(3, "int8").__dlpack__()).device
        Device('cpu')
        >>> fdx.origin_of(np.ones(3).__dlpack__()) is None
        True
    """
    cdef bint legacy
    cdef void* managed = open_capsule(capsule, &legacy)
    if not legacy and (<DLManagedTensorVersioned*>managed).version.major != DLPACK_MAJOR_VERSION:
        return None
    cdef Export* export = own_export(managed, legacy)
    if export == NULL:
        return None
    # Copied out, since making objects can run another thread that takes the capsule.
    cdef FDXOrigin record = export.context.origin
    cdef Attachment attached = (<Tensor>export.owner).attached
    return origin_object(&record, attached)
