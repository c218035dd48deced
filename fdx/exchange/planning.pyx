"""What a conversion would do, without doing it."""

from fdx.core.layout cimport COPIED, on_gpu
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.exchange.convert cimport is_already_there, start_request
from fdx.exchange.route cimport Route, choose_route, explain_route
from fdx.frameworks.base cimport Framework, Reader
from fdx.frameworks.dispatch cimport reader_for, target_named

from collections import namedtuple

from fdx.capability.levels import SupportLevel
from fdx.errors import ExchangeError

Plan = namedtuple("Plan", ("level", "reason"), module=__name__)
Plan.__doc__ = "Whether a conversion shares, copies or refuses, and why."


def plan(x, target, /, *, copy=None, device=None, bint allow_readonly=False):
    """The Plan for converting `x` to "numpy", "torch", "cupy", "jax" or "fdx"."""
    cdef Request request
    cdef Route route
    cdef Tensor tensor
    cdef Framework consumer = target_named(target)
    cdef Reader reader = reader_for(x)
    start_request(&request, consumer, copy, device)
    request.allow_readonly, request.dry_run = allow_readonly, True
    request.keep_meaning = consumer.name == "fdx"
    try:
        if is_already_there(x, reader, &request):
            return Plan(SupportLevel.NATIVE, f"it is a {consumer.name} array already")
        tensor = reader.read(x, &request)
        choose_route(tensor, &request, &route)
        if on_gpu(route.device):
            consumer.current_stream(route.device.device_id)  # Refuses a GPU that it cannot use.
    except ExchangeError as error:
        return Plan(SupportLevel.UNSUPPORTED, str(error))
    if not route.causes and tensor.layout.traits & COPIED:
        return Plan(SupportLevel.FALLBACK_COPY, "the producer exports a copy")
    level = SupportLevel.FALLBACK_COPY if route.causes else SupportLevel.NATIVE
    return Plan(level, explain_route(tensor, &request, &route))
