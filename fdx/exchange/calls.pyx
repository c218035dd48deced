"""The public conversions.

In each, `dtype` is a checked cast, and `order` is "C" or "F". Neither copies unless it must.
"""

from fdx.core.request cimport Request
from fdx.exchange.convert cimport convert, read_stream_argument, start_request
from fdx.exchange.options cimport convert_as
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport load_framework
from fdx.frameworks.numpy cimport copy_small
from fdx.frameworks.targets cimport aim_at, framework_like, target_named

import numpy as np

cdef object ndarray = np.ndarray
cdef Framework native = load_framework("fdx"), numpy = load_framework("numpy")
cdef Framework torch = None, cupy = None, jax = None


cdef inline object run(x, Request* request, dtype, order):
    if dtype is None and order is None:
        return convert(x, request)
    return convert_as(x, request, dtype, order)


cdef inline object convert_to(
    Framework framework, x, copy, device, bint allow_readonly, dtype, order
):
    cdef Request request
    start_request(&request, framework, copy, device)
    request.allow_readonly, request.keep_meaning = allow_readonly, framework is native
    return run(x, &request, dtype, order)


def from_dlpack(x, /, *, copy=None, device=None, stream=None, dtype=None, order=None):
    """A checked Tensor over any array or DLPack capsule.

    On a GPU, the data is made ready on `stream`. With None it stays on the producer's stream,
    which Tensor.stream names, and -1 orders nothing.
    """
    cdef Request request
    start_request(&request, native, copy, device)
    request.keep_meaning = True
    if stream is not None:
        read_stream_argument(stream, &request)
    return run(x, &request, dtype, order)


def to_numpy(x, /, *, copy=None, dtype=None, order=None):
    """A NumPy array with the values of `x`, in the same memory whenever that is safe."""
    # NumPy's own calls for these take less time than a request.
    if type(x) is ndarray and dtype is None and order is None:
        result = x if copy is None else copy_small(x) if copy is True else None
        if result is not None:
            return result
    return convert_to(numpy, x, copy, None, False, dtype, order)


def to_torch(x, /, *, copy=None, device=None, bint allow_readonly=False, dtype=None, order=None):
    """A torch tensor with the values of `x`, in the same memory whenever that is safe.

    Read-only memory is copied before the first write, or at once where torch cannot do that.
    `allow_readonly` shares it unguarded, and promises that nothing will write to it.
    """
    global torch
    if torch is None:
        torch = load_framework("torch")
    return convert_to(torch, x, copy, device, allow_readonly, dtype, order)


def to_cupy(x, /, *, copy=None, device=None, bint allow_readonly=False, dtype=None, order=None):
    """A CuPy array with the values of `x`, in the same memory whenever that is safe.

    Read-only memory is copied, unless `allow_readonly` promises that nothing will write to it.
    """
    global cupy
    if cupy is None:
        cupy = load_framework("cupy")
    return convert_to(cupy, x, copy, device, allow_readonly, dtype, order)


def to_jax(x, /, *, copy=None, device=None, dtype=None, order=None):
    """A JAX array with the values of `x`, in the same memory whenever that is safe."""
    global jax
    if jax is None:
        jax = load_framework("jax")
    return convert_to(jax, x, copy, device, False, dtype, order)


def to(x, target, /, *, copy=None, device=None, bint allow_readonly=False, dtype=None, order=None):
    """The values of `x` in a library, given by its name or its module."""
    return convert_to(target_named(target), x, copy, device, allow_readonly, dtype, order)


def to_like(x, like, /, *, copy=None, dtype=None, order=None):
    """The values of `x` in the library, and on the device, of `like`."""
    cdef Request request
    cdef Framework framework = framework_like(like)  # The request only borrows it.
    start_request(&request, framework, copy, None)
    aim_at(like, x, &request)
    return run(x, &request, dtype, order)
