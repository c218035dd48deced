"""Handing a tensor to another stream: ordered after its writer, and not freed under its reader."""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from fdx.core.filling cimport view_of
from fdx.core.layout cimport LENT, on_gpu
from fdx.core.lifetime cimport new_tensor
from fdx.core.stream cimport ANY_STREAM, Stream, legacy_stream, same_stream, with_writer
from fdx.core.tensor cimport Tensor
from fdx.cuda.driver cimport Scope, drop_beside_captures, enter, gpu_at, have_driver, leave
from fdx.cuda.reaper cimport release_after, start_reaper
from fdx.cuda.streams cimport CAPTURING, capture_state, order, reachable, wait_on_host


@cython.final
@cython.no_gc  # The collector must not clear `held` before the destructor has passed it on.
@cython.freelist(8)
cdef class Guard:
    """An owner that, when dropped, keeps the real one until a stream has finished with it."""
    cdef Tensor held
    cdef int64_t nbytes
    cdef Stream stream  # None once it is dismissed.
    cdef bint captured  # The hand-over happened within a graph capture.
    cdef Stream forked_from

    def __dealloc__(self):
        if self.stream is None:
            return
        try:
            if not self.captured or rejoin(self.stream, self.forked_from):
                release_after(self.stream, self.held, self.nbytes)
                # If the stream was idle, this is the last reference.
                last, self.held = [self.held], None
                drop_beside_captures(last)
        except BaseException:
            Py_INCREF(self.held)  # A leak is safe, and an early release is not.
            raise


cdef bint rejoin(Stream stream, Stream origin) except -1:
    """A capture can end only once every stream that it drew in has come back.

    Return False if the stream is out of reach. It may still be capturing, and the event on the
    whole context that a release would record ends a capture, so the memory is never released.
    """
    cdef Scope scope
    stream, origin = reachable(stream), reachable(origin)
    if stream is not None and origin is not None:
        enter(gpu_at(stream.device), &scope)
        both = capture_state(stream) == CAPTURING and capture_state(origin) == CAPTURING
        leave(&scope)
        if both:
            order(stream, origin, stream.device)
    return stream is not None


cdef Guard add_guard(Tensor tensor, Stream stream):
    """Move the tensor's hold on its memory into a Guard."""
    gpu_at(stream.device)
    start_reaper()
    cdef Tensor held = new_tensor(None)
    cdef Guard owner = Guard.__new__(Guard)
    held.owner, held.releaser, held.resource = tensor.owner, tensor.releaser, tensor.resource
    owner.held, owner.stream, owner.nbytes = held, stream, tensor.layout.high - tensor.layout.low
    tensor.owner, tensor.releaser = owner, NULL
    return owner


cdef int guard(Tensor tensor, Stream stream) except -1:
    """Say that a new tensor is ready on `stream`, which its allocator knows nothing about."""
    tensor.ready = stream
    if tensor.layout.size and have_driver():
        add_guard(tensor, stream)
    return 0


cdef void dismiss_guard(Tensor tensor) noexcept:
    """For a tensor that no user holds, once something else keeps its memory from being reused."""
    if type(tensor.owner) is Guard:
        (<Guard>tensor.owner).stream = None


cdef Tensor hand_over(Tensor tensor, Stream stream):
    """The same elements, ready on `stream`. The host does not wait."""
    return hand_over_among(tensor, stream, None)


cdef Tensor hand_over_among(Tensor tensor, Stream stream, dict ordered):
    """One of several in a row. `ordered` notes the streams that `stream` has just waited for."""
    cdef Stream ready = tensor.ready
    cdef bint same = ready is not None and same_stream(ready, stream), captured = False
    # The allocators of pinned memory do not follow any stream, so it is always guarded.
    if same and on_gpu(tensor.dl.device):
        return tensor
    cdef Tensor view = view_of(tensor)
    cdef Guard owner
    cdef int device
    view.ready = with_writer(stream, ANY_STREAM if ready is None else ready.writer or ready)
    if tensor.layout.size == 0 or not have_driver():
        return view
    if not same if ready is not None else on_gpu(tensor.dl.device):
        device = tensor.dl.device.device_id if ready is None else ready.device
        if ordered is None:
            captured = order(ready, stream, device)
        else:
            key = device if ready is None else stream_key(ready)
            if key not in ordered:
                ordered[key] = order(ready, stream, device)
            captured = ordered[key]
    owner = add_guard(view, stream)
    owner.captured, owner.forked_from = captured, ready
    return view


cdef Tensor hand_to_host(Tensor tensor):
    """The same elements of pinned or managed memory, once the GPU has finished with them."""
    if tensor.ready is None and not on_gpu(tensor.dl.device):
        return tensor
    if tensor.layout.size:
        wait_on_host(
            tensor.ready,
            tensor.dl.device.device_id if tensor.ready is None else tensor.ready.device,
        )
    cdef Tensor view = view_of(tensor)
    view.ready = None
    return view


cdef int lend(Tensor tensor) except -1:
    """hand_over to the legacy stream, for a borrower that holds nothing but the tensor itself."""
    cdef Stream legacy = legacy_stream(tensor.dl.device.device_id)
    if tensor.ready is not None and same_stream(tensor.ready, legacy):
        return 0
    if tensor.layout.size and have_driver():
        order(tensor.ready, legacy, legacy.device)
        start_reaper()  # It can block, which would let another thread into the section below.
        with cython.critical_section(tensor):
            if not tensor.layout.traits & LENT:
                tensor.layout.traits |= LENT
                add_guard(tensor, legacy)
    return 0
