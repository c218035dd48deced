"""The one decision between sharing, copying and refusing."""

from libc.stdint cimport uint32_t, uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLBool, kDLCPU, kDLCUDA, kDLCUDAHost, kDLCUDAManaged
from fdx.core.dtypes cimport FLOAT4_PAIR_ROW, FLOAT4_ROW, element_bytes, has_row
from fdx.core.layout cimport (
    BYTE_STRIDES, COPIED, DEFERRED, HANDED, NEGATIVE_STRIDES, PACKED, PADDED, READ_ONLY, SCATTERED,
    SWAPPED, is_addressable, is_dense, may_overlap, on_gpu, on_host, same_device,
)
from fdx.core.request cimport ALWAYS, NEVER, NO_DEVICE, Request
from fdx.core.tensor cimport Tensor, device_object
from fdx.cuda.memory cimport MANAGED, PINNED, MemoryKind, host_can_share_managed, memory_kind
from fdx.frameworks.base cimport Accepts, Framework
from fdx.host.booleans cimport has_odd_booleans
from fdx.host.subbyte cimport paired_view

from fdx.errors import CopyRequiredError, UnsupportedDeviceError, UnsupportedDTypeError

cdef enum:
    OBSTACLES = READ_ONLY | PADDED | PACKED | NEGATIVE_STRIDES | BYTE_STRIDES | SWAPPED | DEFERRED


cdef int choose_route(Tensor tensor, Request* request, Route* route) except -1:
    """Fill `route`, or raise the refusal. Nothing is converted."""
    cdef Accepts* accepts = &(<Framework>request.consumer).accepts
    cdef uint32_t accepted = accepts.traits | (READ_ONLY if request.allow_readonly else 0)
    route.causes = tensor.layout.traits & OBSTACLES & ~accepted
    route.pair_up = route.on_write = False
    if request.copy == ALWAYS:
        route.causes |= ASKED
    if not has_row(
        accepts.dtypes & ~(accepts.conditional_dtypes | accepts.copied_dtypes), tensor.layout.row
    ):
        route_dtype(tensor, <Framework>request.consumer, route)
    if tensor.layout.traits & SCATTERED:
        if request.row_major or accepts.row_major:
            route.causes |= TRANSPOSED
        elif not accepts.gaps and not is_dense(&tensor.dl, &tensor.layout):
            route.causes |= GAPS

    route.device = tensor.dl.device
    if (
        route.device.device_type != kDLCPU or route.device.device_id or not accepts.host
        or request.device.device_type != NO_DEVICE
    ):
        route_device(tensor, request, route)
    if tensor.layout.size and not tensor.layout.traits & DEFERRED:
        if <uintptr_t>tensor.dl.data & (alignment(tensor, accepts, route.device) - 1):
            route.causes |= UNALIGNED
    if accepts.constant and tensor.layout.size:
        route_to_constant(tensor, request, route)
    if route.causes == READ_ONLY and accepts.copies_on_write and on_host(tensor.dl.device):
        # Elements that share an address cannot be written apart, so by default those are copied.
        if request.copy == NEVER or not may_overlap(&tensor.dl):
            route.causes, route.on_write = 0, True
    if accepts.copies:  # Its own copy is the one that is asked for, and fdx need make none.
        route.causes &= ~ASKED
        if request.copy == NEVER or request.dry_run:
            route.causes |= CONSUMER_COPIES

    if route.causes and request.copy == NEVER:
        raise CopyRequiredError(
            f"a copy is needed because {explain_route(tensor, request, route)}; "
            "copy=False forbids it, so pass copy=None"
        )
    return 0


cdef int route_to_constant(Tensor tensor, Request* request, Route* route) except -1:
    cdef uint32_t traits = tensor.layout.traits
    cdef bint is_ours = traits & (COPIED | HANDED | DEFERRED)
    cdef bint is_on_host = on_host(tensor.dl.device)
    if request.copy != NEVER:
        # On a GPU, a donation overwrites the memory. On the CPU, JAX leaves an import alone.
        if not (is_on_host and not on_gpu(route.device) if traits & READ_ONLY else is_ours):
            route.causes |= MAY_CHANGE
        if traits & SCATTERED and not route.causes & GAPS:
            route.causes |= TRANSPOSED  # jax.device_put scrambles these in JAX 0.10 and 0.11.0.
    if tensor.dl.dtype.code == kDLBool and (
        traits & DEFERRED or not route.causes and is_on_host and has_odd_booleans(tensor)
    ):
        route.causes |= ODD_BOOLEANS
    return 0


cdef inline int alignment(Tensor tensor, Accepts* accepts, DLDevice device) noexcept:
    cdef int wanted = accepts.gpu_alignment if on_gpu(device) else accepts.host_alignment
    return wanted or element_bytes(tensor.dl.dtype)


cdef int route_dtype(Tensor tensor, Framework consumer, Route* route) except -1:
    cdef Accepts* accepts = &consumer.accepts
    cdef int row = tensor.layout.row, last = tensor.dl.ndim - 1
    if not has_row(accepts.dtypes, row):
        if row == FLOAT4_PAIR_ROW and has_row(accepts.dtypes, FLOAT4_ROW):
            row = FLOAT4_ROW
            route.causes |= REPACK
        elif row == FLOAT4_ROW and has_row(accepts.dtypes, FLOAT4_PAIR_ROW):
            if last < 0 or tensor.dl.shape[last] % 2:
                raise UnsupportedDTypeError(
                    f"{consumer.name} holds float4_e2m1fn in pairs along the last axis, and shape "
                    f"{tensor.shape} has no even last axis; pad or reshape it"
                )
            route.pair_up = tensor.layout.traits & PACKED and paired_view(tensor) is not None
            route.causes = route.causes & ~(PACKED | PADDED) | (0 if route.pair_up else REPACK)
        else:
            raise UnsupportedDTypeError(
                f"{consumer.name} has no dtype {tensor.dtype}; pass dtype= for one that it has"
            )
    if has_row(accepts.conditional_dtypes, row):
        consumer.check_dtype(tensor)
    if has_row(accepts.copied_dtypes, row):
        route.causes |= CONSUMER_COPIES
    return 0


cdef int route_device(Tensor tensor, Request* request, Route* route) except -1:
    cdef Framework consumer = <Framework>request.consumer
    cdef DLDevice source = tensor.dl.device, target = request.device
    cdef bint named = target.device_type != NO_DEVICE
    if not named:
        target = default_device(source, &consumer.accepts)
    if target.device_type == kDLCUDA and target.device_id < 0:
        target.device_id = source.device_id if on_gpu(source) else consumer.current_gpu()
    route.device = target

    if not (
        consumer.accepts.host if target.device_type == kDLCPU
        else consumer.accepts.gpu if target.device_type == kDLCUDA
        else consumer.accepts.any_label and same_device(source, target)
    ):
        raise UnsupportedDeviceError(
            f"fdx cannot put a tensor from {tensor.device} on {device_object(target)} for "
            f'{consumer.name}; name another device, or use that library\'s own from_dlpack'
        )
    if not is_addressable(source):
        if not same_device(source, target):
            route.causes |= MOVE
        if route.causes and (tensor.producer is None or on_gpu(target)):
            raise UnsupportedDeviceError(
                f"only its own library can copy a tensor on {tensor.device}, which is needed "
                f"because {explain_route(tensor, request, route)}; move it to the CPU there"
            )
    elif on_gpu(source) != on_gpu(target):
        if route.causes or not reaches_both_sides(tensor, request, target):
            route.causes |= MOVE
    elif on_gpu(source) and source.device_id != target.device_id:
        route.causes |= MOVE
    return 0


cdef DLDevice default_device(DLDevice source, Accepts* accepts) noexcept:
    """The data stays on its side of the bus, if the consumer can work there."""
    if accepts.any_label:
        return source
    if on_gpu(source) and accepts.gpu:
        return DLDevice(kDLCUDA, source.device_id)
    if not accepts.host:
        return DLDevice(kDLCUDA, -1)
    if on_host(source) or not accepts.gpu:
        return DLDevice(kDLCPU, 0)
    return source


cdef bint reaches_both_sides(Tensor tensor, Request* request, DLDevice target) except -1:
    """Whether memory on one side of the bus can be shared with a consumer on the other."""
    cdef DLDevice source = tensor.dl.device
    cdef MemoryKind kind
    if tensor.layout.size == 0:
        return False
    if source.device_type == kDLCUDAManaged:
        kind = MANAGED
    else:
        kind = PINNED if source.device_type == kDLCUDAHost else memory_kind(tensor)
    if kind == MANAGED:
        return on_gpu(target) or host_can_share_managed(source.device_id)
    # A kernel reads pinned memory late, when the host may have reused it. So that takes copy=False,
    # and whoever names a GPU wants the data in its memory.
    return kind == PINNED and (
        not on_gpu(target) or request.copy == NEVER and request.device.device_type == NO_DEVICE
    )


cdef str explain_route(Tensor tensor, Request* request, Route* route):
    cdef Framework consumer = <Framework>request.consumer
    name = consumer.name
    if route.on_write:
        return f"{name} shares this read-only memory, and copies it before the first write"
    if not route.causes:
        return f"{name} can use this memory as it is"
    if route.causes & DEFERRED:
        return tensor.deferred.reason
    reasons = (
        (ASKED, "copy=True asks for new memory"),
        (MOVE, f"the data must move from {tensor.device} to {device_object(route.device)}"),
        (READ_ONLY, f"the memory is read-only, which {name} cannot honour"
         + (" (see allow_readonly)" if name in ("torch", "cupy") else "")),
        (NEGATIVE_STRIDES, f"{name} cannot take the negative strides {tensor.strides}"),
        (BYTE_STRIDES, f"the strides of {tensor.strides} bytes are not whole elements"),
        (SWAPPED, "the byte order is not this machine's"),
        (GAPS, f"{name} needs a dense layout, and the strides are {tensor.strides}"),
        (UNALIGNED, f"the address {tensor.data_ptr:#x} is not aligned to the "
         f"{alignment(tensor, &consumer.accepts, route.device)} bytes that {name} needs"),
        (MAY_CHANGE, f"{name} needs values that cannot change, in memory that it may reuse"),
        (TRANSPOSED, ('order="C"' if request.row_major else name)
         + f" needs a row-major layout, and the strides are {tensor.strides}"),
        (ODD_BOOLEANS, f"{name} needs booleans stored as 0 and 1"),
        (PADDED | PACKED | REPACK, f"{name} packs {tensor.dtype} differently"),
        (CONSUMER_COPIES, f"{name} cannot share {tensor.dtype}"),
    )
    found = []
    for causes, text in reasons:
        if route.causes & <uint32_t>causes:
            found.append(text)
    return ", and ".join(found)
