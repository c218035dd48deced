from libc.stdint cimport uint32_t

from fdx.abi.dlpack cimport DLDevice
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor


# Reasons to copy. The lower bits are the traits that the consumer does not accept.
cdef enum Cause:
    ASKED = 1 << 20
    MOVE = 1 << 21
    GAPS = 1 << 22
    UNALIGNED = 1 << 23
    REPACK = 1 << 24  # float4, between single values and pairs.
    CONSUMER_COPIES = 1 << 25
    MAY_CHANGE = 1 << 26
    TRANSPOSED = 1 << 27
    ODD_BOOLEANS = 1 << 28

cdef struct Route:
    uint32_t causes  # None means share.
    DLDevice device  # What the result calls its device.
    bint pair_up  # Share packed float4 as pairs.
    bint on_write  # Share read-only memory, which the consumer copies before it writes.


cdef int choose_route(Tensor tensor, Request* request, Route* route) except -1
cdef str explain_route(Tensor tensor, Request* request, Route* route)
