"""Copies between the host and a GPU, of any number of tensors at once."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from fdx.core.layout cimport SWAPPED, is_dense, on_gpu
from fdx.core.stream cimport Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.cuda.driver cimport Gpu, Handle, Scope, api, check, enter, gpu_at, leave
from fdx.cuda.memory cimport PINNED, memory_kind
from fdx.cuda.pipeline cimport Segment, run_pipeline
from fdx.cuda.streams cimport refuse_in_capture, synchronize
from fdx.host.copies cimport copy_on_host
from fdx.host.gather cimport Gather, plan_gather, tile_axis

cdef enum:
    ALWAYS_STAGED = 1 << 19  # Below this, waiting for a direct copy takes longer.


cdef Tensor fit_for_upload(Tensor source):
    """A transposition is copied first, since a piece of a transfer is too short for whole tiles."""
    cdef Gather plan
    if is_dense(&source.dl, &source.layout):
        return source
    plan_gather(&plan, source, False)
    return copy_on_host(source) if tile_axis(&plan) else source


cdef int transfer(list targets, list sources, Stream stream) except -1:
    """Fill each blank_like(source), all in one direction. A source on the GPU must be dense.

    On return the host's side is done with. An upload is ready on `stream`.
    """
    cdef Gpu gpu = gpu_at(stream.device)
    cdef Scope scope
    cdef Segment* segments = <Segment*>PyMem_Malloc(len(sources) * sizeof(Segment))
    if segments == NULL:
        raise MemoryError()
    try:
        enter(gpu, &scope)
        try:
            return send_all(segments, targets, sources, gpu, stream)
        finally:
            leave(&scope)
    finally:
        PyMem_Free(segments)


cdef int send_all(Segment* segments, list targets, list sources, Gpu gpu, Stream stream) except -1:
    cdef bint upward = on_gpu((<Tensor>targets[0]).dl.device), direct = False
    cdef Handle handle = handle_here(stream)
    cdef Py_ssize_t index, count = 0
    cdef list plans = []
    cdef Tensor host, device
    cdef Segment segment
    try:
        for index in range(len(sources)):
            host, device = <Tensor>sources[index], <Tensor>targets[index]
            if not upward:
                host, device = device, host
            segment = Segment(<char*>host.dl.data, NULL, <char*>device.dl.data, byte_count(host))
            if segment.nbytes == 0:
                continue
            if count == 0 and not direct:
                refuse_in_capture(stream, "copy between the host and the GPU")
            if host.layout.traits & SWAPPED or not is_dense(&host.dl, &host.layout):
                plans.append(plan_for(host))
                segment.plan = <const Gather*>PyBytes_AS_STRING(plans[-1])
            elif upward and segment.nbytes > ALWAYS_STAGED and memory_kind(host) == PINNED:
                direct = True
                check(api.copy(segment.device, segment.host, segment.nbytes, handle), "upload")
                continue
            segments[count] = segment
            count += 1
        return run_pipeline(segments, count, upward, gpu, handle) if count else 0
    finally:
        if direct:
            synchronize(handle)


cdef bytes plan_for(Tensor source):
    """A Gather, without the room for axes that it does not have."""
    cdef Gather plan
    plan_gather(&plan, source, False)
    return PyBytes_FromStringAndSize(<char*>&plan, <char*>(plan.axes + plan.ndim) - <char*>&plan)
