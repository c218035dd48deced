"""Copies between GPU buffers, for any dtype and strides."""

from libc.stdint cimport int64_t, uint64_t

from fdx.core.dtypes cimport element_bytes
from fdx.core.layout cimport MAX_AXES, is_dense
from fdx.core.stream cimport Stream, handle_here
from fdx.core.tensor cimport Tensor, byte_count, stride_unit
from fdx.cuda.driver cimport Gpu, Handle, Scope, api, check, enter, gpu_at, leave

from fdx.cuda import bindings

cdef enum:
    THREADS = 256
    MAX_BLOCKS = 1 << 20
    MAX_WORD = 16

cdef struct Axis:
    int64_t extent
    int64_t stride

# The parameters of the kernel in gather.ptx.
cdef struct Gather:
    void* target
    void* source
    int64_t count
    unsigned word
    unsigned ndim
    Axis axes[MAX_AXES + 1]

cdef dict kernels = {}


cdef Handle kernel_on(Gpu gpu) except 0:
    if gpu.index not in kernels:
        from importlib.resources import files
        module = bindings.call(
            "cuModuleLoadData", (files("fdx.cuda") / "gather.ptx").read_bytes() + b"\0"
        )
        kernels[gpu.index] = int(bindings.call("cuModuleGetFunction", module, b"gather"))
    return kernels[gpu.index]


cdef void plan_gather(Gather* job, Tensor source) noexcept:
    """See an element as an axis of bytes, merge axes that continue each other, then widen."""
    cdef int64_t extent, stride
    cdef Axis* last = job.axes
    cdef int axis
    last[0] = Axis(element_bytes(source.dl.dtype), 1)
    cdef uint64_t misfit = <uint64_t>job.target | <uint64_t>job.source | MAX_WORD
    for axis in range(source.dl.ndim - 1, -1, -1):
        extent, stride = source.dl.shape[axis], source.dl.strides[axis] * stride_unit(source)
        if extent == 1:
            continue
        if <uint64_t>stride == <uint64_t>last.extent * <uint64_t>last.stride:
            last.extent *= extent
        else:
            last += 1
            last[0] = Axis(extent, stride)
            misfit |= stride
    misfit |= job.axes[0].extent
    job.word = misfit & -misfit
    job.count = byte_count(source) // job.word
    job.ndim = last - job.axes + 1
    job.axes[0] = Axis(job.axes[0].extent // job.word, job.word)
    if job.axes[0].extent == 1 and job.ndim > 1:
        job.ndim -= 1
        for axis in range(<int>job.ndim):
            job.axes[axis] = job.axes[axis + 1]


cdef int copy_on_gpu(void* target, Tensor source, Stream stream) except -1:
    """Queue a copy in the layout of blank_like(source). The source must be ready on `stream`."""
    cdef Gpu gpu = gpu_at(stream.device)
    cdef Handle handle = handle_here(stream), kernel
    cdef size_t nbytes = byte_count(source)
    cdef Gather job
    cdef void* parameters[6]
    cdef Scope scope
    cdef int status
    if nbytes == 0:
        return 0
    job.target, job.source = target, source.dl.data
    enter(gpu, &scope)
    try:
        if is_dense(&source.dl, &source.layout):
            with nogil:
                status = api.copy(target, job.source, nbytes, handle)
        else:
            kernel = kernel_on(gpu)
            plan_gather(&job, source)
            parameters[:] = [
                <void*>&job.target, <void*>&job.source, <void*>&job.count, <void*>&job.word,
                <void*>&job.ndim, <void*>job.axes,
            ]
            with nogil:
                status = api.launch(
                    kernel, min((job.count + THREADS - 1) // THREADS, <int64_t>MAX_BLOCKS), 1, 1,
                    THREADS, 1, 1, 0, handle, parameters, NULL,
                )
    finally:
        leave(&scope)
    return check(status, "copy on the GPU")
