"""Running a Program on torch tensors, below autograd."""

from fdx.abi.dlpack cimport DLDevice, kDLCPU, kDLCUDA
from fdx.core.filling cimport view_of
from fdx.core.layout cimport HANDED, READ_ONLY, SCATTERED, on_host, same_device
from fdx.core.request cimport ALWAYS, Request
from fdx.core.stream cimport Stream
from fdx.core.tensor cimport Tensor, device_object
from fdx.cuda.streams cimport order
from fdx.exchange.convert cimport convert, finish, start_request
from fdx.exchange.route cimport Route, choose_route
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport load_framework
from fdx.functions.current_streams cimport refuse_capture, switch_back, switch_to
from fdx.functions.returned cimport is_unshared, read_result

from fdx.errors import UnsupportedDeviceError

cdef Framework torch = load_framework("torch"), native = load_framework("fdx")
cdef DLDevice HOST = DLDevice(kDLCPU, 0)


def run_jax(compiled, tensors):
    """`compiled` gives the executable for a device.

    Nothing is copied. JAX reads torch's memory, and the results are buffers that only torch holds.
    To take them, the host or torch's stream waits for the whole executable, so whatever torch then
    does to an argument comes after it.
    """
    cdef Framework jax = load_framework("jax")
    cdef DLDevice device = common_device(tensors)
    cdef Stream stream = caller_stream(device)
    cdef Request request
    cdef Route route
    cdef Tensor tensor
    cdef list read = [], arrays = [], results = []
    start_request(&request, jax, None, None)
    request.device, request.for_one_call, request.source_is_ours = device, True, True
    for array in tensors:
        tensor = torch.read(array, &request)
        if stream is not None and tensor.layout.traits & SCATTERED:
            tensor = torch.read(array.contiguous(), &request)  # This copy needs no ordering.
        # As with a kernel's output, nothing writes to it while JAX has it.
        tensor.layout.traits = tensor.layout.traits & ~READ_ONLY | HANDED
        read.append(tensor)
    if stream is not None:
        order(stream, jax.current_stream(device.device_id), device.device_id)
    for tensor in read:
        choose_route(tensor, &request, &route)
        if route.causes or route.pair_up or stream is None and tensor.ready is not None:
            arrays.append(finish(tensor, &request))
        else:
            arrays.append(jax.build(tensor if stream is None else unowned(tensor, jax), device))

    start_request(&request, torch, None, None)
    request.allow_readonly = True
    for array in compiled(device_object(device))(*arrays):
        results.append(convert(array, &request))
    return tuple(results)


cdef Tensor unowned(Tensor tensor, Framework jax):
    """torch can reuse GPU memory only after its stream has waited, so JAX need not hold it.

    JAX would let go at a moment of its own, and torch's CUDA graphs need a fixed one.
    """
    cdef Tensor view = view_of(tensor)
    view.owner = jax
    return view


def run_opaque(program, tensors):
    """The function gets read-only arguments, or copies if its library has no such thing."""
    cdef Framework library = native if program.takes == "tensor" else load_framework(program.takes)
    cdef DLDevice device = common_device(tensors)
    cdef Stream stream = caller_stream(device), own = None
    cdef Request request
    cdef Tensor tensor
    cdef list arrays = [], values, results = []
    if stream is not None:
        own = switch_to(library, stream)
    try:
        start_request(&request, library, None, None)
        request.source_is_ours = True
        if stream is not None and library.accepts.gpu:
            request.device = device
        for array in tensors:
            tensor = torch.read(array, &request)
            tensor.layout.traits |= READ_ONLY
            arrays.append(finish(tensor, &request))
        values = program.run(*arrays)
        for index in range(len(values)):
            results.append(take_result(program, values, index, device))
    finally:
        switch_back(library, stream, own)
    return tuple(results)


cdef object take_result(object program, list values, Py_ssize_t index, DLDevice device):
    """A row-major torch tensor, whose memory nothing else can reach."""
    cdef Request request
    cdef bint is_ours = is_unshared(values, index)
    start_request(&request, native, None, None)
    cdef Tensor tensor = read_result(program, values[index], index, &request)
    start_request(&request, torch, None, None)
    request.device, request.row_major = device, True
    if not is_ours:
        request.copy = ALWAYS
    return convert(tensor, &request)


cdef DLDevice common_device(object tensors) except *:
    """As in torch's own operators, a CPU tensor without axes can stand beside any other."""
    cdef DLDevice device = HOST, found
    cdef bint is_chosen = False
    for array in tensors:
        torch.device_of(array, &found)
        if on_host(found) and array.ndim == 0:
            continue
        if is_chosen and not same_device(found, device):
            raise UnsupportedDeviceError(
                f"the arguments are on {device_object(device)} and on {device_object(found)}; "
                "move them to one device"
            )
        device, is_chosen = found, True
    if device.device_type not in (kDLCPU, kDLCUDA):
        raise UnsupportedDeviceError(
            f"fdx calls functions on cpu and cuda, and the arguments are on {device_object(device)}"
        )
    return device


cdef Stream caller_stream(DLDevice device):
    if device.device_type == kDLCPU:
        return None
    cdef Stream stream = torch.current_stream(device.device_id)
    refuse_capture(stream)
    return stream
