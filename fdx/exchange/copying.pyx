"""Carrying out a route that copies."""

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.description cimport view_of
from fdx.core.dtypes cimport FLOAT4_PAIR_ROW, has_row
from fdx.core.host cimport allocate_host, blank_like, byte_range, copy_on_host
from fdx.core.layout cimport PACKED, PADDED, SWAPPED, is_dense, on_gpu
from fdx.core.stream cimport Stream, legacy_stream
from fdx.core.subbyte cimport pack, paired_view, unpack
from fdx.core.tensor cimport Tensor
from fdx.cuda.gather cimport copy_on_gpu
from fdx.cuda.handover cimport hand_over, hand_to_host, own_stream
from fdx.cuda.memory cimport allocate_gpu
from fdx.cuda.transfer cimport transfer
from fdx.exchange.route cimport CONSUMER_COPIES, REPACK, Route
from fdx.frameworks.base cimport Accepts, Framework, Request, requested_stream

cdef DLDevice HOST = DLDevice(kDLCPU, 0)


cdef object deliver_copy(Tensor tensor, Request* request, Route* route):
    cdef Framework consumer = <Framework>request.consumer
    cdef bint fresh = False
    if not on_gpu(tensor.dl.device):
        tensor = hand_to_host(tensor)
    # Rare rearrangements of bits and bytes are written for the host alone.
    if (
        route.causes & (PACKED | PADDED | REPACK | CONSUMER_COPIES)
        or tensor.layout.traits & SWAPPED and on_gpu(tensor.dl.device)
        or tensor.layout.traits & PACKED and not is_dense(&tensor.dl, &tensor.layout)
    ):
        tensor, fresh = rearrange(mirror_on_host(tensor), &consumer.accepts), True
    if on_gpu(route.device) and not route.causes & CONSUMER_COPIES:
        return copy_to_gpu(tensor, request, route.device.device_id)
    if on_gpu(tensor.dl.device):
        tensor = download(tensor)
    elif not fresh:
        tensor = copy_on_host(tensor)
    return consumer.build(
        tensor, route.device if route.device.device_type in (kDLCPU, kDLCUDA) else HOST
    )


cdef Tensor rearrange(Tensor tensor, Accepts* accepts):
    """A new host tensor, in native byte order and in the packing that the consumer takes."""
    cdef int row = tensor.layout.row
    cdef bint was_packed = tensor.layout.traits & PACKED
    if was_packed or row == FLOAT4_PAIR_ROW:
        tensor = unpack(tensor)
    elif not tensor.layout.traits & PADDED or accepts.traits & PADDED:
        return copy_on_host(tensor)
    if accepts.traits & PADDED and not (was_packed and accepts.traits & PACKED):
        return tensor
    return pack(tensor) if has_row(accepts.dtypes, row) else paired_view(pack(tensor))


cdef Tensor mirror_on_host(Tensor tensor):
    """The same bytes and strides, on the host."""
    if not on_gpu(tensor.dl.device):
        return tensor
    cdef Tensor block = download(byte_range(tensor)), mirror = view_of(tensor)
    mirror.owner, mirror.ready, mirror.dl.device = block, None, HOST
    mirror.dl.data = <char*>block.dl.data - tensor.layout.low
    return mirror


cdef Tensor densify(Tensor tensor, Stream stream):
    """A dense tensor with the same values, on the same GPU, ready on `stream`."""
    tensor = hand_over(tensor, stream)
    if is_dense(&tensor.dl, &tensor.layout):
        return tensor
    cdef Tensor dense = blank_like(tensor, DLDevice(kDLCUDA, stream.device))
    allocate_gpu(dense, stream)
    copy_on_gpu(dense.dl.data, tensor, stream)
    return dense


cdef Tensor download(Tensor tensor):
    cdef Stream stream = own_stream(tensor)
    cdef Tensor copy = blank_like(tensor, HOST)
    allocate_host(copy)
    if tensor.layout.size:
        transfer(copy, densify(tensor, stream), stream)
    return copy


cdef object copy_to_gpu(Tensor source, Request* request, int index):
    cdef Framework consumer = <Framework>request.consumer
    cdef DLDevice device = DLDevice(kDLCUDA, index)
    cdef bint from_gpu = on_gpu(source.dl.device)
    cdef bint local = from_gpu and source.dl.device.device_id == index
    cdef Stream stream = requested_stream(request, index)
    if stream is None:
        stream = own_stream(source) if local else legacy_stream(index)
    if from_gpu and not local:
        source = densify(source, own_stream(source))

    cdef Tensor copy = blank_like(source, device)
    array = consumer.allocate(copy)
    if array is None:
        allocate_gpu(copy, stream)
    else:
        copy.owner = array
    if from_gpu:
        source = hand_over(source, stream)  # Kept until the copy is queued: then its guard waits.
        copy_on_gpu(copy.dl.data, source, stream)
    else:
        transfer(copy, source, stream)
    return consumer.build(copy, device) if array is None else array
