"""torch's GPUs, and its current stream on each."""

from libc.stdint cimport uintptr_t

from fdx.abi.dlpack cimport DLPackExchangeAPI, kDLCUDA
from fdx.core.stream cimport LEGACY_STREAM, Stream, new_stream
from fdx.cuda.streams cimport order
from fdx.frameworks.dlpack cimport find_table

import torch

from fdx.errors import UnsupportedDeviceError

has_cuda = torch.version.cuda is not None
cdef DLPackExchangeAPI* table = find_table(torch.Tensor)
cdef dict gpu_devices = {}
cdef dict pooled_streams = {}
cdef Stream last_stream = None


cdef object gpu_device(int index):
    """It starts torch's CUDA, which the exchange table does not: its tensors would be unusable."""
    if index not in gpu_devices:
        if not (has_cuda and torch.cuda.is_available()):
            raise UnsupportedDeviceError(
                f'torch {torch.__version__} cannot use CUDA here; pass device="cpu"'
            )
        torch.cuda.init()
        if index >= torch.cuda.device_count():
            raise UnsupportedDeviceError(f"there is no cuda:{index} for torch")
        gpu_devices[index] = torch.device("cuda", index)
    return gpu_devices[index]


cdef int current_gpu() except -1:
    gpu_device(0)
    return torch._C._cuda_getDevice()  # All that torch.cuda.current_device has left to do.


cdef Stream current_stream(int device):
    global last_stream
    cdef void* pointer = NULL
    cdef Stream stream = last_stream
    if stream is None or stream.device != device:
        gpu_device(device)
    if table != NULL:
        table.current_work_stream(kDLCUDA, device, &pointer)
        if stream is not None and stream.device == device:
            if stream.handle == (<uintptr_t>pointer or LEGACY_STREAM):
                return stream
        stream = pooled_streams.get((device, <uintptr_t>pointer))
        if stream is not None:
            last_stream = stream
            return stream
    current = torch.cuda.current_stream(device)
    handle = current.cuda_stream
    # torch never destroys its own streams. An external one has its handle as its id.
    if handle and current.stream_id == handle:
        return new_stream(handle, device, False, None)
    return pooled_streams.setdefault((device, handle), new_stream(handle, device, True, None))


cdef Stream stream_after_all_gpus(bint dry_run):
    """The current stream, once it waits for those of the other GPUs that are in use."""
    cdef Stream stream = current_stream(current_gpu())
    for other in range(0 if dry_run else torch.cuda.device_count()):
        if other != stream.device and torch._C._cuda_hasPrimaryContext(other):
            order(current_stream(other), stream, other)
    return stream
