# All that the first layers need from later ones. fdx/wiring.pyx fills it in.
cdef struct LaterLayers:
    # The DeviceInfo of each GPU, by ordinal.
    list (*visible_gpus)()
    # The current Stream of each framework that this process uses on the GPU.
    list (*current_streams)(int device)
    # The capsule with the C API's table, for the module name that compiled extensions import.
    object (*c_api)()

    # The rest serve the Tensor methods of those names. Tensor's module imports this one, so
    # `tensor` cannot be declared as what it is.
    object (*prepare_export)(tensor, bint legacy, device, copy, stream)  # __dlpack__
    object (*interface_stream)(tensor)  # __cuda_array_interface__
    object (*to_numpy)(tensor, copy)  # __array__
    object (*origin)(tensor)
    object (*with_backend)(tensor, backend)
    object (*export)(tensor, accept, stream, copy)
    object (*decode)(tensor, dtype)
    object (*index)(tensor, key)  # __getitem__
    object (*reshape)(tensor, tuple shape)
    object (*transpose)(tensor, tuple axes)
    object (*reduce)(tensor, protocol)
    object (*deep_copy)(tensor)


cdef LaterLayers* later() noexcept
