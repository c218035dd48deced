"""CuPy, through its attributes: its own DLPack export corrupts negative strides in 14.2."""

cimport cython
from libc.stdint cimport uintptr_t

from fdx.abi.dlpack cimport DLDevice, kDLCUDA
from fdx.core.dtypes cimport element_bytes, numpy_dtype_at
from fdx.core.layout cimport NEGATIVE_STRIDES, PADDED, SCATTERED, axes_tuple
from fdx.core.request cimport Request
from fdx.core.stream cimport PER_THREAD_STREAM, Stream, new_stream
from fdx.core.tensor cimport Tensor, byte_count, read_device
from fdx.frameworks.base cimport ELEMENT_ALIGNED, Framework, from_byte_strides, source_stream
from fdx.frameworks.cupy cimport private_array
from fdx.frameworks.dlpack cimport read_producer

import cupy

from fdx.errors import CudaUnavailableError, UnsupportedDeviceError
from fdx.frameworks.numpy import framework as numpy_framework

cdef object ndarray = cupy.ndarray, alloc = cupy.cuda.alloc
cdef object UnownedMemory = cupy.cuda.UnownedMemory, MemoryPointer = cupy.cuda.MemoryPointer
cdef object get_current_stream = cupy.cuda.get_current_stream
cdef object get_device = cupy.cuda.runtime.getDevice
cdef bint is_rocm = cupy.cuda.runtime.is_hip


@cython.final
cdef class CuPy(Framework):
    cdef int gpu_count
    cdef Stream last_stream

    def __init__(self):
        self.name = "cupy"
        # Its arrays carry any NumPy dtype.
        self.accepts.dtypes = (<Framework>numpy_framework).accepts.dtypes
        self.accepts.conditional_dtypes = (<Framework>numpy_framework).accepts.conditional_dtypes
        self.accepts.traits = NEGATIVE_STRIDES | PADDED
        self.accepts.gaps = self.accepts.gpu = self.accepts.strict_booleans = True
        self.accepts.gpu_alignment = ELEMENT_ALIGNED

    cdef Tensor read(self, object array, Request* request):
        if is_rocm:
            return read_producer(array, request)
        cdef Tensor tensor = (
            private_array.read_fields(array) if private_array.enabled else read_attributes(array)
        )
        tensor.ready = source_stream(self, request, tensor.dl.device.device_id)
        return tensor

    cdef bint is_native(self, object array) except -1:
        return type(array) is ndarray

    cdef int device_of(self, object array, DLDevice* out) except -1:
        if is_rocm:
            return read_device(array.__dlpack_device__(), out)
        out[0] = DLDevice(kDLCUDA, array.data.device_id)
        return 0

    cdef int check_dtype(self, Tensor tensor) except -1:
        return (<Framework>numpy_framework).check_dtype(tensor)

    cdef bint uses_cuda(self) except -1:
        return not is_rocm and (self.gpu_count > 0 or cupy.cuda.is_available())

    cdef int require_gpu(self, int device) except -1:
        if device < self.gpu_count:
            return 0
        if is_rocm:
            raise UnsupportedDeviceError("fdx cannot drive ROCm; use cupy.from_dlpack")
        try:
            self.gpu_count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise CudaUnavailableError(
                f"CuPy found no GPU ({error}); install an NVIDIA driver"
            ) from error
        if device >= self.gpu_count:
            raise UnsupportedDeviceError(f"there is no cuda:{device} for CuPy")
        return 0

    cdef int current_gpu(self) except -1:
        self.require_gpu(0)
        return get_device()

    cpdef Stream current_stream(self, int device):
        self.require_gpu(device)
        current = get_current_stream(device)
        cdef Stream last, stream
        with cython.critical_section(self):
            last = self.last_stream
        if last is not None and last.keeper is current and last.device == device:
            return last
        stream = new_stream(
            current.ptr, device, not isinstance(current, cupy.cuda.ExternalStream), current
        )
        if stream.handle != PER_THREAD_STREAM:
            with cython.critical_section(self):
                # Cython 3.2 frees an attribute's old value before it stores the new one, and
                # destroying a stream lets other threads run. So `last` keeps it until then.
                last = self.last_stream
                self.last_stream = stream
        return stream

    cdef object allocate(self, Tensor blank):
        if blank.dl.device.device_id == get_device():
            memory = alloc(byte_count(blank))
        else:
            with cupy.cuda.Device(blank.dl.device.device_id):
                memory = alloc(byte_count(blank))
        blank.dl.data = <void*><uintptr_t>memory.ptr
        return wrap(blank, memory)

    cdef object build(self, Tensor tensor, DLDevice device):
        cdef uintptr_t start = <uintptr_t>tensor.dl.data + tensor.layout.low
        block = UnownedMemory(
            start, tensor.layout.high - tensor.layout.low, tensor, device.device_id
        )
        return wrap(tensor, MemoryPointer(block, -tensor.layout.low))


cdef Tensor read_attributes(object array):
    memory = array.data
    return from_byte_strides(
        memory, <void*><uintptr_t>memory.ptr, DLDevice(kDLCUDA, memory.device_id), array.dtype,
        array.shape, array.strides, False,
    )


cdef object wrap(Tensor tensor, object memory):
    shape, strides = axes_tuple(tensor.dl.shape, tensor.dl.ndim), None
    if tensor.layout.traits & SCATTERED:
        strides = axes_tuple(tensor.dl.strides, tensor.dl.ndim, element_bytes(tensor.dl.dtype))
    dtype = numpy_dtype_at(tensor.layout.row)
    if private_array.enabled:
        return private_array.new_array(shape, dtype, memory, strides)
    return ndarray(shape, dtype, memory, strides)


framework = CuPy()
ARRAY_TYPES = (ndarray,)
