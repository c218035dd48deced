"""Carrying out a route that copies."""

from fdx.abi.dlpack cimport DLDevice, kDLBool, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport FLOAT4_PAIR_ROW, has_row
from fdx.core.filling cimport view_of
from fdx.core.layout cimport PACKED, PADDED, SCATTERED, SWAPPED, is_dense, on_gpu
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport blank_in, blank_like, byte_range, in_row_order
from fdx.cuda.handover cimport hand_to_host, own_stream
from fdx.cuda.streams cimport reachable, work_stream
from fdx.exchange.deliveries cimport (
    DOWNLOAD, SNAPSHOT, UPLOAD, Delivery, new_delivery, run_now, submit,
)
from fdx.exchange.route cimport CONSUMER_COPIES, REPACK, TRANSPOSED, Route
from fdx.frameworks.base cimport Accepts, Framework, allocate_from, requested_stream
from fdx.host.booleans cimport has_odd_booleans, tidy_booleans
from fdx.host.copies cimport copy_on_host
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
    cdef DLDevice label = route.device if route.device.device_type in (kDLCPU, kDLCUDA) else HOST
    if on_gpu(tensor.dl.device):
        return submit(download(tensor, tidy), request, label)
    if not fresh:
        tensor = copy_on_host(tensor)
    if tidy:
        tidy_booleans(tensor)
    return consumer.build(tensor, label)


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
    cdef Tensor block = run_now(download(byte_range(tensor), False)), mirror = view_of(tensor)
    mirror.owner, mirror.ready, mirror.dl.device = block, None, HOST
    mirror.dl.data = <char*>block.dl.data - tensor.layout.low
    return mirror


def copy_into(Tensor block not None, Tensor tensor not None):
    """A dense copy in `block`, which has room for it. GPU data needs a block on its GPU."""
    cdef Gather plan
    if tensor.layout.traits & PACKED and not is_dense(&tensor.dl, &tensor.layout):
        tensor = pack(unpack(mirror_on_host(tensor)))
    cdef Tensor copy = blank_in(block, tensor)
    if on_gpu(block.dl.device):
        run_now(gpu_copy(tensor, copy, block.ready, False, False))
    else:
        plan_gather(&plan, tensor, False)
        gather_all(&plan, <char*>copy.dl.data)
    return copy


cdef Delivery download(Tensor tensor, bint tidy):
    cdef Delivery delivery = new_delivery(
        DOWNLOAD, tensor, blank_like(tensor, HOST), own_stream(tensor)
    )
    delivery.tidy = tidy
    return delivery


cdef Delivery gpu_copy(Tensor source, Tensor copy, Stream stream, bint tidy, bint is_ours):
    cdef Delivery delivery = new_delivery(
        SNAPSHOT if on_gpu(source.dl.device) else UPLOAD, source, copy, stream
    )
    delivery.tidy, delivery.source_is_ours = tidy, is_ours
    return delivery


cdef object copy_to_gpu(Tensor source, Request* request, int index, bint tidy):
    cdef Framework consumer = <Framework>request.consumer
    cdef DLDevice device = DLDevice(kDLCUDA, index)
    cdef bint from_gpu = on_gpu(source.dl.device)
    cdef bint local = from_gpu and source.dl.device.device_id == index
    cdef Stream wanted = requested_stream(request, index), ready = source.ready if local else None
    # JAX lends no allocator, so its copy can go on the source's stream, which then waits for none.
    cdef bint stays = consumer.accepts.constant and reachable(ready) is not None
    cdef Stream stream = work_stream(None if stays else wanted, ready, index)
    if from_gpu and not local and (tidy or not is_dense(&source.dl, &source.layout)):
        blank = blank_like(source, DLDevice(kDLCUDA, source.dl.device.device_id))
        source = run_now(gpu_copy(source, blank, own_stream(source), tidy, request.source_is_ours))

    cdef Delivery delivery = gpu_copy(
        source, blank_like(source, device), stream, tidy, request.source_is_ours
    )
    delivery.array = allocate_from(consumer, delivery.result)
    if delivery.array is None:
        delivery.wanted = wanted
    return submit(delivery, request, device)
