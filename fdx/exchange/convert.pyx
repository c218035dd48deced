"""One conversion from end to end: read, choose a route, copy or order, build."""

from cpython.ref cimport PyObject

from fdx.abi.dlpack cimport kDLCPU
from fdx.core.attachment cimport Deferred
from fdx.core.filling cimport view_of
from fdx.core.layout cimport (
    COPIED, DEFERRED, DESCRIBED, HANDED, NUMPY_ONLY, READ_ONLY, is_addressable, on_gpu, on_host,
)
from fdx.core.request cimport ALWAYS, IF_NEEDED, NEVER, NO_DEVICE, Request
from fdx.core.stream cimport Stream, same_stream
from fdx.core.tensor cimport Tensor, device_object
from fdx.cuda.handover cimport hand_over, hand_to_host
from fdx.exchange.copying cimport deliver_copy
from fdx.exchange.deliveries cimport SHARE, new_delivery, submit
from fdx.exchange.route cimport ASKED, Route, choose_route
from fdx.frameworks.base cimport Framework, Reader, requested_stream
from fdx.frameworks.dispatch cimport reader_for
from fdx.frameworks.dlpack cimport copy_through_producer
from fdx.host.subbyte cimport paired_view

import numpy as np

from fdx.errors import BadArgumentError, StreamError


cdef int read_copy_mode(object copy, Request* request) except -1:
    if copy is not True and copy is not False and not isinstance(copy, np.bool_):
        raise BadArgumentError(f"copy is {copy!r}; it must be True, False or None")
    request.copy = ALWAYS if copy else NEVER
    return 0


cdef int read_stream_argument(object stream, Request* request) except -1:
    if isinstance(stream, (int, np.integer)) and stream == -1:
        request.unordered = True
    else:
        request.stream = <PyObject*>stream
    return 0


cdef bint is_already_there(object array, Reader reader, Request* request) except -1:
    """Then the array is its own result, with its autograd graph, sharding or lazy bits intact."""
    if <PyObject*>reader != request.consumer or not (<Framework>reader).is_native(array):
        return False
    if request.copy == ALWAYS and not (<Framework>reader).is_traced(array):
        if request.device.device_type == NO_DEVICE and (<Framework>reader).accepts.constant:
            (<Framework>reader).device_of(array, &request.device)  # JAX has several CPU devices.
        return False
    if request.device.device_type == NO_DEVICE:
        return True
    return (<Framework>reader).is_on(array, request.device)


cdef object convert(object array, Request* request):
    cdef Reader reader = reader_for(array)
    if <PyObject*>reader == request.consumer and is_already_there(array, reader, request):
        return array
    cdef Tensor tensor = read_array(array, reader, request)
    if tensor.layout.traits & (DESCRIBED | HANDED | NUMPY_ONLY):
        return finish(tensor, request)
    return deliver(tensor, request)


cdef object finish(Tensor tensor, Request* request):
    """All that follows the read."""
    cdef Request alone
    cdef Route route
    if tensor.layout.traits & DESCRIBED:
        alone = request[0]
        alone.batch = NULL  # It goes on to use the results for its buffers.
        return tensor.attached.meaning.keep(tensor, &alone)
    if tensor.layout.traits & NUMPY_ONLY:
        choose_route(tensor, request, &route)
        order = "C" if request.row_major else "K"
        return np.array(tensor.owner, copy=route.causes != 0, order=order)
    if tensor.layout.traits & HANDED and (<Framework>request.consumer).accepts.constant:
        return give_away(tensor, request)
    return deliver(tensor, request)


cdef object give_away(Tensor output, Request* request):
    """Once a constant array shares an output, nothing that fdx makes from it may write to it."""
    cdef Route route
    choose_route(output, request, &route)
    array = deliver_with_care(output, request, &route)
    if not route.causes and request.copy != NEVER:
        output.layout.traits = output.layout.traits & ~HANDED | READ_ONLY
    return array


cdef inline object deliver(Tensor tensor, Request* request):
    cdef Route route
    choose_route(tensor, request, &route)
    if (
        route.causes or route.pair_up or request.stream != NULL or tensor.ready is not None
        or route.device.device_type != kDLCPU or tensor.dl.device.device_type != kDLCPU
    ):
        return deliver_with_care(tensor, request, &route)
    return build(tensor, request, &route)


cdef inline object build(Tensor tensor, Request* request, Route* route):
    if route.on_write:
        return (<Framework>request.consumer).build_copy_on_write(tensor, route.device)
    return (<Framework>request.consumer).build(tensor, route.device)


cdef object deliver_with_care(Tensor tensor, Request* request, Route* route):
    cdef Stream stream
    if request.stream != NULL and route.device.device_type == kDLCPU:
        raise StreamError(
            f"stream is {<object>request.stream!r}, and {device_object(route.device)} has no "
            "streams; pass None"
        )
    if route.causes & DEFERRED:
        return deliver_computed(tensor.deferred, request, route)
    if not is_addressable(tensor.dl.device):
        if route.causes:
            tensor = copy_through_producer(tensor, request, route.device)
        if on_host(route.device):
            return deliver_made(tensor, request, route)
        return (<Framework>request.consumer).build(tensor, route.device)
    if route.pair_up:
        tensor = paired_view(tensor)
    if route.causes:
        return deliver_copy(tensor, request, route)
    if on_gpu(route.device) or request.stream != NULL:
        stream = requested_stream(request, route.device.device_id)
        if stream is not None and request.batch != NULL and on_gpu(route.device):
            if tensor.ready is None or not same_stream(tensor.ready, stream):
                return submit(new_delivery(SHARE, tensor, None, stream), request, route.device)
        if stream is not None:
            tensor = hand_over(tensor, stream) if on_gpu(route.device) else hand_to_host(tensor)
    elif not request.unordered:
        tensor = hand_to_host(tensor)
    elif tensor.ready is not None:
        tensor = view_of(tensor)
        tensor.ready = None
    return build(tensor, request, route)


cdef object deliver_computed(Deferred deferred, Request* request, Route* route):
    if deferred.described is None:  # Its library makes an array of any layout, so that is routed.
        array = deferred.compute()
        return deliver_made(reader_for(array).read(array, request), request, route)
    cdef Request routed = request[0]
    routed.device, routed.batch = route.device, NULL
    array = (<Tensor>deferred.described).attached.meaning.compute(deferred.described, &routed)
    if type(array) is not Tensor:
        return array
    route.causes &= ~(DEFERRED | ASKED)  # The route was chosen for the layout that it now has.
    return deliver_with_care(array, request, route)


cdef object deliver_made(Tensor made, Request* request, Route* route):
    """Deliver a copy that the source's library made, without copying again if it will do."""
    cdef Request rest = request[0]
    rest.device = route.device
    if not made.layout.traits & READ_ONLY:  # Otherwise the library has kept it for itself.
        rest.copy = IF_NEEDED
    made.layout.traits |= COPIED
    return deliver(made, &rest)
