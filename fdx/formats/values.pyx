"""The values of a described Tensor, in new memory on its own device."""

from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCPU, kDLCUDA
from fdx.core.description cimport describe
from fdx.core.dtypes cimport DType, element_bytes
from fdx.core.host cimport allocate_host
from fdx.core.layout cimport COPIED, DESCRIBED, SCATTERED, on_gpu, same_device
from fdx.core.lifetime cimport new_tensor
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.handover cimport hand_over, hand_to_host, own_stream
from fdx.cuda.memory cimport allocate_gpu
from fdx.cuda.snapshots cimport hold_back_writers
from fdx.formats.binding cimport AXES, Binding, Format
from fdx.formats.decoding cimport convert_strided
from fdx.frameworks.base cimport Framework, Request, requested_stream

from fdx import formats
from fdx.exchange.calls import from_dlpack
from fdx.formats.views import buffer_of, decoded_dtype


cdef object values_of(Binding binding, Tensor tensor, DType dtype, Request* request):
    cdef Format format = binding.format
    cdef int64_t shape[AXES]
    cdef Stream stream = work_stream(tensor, request)
    cdef int token_axis
    memcpy(shape, binding.lengths, sizeof(shape))
    if format.pages is not None:
        token_axis = format.pages.seq_axis + 1
        shape[token_axis] = format.pages.live_length(shape[token_axis])
    cdef Tensor out = blank(tensor, dtype, format.ndim, shape, format.transposed)
    array = allocate(out, stream, request)
    if out.layout.size:
        # Held until the work is queued: then their guards wait for it.
        held = []
        for buffer in (tensor, *format.buffers[1:]):
            held.append(make_ready(buffer, stream))
        if format.pages is None:
            format.decoder.run(out, stream)
        else:
            format.pages.gather(out, stream)
        if stream is not None:
            hold_back_writers(held, stream)
    return out if array is None else array


cdef DLDevice result_device(Tensor source) noexcept:
    if on_gpu(source.dl.device):
        return DLDevice(kDLCUDA, source.dl.device.device_id)
    return DLDevice(kDLCPU, 0)


cdef inline bint stays_on_gpu(Tensor source, Request* request) noexcept:
    return request != NULL and same_device(request.device, result_device(source))


cdef Stream work_stream(Tensor source, Request* request):
    """None on the host. On a GPU, the consumer's stream, or else the data's own."""
    cdef int device = source.dl.device.device_id
    cdef Stream stream = None
    if not on_gpu(source.dl.device):
        return None
    if stays_on_gpu(source, request):
        stream = requested_stream(request, device)
    return stream or own_stream(source)


cdef inline Tensor make_ready(Tensor buffer, Stream stream):
    return hand_to_host(buffer) if stream is None else hand_over(buffer, stream)


cdef Tensor blank(Tensor source, DType dtype, int ndim, int64_t* shape, bint transposed):
    """A dense result with no memory yet. A transposed one keeps the order of its source."""
    cdef Tensor out = new_tensor(None)
    cdef DLTensor view = DLTensor(<void*>out, result_device(source), ndim, dtype.dl, shape, NULL, 0)
    describe(out, &view, COPIED)
    if transposed and out.layout.size:
        out.dl.strides[ndim - 2], out.dl.strides[ndim - 1] = 1, shape[ndim - 2]
        if shape[ndim - 2] > 1 and shape[ndim - 1] > 1:
            out.layout.traits |= SCATTERED
    return out


cdef object allocate(Tensor out, Stream stream, Request* request):
    """Give `out` memory. Return the consumer's own array, if that is where the memory is."""
    if stream is None:
        allocate_host(out)
        return None
    if stays_on_gpu(out, request):
        out.owner = (<Framework>request.consumer).allocate(out)
    if out.owner is not None:
        return out.owner
    allocate_gpu(out, stream)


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
    cdef Stream stream = work_stream(tensor, NULL)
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
