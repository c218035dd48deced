"""The CUDA driver's hot entry points, and the context in which to call them."""

cimport cython

from fdx.cuda import bindings
from fdx.errors import UnsupportedDeviceError

cdef enum:
    RELAXED_CAPTURE = 2
    EVENT_WITHOUT_TIMING = 2

cdef bint loaded = False
cdef dict gpus = {}


@cython.final
cdef class Gpu:
    pass


cdef int bind(void* slot, str function, int version=12000) except -1:
    (<Handle*>slot)[0] = bindings.entry_point(function, version)
    if (<Handle*>slot)[0] == 0 and version == 12000:
        raise bindings.CudaUnavailableError(f"the driver has no {function}; fdx needs CUDA 12")
    return 0


cdef int load_api() except -1:
    global loaded
    if loaded:
        return 0
    bind(&api.get_context, "cuCtxGetCurrent")
    bind(&api.push_context, "cuCtxPushCurrent")
    bind(&api.pop_context, "cuCtxPopCurrent")
    bind(&api.sync_context, "cuCtxSynchronize")
    bind(&api.record_context, "cuCtxRecordEvent", 12050)
    bind(&api.context_wait, "cuCtxWaitEvent", 12050)
    bind(&api.stream_context, "cuStreamGetCtx")
    bind(&api.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode")
    bind(&api.is_capturing, "cuStreamIsCapturing")
    bind(&api.query_stream, "cuStreamQuery")
    bind(&api.sync_stream, "cuStreamSynchronize")
    bind(&api.wait_event, "cuStreamWaitEvent")
    bind(&api.create_event, "cuEventCreate")
    bind(&api.record_event, "cuEventRecord")
    bind(&api.query_event, "cuEventQuery")
    bind(&api.sync_event, "cuEventSynchronize")
    bind(&api.pointer_attributes, "cuPointerGetAttributes")
    bind(&api.address_range, "cuMemGetAddressRange")
    bind(&api.export_memory, "cuIpcGetMemHandle")
    bind(&api.allocate, "cuMemAllocFromPoolAsync")
    bind(&api.free, "cuMemFreeAsync")
    bind(&api.allocate_plain, "cuMemAlloc")
    bind(&api.free_plain, "cuMemFree")
    bind(&api.copy, "cuMemcpyAsync")
    bind(&api.copy_peer, "cuMemcpyPeerAsync")
    bind(&api.launch, "cuLaunchKernel")
    loaded = True
    return 0


cdef bint have_driver() except -1:
    return loaded or bindings.driver_installed()


cdef Gpu gpu_at(int index):
    cdef Gpu gpu = gpus.get(index)
    if gpu is not None:
        return gpu
    load_api()
    count = bindings.call("cuDeviceGetCount")
    if not 0 <= index < count:
        raise UnsupportedDeviceError(f"there is no cuda:{index}; this process sees {count} GPUs")
    device = bindings.call("cuDeviceGet", index)
    gpu = Gpu.__new__(Gpu)
    gpu.index = index
    gpu.context = int(bindings.call("cuDevicePrimaryCtxRetain", device))
    gpu.total_bytes = bindings.call("cuDeviceTotalMem", device)
    gpu.spare_events = []
    return gpus.setdefault(index, gpu)


cdef int current_gpu() except -1:
    """The GPU of this thread's context, or the first if it has none."""
    cdef Handle context = 0
    cdef Gpu gpu
    load_api()
    api.get_context(&context)
    for gpu in list(gpus.values()):
        if gpu.context == context:
            return gpu.index
    return int(bindings.call("cuCtxGetDevice")) if context else 0


cdef int check(int status, str action) except -1:
    if status:
        raise bindings.failure(status, action)
    return 0


cdef int enter_nogil(Handle context, Scope* scope) noexcept nogil:
    """Make a context current until leave(), on any thread.

    Relaxed capture mode keeps fdx's own queries from invalidating somebody's graph capture.
    """
    cdef Handle current = 0
    cdef int status = api.get_context(&current)
    scope.pushed = status == 0 and current != context
    if scope.pushed:
        status = api.push_context(context)
    if status == 0:
        scope.capture_mode = RELAXED_CAPTURE
        api.exchange_capture_mode(&scope.capture_mode)
    return status


cdef void leave(Scope* scope) noexcept nogil:
    cdef Handle popped
    api.exchange_capture_mode(&scope.capture_mode)
    if scope.pushed:
        api.pop_context(&popped)


cdef int drop_beside_captures(list references) except -1:
    """Empty the list. An owner may call cudaFree, which outside relaxed mode ends a capture."""
    cdef int mode = RELAXED_CAPTURE
    api.exchange_capture_mode(&mode)
    references.clear()
    api.exchange_capture_mode(&mode)
    return 0


@cython.final
cdef class Current:
    """A scope for Python code: `with Current(0):`."""
    cdef Gpu gpu
    cdef Scope scope

    def __init__(self, int index):
        self.gpu = gpu_at(index)

    def __enter__(self):
        enter(self.gpu, &self.scope)

    def __exit__(self, *_):
        leave(&self.scope)


cdef Handle take_event(Gpu gpu) except 0:
    """Call within a scope. Give the event back to gpu.spare_events."""
    cdef Handle event = 0
    with cython.critical_section(gpu):
        if gpu.spare_events:
            return gpu.spare_events.pop()
    check(api.create_event(&event, EVENT_WITHOUT_TIMING), "create an event")
    return event
