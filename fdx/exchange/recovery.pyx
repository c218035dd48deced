"""Finding a Tensor's attachments again after a framework has re-wrapped its memory.

A Tensor is listed only while it lives, and while it lives its memory cannot be reused.
"""

cimport cython
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport uintptr_t

from fdx.core.attachment cimport Attachment
from fdx.core.layout cimport DEFERRED, LISTED
from fdx.core.stream cimport same_stream
from fdx.core.tensor cimport Tensor, same_elements, view_of
from fdx.cuda.driver cimport have_driver
from fdx.cuda.streams cimport order
from fdx.exchange.convert cimport start_request
from fdx.exchange.dispatch cimport load_framework, reader_for
from fdx.frameworks.base cimport Framework, Request

from functools import partial

from fdx.errors import ExchangeError, NotAnArrayError

cdef Framework native = load_framework("fdx")
cdef dict listed = {}  # From an address to a tuple of weak references, replaced and never edited.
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
            listed[address] = listed.get(address, ()) + added
    return result


def unlist(address, _dead):
    with cython.critical_section(lock):
        living = tuple([known for known in listed.get(address, ()) if known() is not None])
        if living:
            listed[address] = living
        else:
            listed.pop(address, None)


def recover(array, /):
    """The Tensor with attachments whose elements are exactly those of `array`, or None."""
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
    for reference in <tuple>listed.get(<uintptr_t>seen.dl.data, ()):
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
