from cpython.ref cimport PyObject
from libc.string cimport memset

from fdx.abi.dlpack cimport DLDevice, DLDeviceType


cdef enum CopyMode:
    IF_NEEDED
    NEVER
    ALWAYS

cdef extern from *:
    const DLDeviceType NO_DEVICE "((DLDeviceType)0)"  # The caller named none.

# One call's arguments. The references are borrowed from the caller.
cdef struct Request:
    PyObject* consumer  # A Framework.
    CopyMode copy
    DLDevice device
    PyObject* stream  # NULL: the consumer's current one.
    PyObject* source_stream  # Or NULL. The source's current Stream, if this call has asked already.
    PyObject* batch  # Or NULL. A Batch: then the result may be a Delivery, which it carries out.
    bint unordered  # stream=-1
    bint allow_readonly
    bint row_major  # order="C"
    bint for_one_call  # As in torch's own operators, storage is held but not locked.
    bint only_reads  # For a kernel's argument that is not writable.
    bint keep_meaning  # For from_dlpack alone: every other consumer is blind to sidecars.
    bint source_is_ours  # This call made the source's Tensor, so no user holds it.
    bint dry_run  # For plan() and recover(): consume nothing, order nothing, lock nothing.


cdef inline void start_dry_run(Request* request, object consumer) noexcept:
    """For a look at an array's description, which orders and holds nothing."""
    memset(request, 0, sizeof(Request))
    request.consumer, request.dry_run, request.unordered = <PyObject*>consumer, True, True
