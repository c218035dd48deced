"""The public conversions."""

from fdx.core.request cimport Request
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport load_framework, target_named
from fdx.frameworks.numpy cimport copy_small
from fdx.frameworks.table_library cimport framework_like

import numpy as np

cdef object ndarray = np.ndarray
cdef Framework native = load_framework("fdx"), numpy = load_framework("numpy")
cdef Framework torch = None, cupy = None, jax = None


cdef inline object convert_to(Framework framework, x, copy, device, bint allow_readonly):
    cdef Request request
    start_request(&request, framework, copy, device)
    request.allow_readonly, request.keep_meaning = allow_readonly, framework is native
    return convert(x, &request)


def from_dlpack(x, /, *, copy=None, device=None, stream=None):
    """A checked Tensor over any array or DLPack capsule.

    On a GPU, the data is made ready on `stream`. With None it stays on the producer's stream,
    which Tensor.stream names, and -1 orders nothing.
    """
    cdef Request request
    start_request(&request, native, copy, device)
    request.keep_meaning = True
    if stream is not None:
        read_stream_argument(stream, &request)
    return convert(x, &request)


def to_numpy(x, /, *, copy=None):
    """A NumPy array with the values of `x`, in the same memory whenever that is safe."""
    if type(x) is ndarray:  # NumPy's own calls for these take less time than a request.
        result = x if copy is None else copy_small(x) if copy is True else None
        if result is not None:
            return result
    return convert_to(numpy, x, copy, None, False)


def to_torch(x, /, *, copy=None, device=None, bint allow_readonly=False):
    """A torch tensor with the values of `x`, in the same memory whenever that is safe.

    Read-only memory is copied before the first write, or at once where torch cannot do that.
    `allow_readonly` shares it unguarded, and promises that nothing will write to it.
    """
    global torch
    if torch is None:
        torch = load_framework("torch")
    return convert_to(torch, x, copy, device, allow_readonly)


def to_cupy(x, /, *, copy=None, device=None, bint allow_readonly=False):
    """A CuPy array with the values of `x`, in the same memory whenever that is safe.

    Read-only memory is copied, unless `allow_readonly` promises that nothing will write to it.
    """
    global cupy
    if cupy is None:
        cupy = load_framework("cupy")
    return convert_to(cupy, x, copy, device, allow_readonly)


def to_jax(x, /, *, copy=None, device=None):
    """A JAX array with the values of `x`, in the same memory whenever that is safe."""
    global jax
    if jax is None:
        jax = load_framework("jax")
    return convert_to(jax, x, copy, device, False)


def to(x, target, /, *, copy=None, device=None, bint allow_readonly=False):
    """The values of `x` in a library, given by its name or its module."""
    return convert_to(target_named(target), x, copy, device, allow_readonly)


def to_like(x, like, /, *, copy=None):
    """The values of `x` in the framework, and on the device, of `like`."""
    cdef Request request
    cdef Framework framework = framework_like(like)
    start_request(&request, framework, copy, None)
    framework.device_of(like, &request.device)
    return convert(x, &request)
