"""Copies between GPU buffers, for any dtype and strides."""

from libc.stdint cimport int64_t

from fdx.core.layout cimport is_dense
from fdx.core.stream cimport Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count
from fdx.cuda.driver cimport Gpu, Handle, Scope, api, check, enter, gpu_at, leave
from fdx.host.gather cimport Gather, plan_gather

from fdx.cuda import bindings

cdef enum:
    THREADS = 256
    MAX_BLOCKS = 1 << 20

cdef enum:
    GATHER
    SCATTER

cdef dict kernels = {}


cdef Handle kernel_on(Gpu gpu, int which) except 0:
    """Call within a scope."""
    if gpu.index not in kernels:
        from importlib.resources import files
        module = bindings.call(
            "cuModuleLoadData", (files("fdx.cuda") / "device_copy.ptx").read_bytes() + b"\0"
        )
        kernels[gpu.index] = (
            int(bindings.call("cuModuleGetFunction", module, b"gather")),
            int(bindings.call("cuModuleGetFunction", module, b"scatter")),
        )
    return kernels[gpu.index][which]


cdef Handle scatter_kernel(Gpu gpu) except 0:
    return kernel_on(gpu, SCATTER)


cdef int scatter(Handle kernel, Move* moves, int count, Handle stream) noexcept nogil:
    """Queue up to MAX_MOVES small copies. `moves` has room for that many. Return the status."""
    cdef int64_t longest = 0
    cdef void* parameter = moves
    cdef int index
    for index in range(count):
        longest = max(longest, moves[index].nbytes)
    return api.launch(
        kernel, count, (longest - 1) // (THREADS * MOVE_ALIGNMENT) + 1, 1, THREADS, 1, 1, 0, stream,
        &parameter, NULL,
    )


cdef int copy_on_gpu(void* target, Tensor source, Stream stream, bint tidy=False) except -1:
    """Queue a copy to new memory, laid out as blank_like(source). Both are ready on `stream`.

    A source on another GPU must be dense. With `tidy`, a byte that is not 0 becomes 1.
    """
    cdef Gpu gpu = gpu_at(stream.device)
    cdef Handle handle = handle_here(stream), kernel
    cdef size_t nbytes = byte_count(source)
    cdef Gather job
    cdef Handle source_context = gpu_at(source.dl.device.device_id).context
    cdef unsigned as_booleans = tidy
    cdef void* parameters[7]
    cdef Scope scope
    cdef int status
    if nbytes == 0:
        return 0
    plan_gather(&job, source, True)
    enter(gpu, &scope)
    try:
        if source_context != gpu.context:  # Pools and expandable segments need this call.
            with nogil:
                status = api.copy_peer(
                    target, gpu.context, job.source, source_context, nbytes, handle
                )
        elif is_dense(&source.dl, &source.layout) and not tidy:
            with nogil:
                status = api.copy(target, job.source, nbytes, handle)
        else:
            kernel = kernel_on(gpu, GATHER)
            parameters[:] = [
                <void*>&target, <void*>&job.source, <void*>&job.count, <void*>&job.word,
                <void*>&job.ndim, <void*>&as_booleans, <void*>job.axes,
            ]
            with nogil:
                status = api.launch(
                    kernel, min((job.count + THREADS - 1) // THREADS, <int64_t>MAX_BLOCKS), 1, 1,
                    THREADS, 1, 1, 0, handle, parameters, NULL,
                )
    finally:
        leave(&scope)
    return check(status, "copy on the GPU")
