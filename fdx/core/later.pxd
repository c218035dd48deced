# All that the first layers need from later ones. fdx/wiring.pyx implements it.
cdef class LaterLayers:
    # The DeviceInfo of each GPU, by ordinal.
    cdef list visible_gpus(self)
    # The current Stream of each framework that this process uses on the GPU.
    cdef list current_streams(self, int device)
    # The capsule with the C API's table, for the module name that compiled extensions import.
    cdef object c_api(self)

    # The rest serve the Tensor methods of those names. `tensor` is a Tensor.
    cdef object prepare_export(self, tensor, bint legacy, device, copy, stream)  # __dlpack__
    cdef object interface_stream(self, tensor)  # __cuda_array_interface__
    cdef object to_numpy(self, tensor, copy)  # __array__
    cdef object origin(self, tensor)
    cdef object with_backend(self, tensor, backend)
    cdef object export(self, tensor, accept, stream, copy)
    cdef object decode(self, tensor, dtype)
    cdef object rows(self, tensor, key)  # __getitem__
    cdef object reduce(self, tensor, protocol)
    cdef object deep_copy(self, tensor)


cdef LaterLayers later()
cdef void connect(LaterLayers implementation) noexcept
