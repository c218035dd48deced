"""What travels with a tensor besides its elements, and each device's origin record."""

cimport cython
from libc.string cimport memcpy, memset

from fdx.abi.context cimport FDX_ORIGIN_HAS_UUID, FDX_ORIGIN_IS_MIG, FDXContext, FDXOrigin
from fdx.abi.dlpack cimport DLDevice
from fdx.core.later cimport later
from fdx.core.layout cimport on_gpu
from fdx.core.request cimport Request

from fdx.errors import CudaUnavailableError

cdef enum:
    MAX_GPUS = 64

cdef FDXOrigin gpu_records[MAX_GPUS]
cdef object records_lock = object()


cdef class Meaning:
    """What a described tensor's bytes stand for."""

    cdef tuple shape(self):
        """That of the values, with None for a length that is not yet known."""
        raise NotImplementedError

    cdef object dtype(self):
        raise NotImplementedError

    cdef object sidecar(self, object tensor):
        raise NotImplementedError

    cdef object base(self, object tensor):
        raise NotImplementedError

    cdef object for_blind(self, object tensor):
        """A plain view of the values if there is one, or else a deferred Tensor."""
        raise NotImplementedError

    cdef object compute(self, object tensor, Request* request):
        """The values in new memory: a Tensor, or already the consumer's own array."""
        raise NotImplementedError

    cdef object keep(self, object tensor, Request* request):
        """A described Tensor whose buffers are copied, moved or ordered as requested."""
        raise NotImplementedError

    cdef object export(self, object tensor, object accept, object stream, object copy):
        raise NotImplementedError

    cdef object bind(self, object tensor, object values, dict named):
        raise NotImplementedError

    cdef int check_import(self, object tensor, bint same_base, const FDXContext* context) except -1:
        raise NotImplementedError


@cython.final
cdef class Deferred:
    """Why an array cannot be shared, and how to get one with the same values."""


@cython.final
@cython.freelist(8)
cdef class Attachment:
    """Immutable once a Tensor has it. Most tensors have none, and pay nothing."""


cdef int read_origin(Attachment attached, DLDevice device, FDXOrigin* out) except -1:
    if attached is not None:
        out[0] = attached.origin
        return 0
    if on_gpu(device) and device.device_id < MAX_GPUS:
        with cython.critical_section(records_lock):
            if gpu_records[device.device_id].struct_bytes == 0:
                gpu_records[device.device_id] = ask_driver(device.device_id)
            out[0] = gpu_records[device.device_id]
    else:
        memset(out, 0, sizeof(FDXOrigin))
        out.struct_bytes = sizeof(FDXOrigin)
    out.device = device
    return 0


cdef FDXOrigin ask_driver(int index) except *:
    cdef FDXOrigin record
    memset(&record, 0, sizeof(record))
    record.struct_bytes = sizeof(record)
    try:
        gpus = later().visible_gpus()
    except CudaUnavailableError:
        return record
    if index < len(gpus):
        gpu = gpus[index]
        uuid = bytes(gpu.uuid)
        memcpy(record.uuid, <char*>uuid, sizeof(record.uuid))
        record.flags = FDX_ORIGIN_HAS_UUID | (FDX_ORIGIN_IS_MIG if gpu.uuid.is_mig else 0)
        record.compute_major, record.compute_minor = gpu.compute_capability
        record.extensions = gpu.extensions
    return record


cdef Attachment amend(Attachment attached, DLDevice device):
    """A new Attachment to edit, with all that the old one, if any, carried."""
    cdef Attachment fresh = Attachment.__new__(Attachment)
    read_origin(attached, device, &fresh.origin)
    if attached is not None:
        fresh.backend, fresh.sidecar = attached.backend, attached.sidecar
        fresh.meaning = attached.meaning
    return fresh
