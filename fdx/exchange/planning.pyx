"""What a conversion would do, without doing it."""

from fdx.core.dtypes cimport as_dtype
from fdx.core.layout cimport COPIED, on_gpu
from fdx.core.request cimport Request
from fdx.core.tensor cimport Tensor
from fdx.exchange.convert cimport start_request
from fdx.exchange.options cimport read_as, read_order
from fdx.exchange.route cimport Route, choose_route, explain_route
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport reader_for
from fdx.frameworks.targets cimport target_named

from collections import namedtuple

from fdx.capability.levels import SupportLevel
from fdx.errors import ExchangeError

Plan = namedtuple("Plan", ("level", "reason"), module=__name__)
Plan.__doc__ = """What a conversion would do, as `fdx.plan` says.

Attributes:
    level: `NATIVE` if it shares, `FALLBACK_COPY` if it copies, or `UNSUPPORTED` if it refuses.
    reason: Why, in words.
"""


def plan(
    x, target, /, *, copy=None, device=None, bint allow_readonly=False, dtype=None, order=None
):
    """Say whether `fdx.to` would share, copy or refuse, and why. Nothing is converted or consumed.

    The values are not read, so a cast that is planned may still be refused.

    Args:
        x: The array to convert.
        target: The library, by its name or its module.
        copy: As for `fdx.to`.
        device: As for `fdx.to`.
        allow_readonly: As for `fdx.to`.
        dtype: As for `fdx.to`.
        order: As for `fdx.to`.

    Returns:
        A `fdx.Plan`. For a refusal its level is `UNSUPPORTED`, and its reason is the message.

    Raises:
        BadArgumentError: The target or a keyword is not understood.

    Examples:
        >>> import torch
        >>> fdx.plan(np.arange(4), "torch").level
        <SupportLevel.NATIVE: 2>
        >>> level, reason = fdx.plan(np.arange(4)[::-1], "torch")
        >>> level.name, reason
        ('FALLBACK_COPY', 'torch cannot take the negative strides (-1,)')
    """
    cdef Request request
    cdef Route route
    cdef Tensor tensor
    cdef Framework consumer = target_named(target)
    start_request(&request, consumer, copy, device)
    request.allow_readonly, request.dry_run = allow_readonly, True
    request.keep_meaning = consumer.name == "fdx"
    read_order(order)
    dtype = None if dtype is None else as_dtype(dtype)
    try:
        tensor = read_as(x, reader_for(x), &request, dtype, order)
        if tensor is None:
            return Plan(SupportLevel.NATIVE, f"it is a {consumer.name} array already")
        choose_route(tensor, &request, &route)
        if on_gpu(route.device):
            consumer.current_stream(route.device.device_id)  # Refuses a GPU that it cannot use.
    except ExchangeError as error:
        return Plan(SupportLevel.UNSUPPORTED, str(error))
    if not route.causes and tensor.layout.traits & COPIED:
        return Plan(SupportLevel.FALLBACK_COPY, "the producer exports a copy")
    level = SupportLevel.FALLBACK_COPY if route.causes else SupportLevel.NATIVE
    return Plan(level, explain_route(tensor, &request, &route))
