"""Finding a Tensor's attachments again after a framework has re-wrapped its memory.

A Tensor is listed only while it lives, and while it lives its memory cannot be reused.
"""

cimport cython
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport uintptr_t

from fdx.abi.context cimport FDX_ORIGIN_HAS_BACKEND
from fdx.core.attachment cimport Attachment, amend
from fdx.core.filling cimport same_elements, view_of
from fdx.core.layout cimport DEFERRED, LISTED
from fdx.core.request cimport Request
from fdx.core.stream cimport same_stream
from fdx.core.tensor cimport Tensor
from fdx.cuda.driver cimport have_driver
from fdx.cuda.streams cimport order
from fdx.exchange.convert cimport start_request
from fdx.frameworks.base cimport Framework
from fdx.frameworks.dispatch cimport load_framework, reader_for

from functools import partial

from fdx import capability
from fdx.errors import BadArgumentError, ExchangeError, NotAnArrayError, type_name

cdef Framework native = load_framework("fdx")
# From an address to a weak reference, or rarely a tuple of them: each hop is a cache miss.
cdef dict listed = {}
cdef object lock = object()


cdef Tensor attach(Tensor tensor, Attachment attached):
    """A Tensor for the same elements that carries `attached`, and that recover() can find."""
    cdef Tensor result = view_of(tensor)
    if tensor.layout.traits & LISTED and type(tensor.owner) is Tensor:
        result.owner = tensor.owner  # Keeping the earlier one alive would make them ambiguous.
    result.attached = attached
    if result.layout.size:
        result.layout.traits |= LISTED
        address = <uintptr_t>result.dl.data
        added = (PyWeakref_NewRef(result, partial(unlist, address)),)
        with cython.critical_section(lock):
            relist(address, listed_at(address) + added)
    return result


cdef object attach_backend(source, backend):
    cdef Tensor tensor = source
    if not isinstance(backend, capability.Backend):
        raise BadArgumentError(
            f"backend is a {type_name(backend)}; it must be an fdx.capability.Backend"
        )
    cdef Attachment attached = amend(tensor.attached, tensor.dl.device)
    attached.backend = backend
    attached.origin.flags |= FDX_ORIGIN_HAS_BACKEND
    return attach(tensor, attached)


cdef inline tuple listed_at(object address):
    entry = listed.get(address, ())
    return entry if type(entry) is tuple else (entry,)


cdef int relist(object address, tuple references) except -1:
    if references:
        listed[address] = references if len(references) > 1 else references[0]
    else:
        listed.pop(address, None)
    return 0


def unlist(address, _dead):
    living = []
    with cython.critical_section(lock):
        for reference in listed_at(address):
            if reference() is not None:
                living.append(reference)
        relist(address, tuple(living))


def recover(array, /):
    """Find a `fdx.Tensor` again, with its sidecar or operation table, from a framework's array.

    NumPy, torch, CuPy and JAX drop whatever is attached to a Tensor. This looks for the one live
    Tensor with an attachment that has the address, dtype, shape and strides of `array`. On a
    GPU, that Tensor's stream is made to wait for the framework's current one.

    Args:
        array: An array that shares the memory of a Tensor, or of its `base`.

    Returns:
        That Tensor. A slice, a copy, an empty or plain tensor, or two candidates give `None`.

    Raises:
        NotAnArrayError: `array` is not an array.

    Examples:
        >>> weight = fdx.formats.affine(np.int8([2, 4]), np.float32([0.5]))
        >>> stored = fdx.to_numpy(weight.base)
        >>> fdx.recover(stored) is weight, fdx.recover(stored[1:])
        (True, None)
    """
    cdef Request request
    cdef Tensor seen, candidate, found = None
    if type(array) is Tensor and (<Tensor>array).attached is not None:
        return array
    start_request(&request, native, None, None)
    request.dry_run = True
    try:
        seen = reader_for(array).read(array, &request)
    except NotAnArrayError:
        raise
    except ExchangeError:
        return None
    if seen.layout.traits & DEFERRED:
        return None
    for reference in listed_at(<uintptr_t>seen.dl.data):
        candidate = reference()
        if candidate is not None and same_elements(candidate, seen):
            if found is not None and found.attached is not candidate.attached:
                return None
            found = candidate
    if found is not None and type(found.owner) is Tensor:
        if (<Tensor>found.owner).attached is found.attached:  # Tensor.base listed a stand-in.
            found = found.owner
    if found is not None and found.ready is not None and seen.ready is not None:
        # The framework may have written to it since, on a stream of its own.
        if not same_stream(seen.ready, found.ready) and have_driver():
            order(seen.ready, found.ready, seen.ready.device)
    return found
