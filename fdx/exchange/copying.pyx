"""Carrying out a route that copies."""

from fdx.abi.dlpack cimport DLDevice, kDLBool, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport FLOAT4_PAIR_ROW, has_row
from fdx.core.filling cimport view_of
from fdx.core.layout cimport PACKED, PADDED, READ_ONLY, SCATTERED, SWAPPED, is_dense, on_gpu
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream, same_stream
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport blank_like, byte_range, in_row_order
from fdx.cuda.device_copy cimport copy_on_gpu
from fdx.cuda.handover cimport dismiss_guard, hand_over, hand_to_host, own_stream
from fdx.cuda.memory cimport allocate_gpu
from fdx.cuda.snapshots cimport hold_back_writers
from fdx.cuda.streams cimport reachable, work_stream
from fdx.cuda.transfer cimport transfer
from fdx.exchange.route cimport CONSUMER_COPIES, REPACK, TRANSPOSED, Route
from fdx.frameworks.base cimport Accepts, Framework, allocate_for, requested_stream
from fdx.host.booleans cimport has_odd_booleans, tidy_booleans
from fdx.host.copies cimport allocate_host, copy_on_host
from fdx.host.gather cimport Gather, gather_all, plan_gather
from fdx.host.subbyte cimport pack, paired_view, unpack

cdef DLDevice HOST = DLDevice(kDLCPU, 0)


cdef object deliver_copy(Tensor tensor, Request* request, Route* route):
    cdef Framework consumer = <Framework>request.consumer
    cdef bint fresh = False
    cdef bint tidy = consumer.accepts.strict_booleans and tensor.dl.dtype.code == kDLBool
    if not on_gpu(tensor.dl.device):
        tensor = hand_to_host(tensor)
    if route.causes & TRANSPOSED or consumer.accepts.constant and tensor.layout.traits & SCATTERED:
        tensor = in_row_order(tensor)
    # Rare rearrangements of bits and bytes are written for the host alone.
    if (
        route.causes & (PACKED | PADDED | REPACK | CONSUMER_COPIES)
        or tensor.layout.traits & SWAPPED and on_gpu(tensor.dl.device)
        or tensor.layout.traits & PACKED and not is_dense(&tensor.dl, &tensor.layout)
    ):
        tensor, fresh = rearrange(mirror_on_host(tensor), &consumer.accepts), True
    if on_gpu(route.device) and not route.causes & CONSUMER_COPIES:
        if tidy and not on_gpu(tensor.dl.device):
            tensor = with_tidy_booleans(tensor)
        return copy_to_gpu(tensor, request, route.device.device_id, tidy)
    if on_gpu(tensor.dl.device):
        tensor = download(tensor)
    elif not fresh:
        tensor = copy_on_host(tensor)
    if tidy:
        tidy_booleans(tensor)
    return consumer.build(
        tensor, route.device if route.device.device_type in (kDLCPU, kDLCUDA) else HOST
    )


cdef Tensor with_tidy_booleans(Tensor tensor):
    if not is_dense(&tensor.dl, &tensor.layout) or has_odd_booleans(tensor):
        tensor = copy_on_host(tensor)
        tidy_booleans(tensor)
    return tensor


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


cdef int snapshot(Tensor copy, Tensor source, Stream stream, bint tidy, bint is_ours) except -1:
    """Queue a copy between GPU buffers that no later write to the source can reach."""
    cdef Tensor handed = hand_over(source, stream)  # Its guard waits for what is queued meanwhile.
    copy_on_gpu(copy.dl.data, handed, stream, tidy)
    if hold_back_writers([handed], stream) and is_ours:
        # No stream can reuse the memory early now. JAX cannot donate an array while it is held.
        dismiss_guard(handed)
        dismiss_guard(source)
    return 0


def copy_into(Tensor block not None, Tensor tensor not None):
    """A dense copy in `block`, which has room for it. GPU data needs a block on its GPU."""
    cdef Gather plan
    if tensor.layout.traits & PACKED and not is_dense(&tensor.dl, &tensor.layout):
        tensor = pack(unpack(mirror_on_host(tensor)))
    cdef Tensor copy = blank_like(tensor, block.dl.device)
    copy.owner, copy.ready, copy.dl.data = block, block.ready, block.dl.data
    if on_gpu(tensor.dl.device):
        snapshot(copy, tensor, block.ready, False, False)
    elif on_gpu(block.dl.device):
        transfer(copy, tensor, block.ready)
    else:
        plan_gather(&plan, tensor, False)
        gather_all(&plan, <char*>copy.dl.data)
    copy.layout.traits |= tensor.layout.traits & READ_ONLY
    return copy


cdef Tensor blank_on_gpu(Tensor source, Stream stream):
    cdef Tensor copy = blank_like(source, DLDevice(kDLCUDA, stream.device))
    allocate_gpu(copy, stream)
    return copy


cdef Tensor download(Tensor tensor):
    cdef Stream stream = own_stream(tensor)
    cdef Tensor copy = blank_like(tensor, HOST), source, dense
    allocate_host(copy)
    if tensor.layout.size:
        dense = source = hand_over(tensor, stream)
        if not is_dense(&source.dl, &source.layout):
            dense = blank_on_gpu(source, stream)
            copy_on_gpu(dense.dl.data, source, stream)
        transfer(copy, dense, stream)
    return copy


cdef object copy_to_gpu(Tensor source, Request* request, int index, bint tidy):
    cdef Framework consumer = <Framework>request.consumer
    cdef DLDevice device = DLDevice(kDLCUDA, index)
    cdef bint from_gpu = on_gpu(source.dl.device)
    cdef bint local = from_gpu and source.dl.device.device_id == index
    cdef Stream wanted = requested_stream(request, index), ready = source.ready if local else None
    # JAX lends no allocator, so its copy can go on the source's stream, which then waits for none.
    cdef bint stays = consumer.accepts.constant and reachable(ready) is not None
    cdef Stream stream = work_stream(None if stays else wanted, ready, index)
    cdef Tensor copy, handed
    if from_gpu and not local and (tidy or not is_dense(&source.dl, &source.layout)):
        copy = blank_on_gpu(source, own_stream(source))
        snapshot(copy, source, copy.ready, tidy, request.source_is_ours)
        source = copy

    copy = blank_like(source, device)
    array = allocate_for(consumer, copy, stream)
    if from_gpu:
        snapshot(copy, source, stream, tidy, request.source_is_ours)
    else:
        transfer(copy, source, stream)
    if array is not None:
        return array
    if wanted is not None and not same_stream(wanted, stream):
        handed = hand_over(copy, wanted)
        dismiss_guard(copy)  # The new guard's stream waits for this one.
        copy = handed
    return consumer.build(copy, device)
