"""What a reader and a builder are, and the pieces that several of them share."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t

from fdx.abi.dlpack cimport DLDevice, DLTensor, kDLCUDA
from fdx.core.attachment cimport Deferred
from fdx.core.dtypes cimport has_row, read_numpy_dtype
from fdx.core.filling cimport fill_tensor, read_geometry
from fdx.core.layout cimport (
    BYTE_STRIDES, DEFERRED, MAX_AXES, PADDED, READ_ONLY, SWAPPED, same_device,
)
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor
from fdx.cuda cimport driver
from fdx.cuda.memory cimport allocate_gpu
from fdx.cuda.streams cimport read_stream

cnp.import_array()


cdef class Reader:
    """Turns the arrays of some types into Tensors."""

    cdef Tensor read(self, object array, Request* request):
        raise NotImplementedError

    cdef int note_write(self, object array) except -1:
        """Tell the array's library that a kernel is about to write to it."""
        return 0


cdef class Framework(Reader):
    """A reader that can also build arrays of its type."""

    def __cinit__(self):
        self.is_framework = True

    cdef bint is_native(self, object array) except -1:
        """Whether an array that this framework reads is already what it would build."""
        return False

    cdef bint is_traced(self, object array) except -1:
        """Whether any object is one of this framework's tracers, which are on no device."""
        return False

    cdef int device_of(self, object array, DLDevice* out) except -1:
        raise NotImplementedError

    cdef bint is_on(self, object array, DLDevice device) except -1:
        """Whether all of a native array is on the device. An index of -1 stands for any GPU."""
        cdef DLDevice found
        self.device_of(array, &found)
        return found.device_type == kDLCUDA if device.device_id < 0 else same_device(found, device)

    cdef int check_dtype(self, Tensor tensor) except -1:
        """Raise if one of the conditional dtypes is not available now."""
        return 0

    cdef bint uses_cuda(self) except -1:
        """Whether the program has used the framework on a GPU, so that it has current streams."""
        return False

    cdef int current_gpu(self) except -1:
        return driver.current_gpu()

    cpdef Stream current_stream(self, int device):
        """The stream on which the framework would use a new array; None for no preference."""
        return None

    cdef bint is_observed(self) except -1:
        """Whether a transform or a mode would intercept the allocator of its exchange table."""
        return False

    cdef object allocate(self, Tensor blank):
        """Give a blank tensor GPU memory, and return the array that owns it.

        A copy in the framework's own memory follows its allocator's rules for streams and graphs.
        None means that it has no allocator for fdx to use.
        """
        return None

    cdef object build(self, Tensor tensor, DLDevice device):
        """Wrap a tensor that `accepts` allows, calling its device `device`."""
        raise NotImplementedError

    cdef object build_copy_on_write(self, Tensor tensor, DLDevice device):
        raise NotImplementedError


cdef Stream requested_stream(Request* request, int device):
    """The stream on which the caller wants the data, or None if it has no preference."""
    if request.unordered:
        return None
    if request.stream != NULL:
        return read_stream(<object>request.stream, device)
    return (<Framework>request.consumer).current_stream(device)


cdef object allocate_from(Framework consumer, Tensor blank):
    """Give a blank tensor the consumer's GPU memory, and return its array; or None."""
    if consumer is not None and has_row(consumer.accepts.dtypes, blank.layout.row):
        blank.owner = consumer.allocate(blank)
    return blank.owner


cdef object allocate_for(Framework consumer, Tensor blank, Stream stream):
    """allocate_from, or else memory of fdx's own."""
    array = allocate_from(consumer, blank)
    if array is None:
        allocate_gpu(blank, stream)
    return array


cdef Tensor defer(const DLTensor* view, str reason, object compute):
    """A tensor with the dtype, shape and device of `view`, but no memory that may be read."""
    cdef Deferred deferred = Deferred.__new__(Deferred)
    cdef Tensor tensor = new_tensor(None)
    cdef DLTensor stand_in = view[0]
    deferred.reason, deferred.compute = reason, compute
    stand_in.data, stand_in.strides, stand_in.byte_offset = <void*>tensor, NULL, 0
    fill_tensor(tensor, &stand_in, DEFERRED | (PADDED if view.dtype.lanes == 1 else 0))
    tensor.deferred = deferred
    return tensor


cdef Tensor from_byte_strides(
    object owner, void* data, DLDevice device, object descr, object shape, object strides,
    bint readonly,
):
    """Describe an array in NumPy's terms. Strides of None mean row-major."""
    cdef int64_t axes[2 * MAX_AXES]
    cdef DLTensor view
    view.data, view.device, view.byte_offset = data, device, 0
    read_geometry(shape, strides, &view, axes)
    return fill_in_bytes(new_tensor(owner), &view, descr, READ_ONLY if readonly else 0)


cdef Tensor fill_in_bytes(Tensor tensor, DLTensor* view, object descr, uint32_t traits):
    """fill_tensor() for a view that lacks its dtype, and whose strides count bytes."""
    read_numpy_dtype(descr, &view.dtype)
    traits |= PADDED | (0 if view.strides == NULL else BYTE_STRIDES)
    if not cnp.PyArray_ISNBO((<cnp.dtype>descr).byteorder):
        traits |= SWAPPED
    fill_tensor(tensor, view, traits)
    return tensor
