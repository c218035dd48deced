"""The values of a described Tensor, in new memory on its own device."""

from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU, kDLCUDA
from fdx.core.dtypes cimport DType, dtype_of, element_bytes
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport COPIED, DESCRIBED, MAX_AXES, SCATTERED, on_gpu, same_device
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, device_object
from fdx.cuda.handover cimport hand_over, hand_to_host
from fdx.cuda.snapshots cimport hold_back_writers
from fdx.cuda.streams cimport work_stream
from fdx.formats.binding cimport AXES, Binding, Format
from fdx.formats.decode.decoding cimport convert_strided, gather_rows
from fdx.frameworks.base cimport Framework, allocate_for, requested_stream
from fdx.host.copies cimport allocate_host

from fdx import formats
from fdx.exchange.calls import from_dlpack
from fdx.formats.buffer_views import buffer_of, decoded_dtype


cdef object values_of(Binding binding, Tensor tensor, DType dtype, Request* request):
    cdef Format format = binding.format
    cdef int64_t shape[AXES]
    cdef Stream stream = decoding_stream(tensor, request)
    cdef int token_axis
    memcpy(shape, binding.lengths, sizeof(shape))
    if format.pages is not None:
        token_axis = format.pages.seq_axis + 1
        shape[token_axis] = format.pages.live_length(shape[token_axis])
    cdef Tensor out = blank(tensor, dtype, format.ndim, shape, format.transposed)
    array = allocate(out, stream, request)
    if out.layout.size:
        held = ready_buffers(tensor, format, stream)
        if format.pages is None:
            format.decoder.run(out, held, NULL, stream)
        else:
            format.pages.gather(out, stream)
        if stream is not None:
            hold_back_writers(held, stream)
    return out if array is None else array


cdef Tensor pick_rows(Tensor tensor, Binding binding, bytearray rows):
    """A copy of the rows that these uint32 name. `binding` is None for a plain Tensor."""
    cdef Format format = None if binding is None else binding.format
    cdef int ndim = tensor.dl.ndim if format is None else format.ndim
    cdef int64_t shape[MAX_AXES]
    cdef Stream stream = decoding_stream(tensor, NULL)
    cdef const void* listed = <char*>rows
    cdef const int64_t* lengths = tensor.dl.shape if format is None else &binding.lengths[0]
    memcpy(shape, lengths, ndim * sizeof(int64_t))
    shape[0] = len(rows) // sizeof(uint32_t)
    cdef Tensor out = blank(
        tensor, dtype_of(tensor.dl.dtype) if format is None else format.dtype, ndim, shape,
        format is not None and format.transposed and ndim > 2,
    )
    allocate(out, stream, NULL)
    if not out.layout.size:
        return out
    held = ready_buffers(tensor, format, stream)
    if stream is not None:
        on_device = hand_over(from_dlpack(rows, device=device_object(out.dl.device)), stream)
        listed = (<Tensor>on_device).dl.data
    if format is None:
        gather_rows(out, held[0], <const uint32_t*>listed, stream)
    else:
        format.decoder.run(out, held, <const uint32_t*>listed, stream)
    if stream is not None:
        hold_back_writers(held, stream)
    return out


cdef list ready_buffers(Tensor tensor, Format format, Stream stream):
    """The caller holds these until the work is queued: then their guards wait for it."""
    held = [make_ready(tensor, stream)]
    for index in range(1, 1 if format is None else len(format.buffers)):
        held.append(make_ready(format.buffers[index], stream))
    return held


cdef DLDevice result_device(Tensor source) noexcept:
    if on_gpu(source.dl.device):
        return DLDevice(kDLCUDA, source.dl.device.device_id)
    return DLDevice(kDLCPU, 0)


cdef Framework gpu_consumer(Tensor source, Request* request):
    """The consumer, if it takes the values on the GPU where they are made."""
    if request != NULL and same_device(request.device, result_device(source)):
        return <Framework>request.consumer
    return None


cdef Stream decoding_stream(Tensor source, Request* request):
    """None on the host."""
    cdef int device = source.dl.device.device_id
    if not on_gpu(source.dl.device):
        return None
    wanted = None if gpu_consumer(source, request) is None else requested_stream(request, device)
    return work_stream(wanted, source.ready, device)


cdef inline Tensor make_ready(Tensor buffer, Stream stream):
    return hand_to_host(buffer) if stream is None else hand_over(buffer, stream)


cdef Tensor blank(Tensor source, DType dtype, int ndim, int64_t* shape, bint transposed):
    """A dense result with no memory yet. A transposed one keeps the order of its source."""
    cdef Tensor out = new_tensor(None)
    cdef DLTensor view = DLTensor(<void*>out, result_device(source), ndim, dtype.dl, shape, NULL, 0)
    fill_tensor(out, &view, COPIED)
    if transposed:
        swap_last_strides(out)
    return out


cdef void swap_last_strides(Tensor dense) noexcept:
    cdef int64_t* shape = dense.dl.shape + dense.dl.ndim - 2
    cdef int64_t* strides = dense.dl.strides + dense.dl.ndim - 2
    if dense.layout.size:
        strides[0], strides[1] = 1, shape[0]
        if shape[0] > 1 and shape[1] > 1:
            dense.layout.traits |= SCATTERED


cdef object allocate(Tensor out, Stream stream, Request* request):
    """Give `out` memory. Return the consumer's own array, if that is where the memory is."""
    if stream is None:
        allocate_host(out)
        return None
    return allocate_for(gpu_consumer(out, request), out, stream)


def decode(Tensor tensor, dtype):
    cdef DType wanted = None if dtype is None else decoded_dtype(dtype)
    cdef Binding binding
    if not tensor.layout.traits & DESCRIBED and tensor.dl.dtype.bits < 8:
        tensor = describe_subbyte(tensor)
    if tensor.layout.traits & DESCRIBED:
        binding = <Binding>tensor.attached.meaning
        if binding.format.decoder is not None or binding.format.pages is not None:
            binding.require_values()
            return values_of(binding, tensor, wanted or binding.format.dtype, NULL)
        tensor = binding.for_blind(tensor)
    if wanted is None or wanted.row == tensor.layout.row:
        return from_dlpack(tensor, copy=True)
    tensor = buffer_of(tensor)
    if <uintptr_t>tensor.dl.data % element_bytes(tensor.dl.dtype):
        tensor = from_dlpack(tensor, copy=True)
    cdef Stream stream = decoding_stream(tensor, NULL)
    cdef Tensor out = blank(tensor, wanted, tensor.dl.ndim, tensor.dl.shape, False)
    allocate(out, stream, NULL)
    if out.layout.size:
        tensor = make_ready(tensor, stream)
        convert_strided(out, tensor, stream)
        if stream is not None:
            hold_back_writers([tensor], stream)
    return out


cdef Tensor describe_subbyte(Tensor tensor, object copy=None):
    """FDX has no sub-byte base, so such a tensor travels as described bytes."""
    cdef bint gaps = tensor.layout.traits & SCATTERED
    if gaps and copy is not False:
        tensor = from_dlpack(tensor, copy=True)
    cdef Tensor result = formats.packed(tensor)
    if gaps and copy is not False:
        result.layout.traits |= COPIED
    return result
