from cpython.ref cimport PyObject
from libc.string cimport memcmp

from fdx.abi.api cimport FDXNeeds
from fdx.abi.dlpack cimport DLDataType, DLDevice, DLTensor
from fdx.core.layout cimport Layout, on_gpu, on_host, same_device
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.streams cimport work_stream


cdef Tensor admit(object array, const FDXNeeds* needs, bint for_one_call, PyObject* sibling)
cdef bint fits(const DLTensor* view, const Layout* layout, const FDXNeeds* needs) noexcept
cdef Tensor move_to(Tensor tensor, const FDXNeeds* needs, DLDevice device, str whose)
cdef Tensor order_on(Tensor tensor, Stream stream)
cdef int name_argument(object error, const FDXNeeds* needs) except -1


cdef inline Stream kernel_stream(Tensor leader):
    """An admitted tensor's stream was named or checked within this call."""
    return work_stream(leader.ready, None, leader.dl.device.device_id)


cdef inline bint same_dtype(DLDataType a, DLDataType b) noexcept nogil:
    return memcmp(&a, &b, sizeof(DLDataType)) == 0


cdef inline bint same_place(DLDevice a, DLDevice b) noexcept nogil:
    """Whether one kernel can reach both, though they may be pinned or managed."""
    return (
        same_device(a, b) or on_host(a) and on_host(b)
        or on_gpu(a) and on_gpu(b) and a.device_id == b.device_id
    )
