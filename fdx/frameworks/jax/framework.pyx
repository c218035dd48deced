"""JAX, whose arrays are immutable although its capsules cannot say so."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from fdx.abi.dlpack cimport DLDevice, DLManagedTensor, DLTensor, kDLCUDA
from fdx.core.capsules cimport take_capsule
from fdx.core.dtypes cimport FLOAT4_PAIR_ROW, FLOAT4_ROW, as_dtype, numpy_dtype_at, rows_named
from fdx.core.export cimport Export, export_capsule, new_export
from fdx.core.layout cimport (
    MAX_AXES, PADDED, READ_ONLY, SCATTERED, fill_row_major, on_gpu, read_axes,
)
from fdx.core.request cimport Request
from fdx.core.stream cimport ANY_STREAM, Stream, new_stream, with_writer
from fdx.core.tensor cimport Tensor, device_object, export_bare, read_device
from fdx.cuda.handover cimport guard
from fdx.frameworks.base cimport Accepts, Framework, defer, may_share
from fdx.frameworks.buffers cimport read_buffer
from fdx.frameworks.dlpack cimport producer_failure, read_producer, stream_for_producer
from fdx.host.copies cimport as_ndarray

from functools import partial

import jax
import numpy as np

from fdx.core.dtypes import FLOAT8_NAMES, NUMPY_NAMES, SUBBYTE_NAMES
from fdx.core.shortcuts import outside_transforms
from fdx.errors import (
    HiddenMeaningError, ProducerError, UnsupportedDeviceError, UnsupportedDTypeError, type_name,
)
from fdx.frameworks.jax import private_routes

cdef enum:
    MAX_SHARDINGS = 64

cdef object export_array = private_routes.export_array, put = private_routes.put
cdef object import_capsule = private_routes.import_capsule
cdef object config = jax.config, Tracer = jax.core.Tracer
cdef dict jax_devices = {}
cdef dict import_streams = {}
cdef dict gpu_shardings = {}  # By id: the GPU, and the sharding. Asking takes several microseconds.
cdef dict working_dtypes = {}
cdef dict unexported = {}  # By dtype and platform. A refusal by JAX takes as long as the copy.


@cython.final
cdef class Jax(Framework):
    cdef object concrete_type

    def __init__(self):
        self.name = "jax"
        self.accepts.copied_dtypes = rows_named(offered(SUBBYTE_NAMES))
        self.accepts.dtypes = self.accepts.copied_dtypes | rows_named(
            offered((*NUMPY_NAMES, *FLOAT8_NAMES, "bfloat16"))
        )
        self.accepts.conditional_dtypes = self.accepts.copied_dtypes | rows_named(
            ("int64", "uint64", "float64", "complex128")
        )
        self.accepts.traits = READ_ONLY | PADDED
        self.accepts.host = self.accepts.gpu = True
        self.accepts.constant = self.accepts.strict_booleans = True
        self.accepts.host_alignment, self.accepts.gpu_alignment = 64, 16

    cdef Tensor read(self, object array, Request* request):
        if not self.is_concrete(array):
            raise HiddenMeaningError(
                f"{type_name(array)} has no values of its own to export; call fdx outside jit "
                "or in jax.pure_callback, and use jax.random.key_data for a key"
            )
        if unexported and not array.is_deleted():
            reason = unexported.get((array.dtype, array.platform()))
            if reason is not None:
                return self.defer_to(np.array, array, reason)
        cdef Tensor tensor
        cdef int gpu = self.known_gpu(array)
        if gpu < 0:
            try:  # The quickest way out, but only for NumPy's own dtypes, row-major, on one CPU.
                return read_buffer(array, PyBUF_ND | PyBUF_FORMAT, False)
            except (BufferError, ValueError):
                pass
        tensor = self.read_capsule(array, gpu, request)
        tensor.layout.traits |= READ_ONLY
        return tensor

    cdef inline int known_gpu(self, object array) except -2:
        """Its GPU's index if its sharding is one that was seen on a GPU, or else -1."""
        found = gpu_shardings.get(id(array.sharding)) if gpu_shardings else None
        return -1 if found is None else (<tuple>found)[0]

    cdef Tensor read_capsule(self, object array, int gpu, Request* request):
        cdef Stream stream = None
        cdef DLDevice device = DLDevice(kDLCUDA, gpu)
        cdef bint is_view = keeps_a_view(request)
        if array.is_deleted():  # platform() would crash.
            raise ProducerError("this JAX array was deleted or donated, and has no values")
        try:
            if gpu < 0 and len(array.sharding.device_set) > 1:
                return self.defer_to(np.asarray, array, "it is sharded over several devices")
            if gpu < 0 and array.platform() != "cpu":
                read_device(array.__dlpack_device__(), &device)
                if device.device_type != kDLCUDA:
                    return read_producer(array, request)
                if len(gpu_shardings) == MAX_SHARDINGS:
                    gpu_shardings.clear()
                gpu_shardings[id(array.sharding)] = (device.device_id, array.sharding)
            if device.device_id >= 0:
                stream = stream_for_producer(request, device)
            # A copy on a GPU lets go of the export before it returns.
            lasting = is_view or stream is None
            handle = undeletable_handle(array) if lasting else array.addressable_data(0)
            capsule = export_array(handle, None if stream is None else stream.handle)
        except (RuntimeError, ValueError) as error:
            if array.dtype.name in SUBBYTE_NAMES:
                reason = f"JAX does not export {array.dtype}"
                unexported[array.dtype, array.platform()] = reason
                return self.defer_to(np.array, array, reason)
            raise producer_failure(array, error)
        cdef Tensor tensor = take_capsule(capsule)
        tensor.owner = handle
        if stream is not None and not request.dry_run:
            # A copy must let go of the array at once, or a donation would fail. So JAX's unnamed
            # streams wait for it. A view needs no such wait, since its guard holds the array.
            guard(tensor, stream if is_view else with_writer(stream, ANY_STREAM))
        return tensor

    cdef Tensor defer_to(self, object fetch, object array, str reason):
        cdef int64_t shape[MAX_AXES]
        cdef DLTensor view
        view.ndim, view.shape = read_axes(array.shape, "shape", shape), shape
        view.dtype = as_dtype(array.dtype).dl
        self.device_of(array, &view.device)
        return defer(&view, reason, partial(fetch, array))

    cdef bint is_native(self, object array) except -1:
        return self.is_concrete(array) or self.is_traced(array)

    cdef bint is_traced(self, object array) except -1:
        return type(array) is not self.concrete_type and isinstance(array, Tracer)

    cdef bint is_concrete(self, object array) except -1:
        if type(array) is not self.concrete_type:
            if type(array).__name__ != "ArrayImpl":  # Tracers and keys are jax.Array too.
                return False
            self.concrete_type = type(array)
        return True

    cdef int device_of(self, object array, DLDevice* out) except -1:
        self.require_device(array)
        return read_device(min(array.devices(), key=device_order), out)

    cdef int require_device(self, object array) except -1:
        if not self.is_concrete(array):
            raise UnsupportedDeviceError(f"{type_name(array)} is on no device")
        return 0

    cdef bint is_on(self, object array, DLDevice device) except -1:
        self.require_device(array)
        sharding = array.sharding
        if len(sharding.device_set) > 1 and device.device_id >= 0:
            return False
        if on_gpu(device) and str(sharding.memory_kind).endswith("_host"):
            return False
        return Framework.is_on(self, array, device)

    cdef int check_dtype(self, Tensor tensor) except -1:
        cdef int row = FLOAT4_ROW if tensor.layout.row == FLOAT4_PAIR_ROW else tensor.layout.row
        if tensor.dl.dtype.bits < 8:
            if not round_trips(row):
                raise UnsupportedDTypeError(f"this JAX cannot hold {tensor.dtype}; widen it first")
        elif not config.jax_enable_x64:
            raise UnsupportedDTypeError(
                f"JAX would narrow {tensor.dtype} to 32 bits; call "
                'jax.config.update("jax_enable_x64", True), or pass a 32-bit dtype='
            )
        return 0

    cpdef Stream current_stream(self, int device):
        stream = import_streams.get(device)
        if stream is None:
            handle = jax_device(DLDevice(kDLCUDA, device)).get_stream_for_external_ready_events()
            # JAX goes on to streams that it does not name. Not being durable covers them all.
            stream = import_streams[device] = new_stream(handle, device, False, None)
        return stream

    cdef object build(self, Tensor tensor, DLDevice device):
        target = jax_device(device)
        if tensor.layout.traits & PADDED or tensor.layout.size == 0:
            return put(as_ndarray(tensor, numpy_dtype_at(tensor.layout.row)), target)
        stream = self.current_stream(device.device_id).handle if on_gpu(device) else None
        cdef Export* export = export_for_jax(tensor)
        cdef DLTensor* view = &export.managed.legacy.dl_tensor
        view.device = device
        if not tensor.layout.traits & SCATTERED:
            fill_row_major(view.ndim, view.shape, view.strides)  # Also on axes of extent 1.
        return import_capsule(export_capsule(export, True), target, stream, <int>device.device_type)


cdef Export* export_for_jax(Tensor tensor) except NULL:
    """This framework as the owner means that the caller keeps the memory valid, so nothing is held.

    The deleter, which JAX runs on a thread of its own, then does not compete for the GIL.
    """
    if type(tensor.owner) is not Jax:
        return export_bare(tensor, 0, True)
    cdef Export* export = new_export(None, &tensor.dl, 0, True)
    export.managed.legacy.deleter = free_export
    return export


cdef void free_export(DLManagedTensor* managed) noexcept nogil:
    free(managed)


cdef bint keeps_a_view(Request* request) noexcept:
    cdef Accepts* accepts = &(<Framework>request.consumer).accepts
    return may_share(request) and (request.allow_readonly or accepts.traits & READ_ONLY)


cdef object undeletable_handle(object array):
    """Another array for the same buffer. JAX aborts if it loses the last one during an export.

    Programs free memory by deleting all of jax.live_arrays(). The array's first shard is theirs to
    delete as well, so this is that shard's own.
    """
    handle = array.addressable_data(0).addressable_data(0)
    handle.delete = leave_alone
    return handle


def leave_alone():
    pass


cdef bint round_trips(int row) except -1:
    """JAX names some sub-byte types that its backends cannot hold, or give back altered."""
    if row not in working_dtypes:
        working_dtypes[row] = outside_transforms(partial(keeps_values, numpy_dtype_at(row)))
    return working_dtypes[row]


def keeps_values(dtype):
    values = np.array([1, 0, 1], np.uint8).view(dtype)
    try:
        return np.asarray(put(values, jax.local_devices()[0]).copy()).tobytes() == values.tobytes()
    except (RuntimeError, TypeError, ValueError):
        return False


def device_order(device):
    return device.id


cdef set offered(tuple names):
    return {name for name in names if hasattr(jax.numpy, name)}


cdef object jax_device(DLDevice device):
    key = (<int>device.device_type, device.device_id)
    if key not in jax_devices:
        try:
            candidates = jax.local_devices(backend="cuda" if on_gpu(device) else "cpu")
        except RuntimeError:
            candidates = []
        for candidate in candidates:
            jax_devices[<int>device.device_type, candidate.local_hardware_id or 0] = candidate
        if key not in jax_devices:
            raise UnsupportedDeviceError(
                f"JAX has no device for {device_object(device)}; install its backend, check "
                "JAX_PLATFORMS, or pass another device="
            )
    return jax_devices[key]


framework = Jax()
ARRAY_TYPES = (jax.Array, jax.core.Tracer)
