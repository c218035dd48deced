"""torch's traces, transforms and modes: what a conversion would cut from them, and leaving them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd import forward_ad

from fdx.errors import AutogradError


def any_is_active() -> bool:
    return bool(
        torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
    )


@contextmanager
def unobserved() -> Iterator[None]:
    """Within this, fdx's own calls to torch are neither recorded, wrapped nor faked."""
    trace = torch._C._get_tracing_state()
    if trace is not None:  # Inside an operator, torch forbids this call even with no trace.
        torch._C._set_tracing_state(None)
    try:
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
        ):
            yield
    finally:
        if trace is not None:
            torch._C._set_tracing_state(trace)


def refuse_traced(tensor: Any) -> None:
    if _is_traced_by_jit(tensor) or _is_traced_by_fx(tensor):
        raise AutogradError(
            "this tensor is being traced, and the trace would keep today's values as a constant; "
            "convert it outside the trace, or in a torch.library.custom_op"
        )


def refuse_dual(tensor: Any) -> None:
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise AutogradError(
            "this tensor has a forward-mode tangent, and tangents cannot cross; use tensor.detach()"
        )


def _is_traced_by_jit(tensor: Any) -> bool:
    if not torch._C._is_tracing():
        return False
    try:
        return bool(torch._C._get_value_trace(tensor).node().kind() != "prim::Constant")
    except RuntimeError:  # It is not traced, and requires grad.
        return False


def _is_traced_by_fx(tensor: Any) -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    mode = proxies and proxies.get_proxy_mode()
    return bool(proxies and mode and proxies.has_proxy_slot(tensor, mode.tracer))
