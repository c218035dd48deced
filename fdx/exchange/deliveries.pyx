"""The GPU's part of a conversion. That of several arrays is done together, and that of one alike.

Together, each pair of streams is ordered once, and the copies cross the bus behind each other.
"""

cimport cython

from fdx.abi.dlpack cimport DLDevice
from fdx.core.layout cimport COPIED, is_dense
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream, same_stream
from fdx.core.tensor cimport Tensor, byte_count
from fdx.core.views cimport blank_like
from fdx.cuda.device_copy cimport copy_on_gpu
from fdx.cuda.handover cimport dismiss_guard, hand_over_among, stream_key
from fdx.cuda.memory cimport allocate_gpu, allocate_together
from fdx.cuda.snapshots cimport hold_back_writers
from fdx.cuda.transfer cimport fit_for_upload, transfer
from fdx.frameworks.base cimport Framework
from fdx.host.booleans cimport tidy_booleans
from fdx.host.copies cimport allocate_host

cdef enum:
    MOST_TEMPORARY_BYTES = 32 << 20  # Past this, a batch runs what it has, and so frees them.


@cython.final
@cython.freelist(8)
cdef class Delivery:
    cdef object finish(self):
        """The consumer's array. Call once the delivery has run."""
        if self.array is None:
            self.array = self.consumer.build(self.result, self.device)
        return self.array


@cython.final
cdef class Batch:
    """Deliveries that wait for others of the same step on the same stream."""

    def __cinit__(self):
        self.groups = {}

    cdef int add(self, Delivery delivery) except -1:
        cdef Delivery last = None if self.last_group is None else <Delivery>self.last_group[0]
        cdef Tensor source = delivery.source
        if last is None or last.step != delivery.step or not same_stream(
            last.stream, delivery.stream
        ):
            key = (<int>delivery.step, stream_key(delivery.stream))
            self.last_group = self.groups.setdefault(key, [])
        self.last_group.append(delivery)
        if delivery.step != SHARE and (
            source.layout.traits & COPIED or delivery.step == DOWNLOAD and needs_gathering(source)
        ):
            self.temporary_bytes += byte_count(source)
        return self.run() if self.temporary_bytes > MOST_TEMPORARY_BYTES else 0

    cdef int run(self) except -1:
        for group in self.groups.values():
            run_together(group)
        self.groups.clear()
        self.last_group, self.temporary_bytes = None, 0
        return 0


cdef Delivery new_delivery(Step step, Tensor source, Tensor result, Stream stream):
    cdef Delivery delivery = Delivery.__new__(Delivery)
    delivery.step, delivery.result, delivery.stream = step, result, stream
    delivery.source = fit_for_upload(source) if step == UPLOAD else source
    return delivery


cdef Tensor run_now(Delivery delivery):
    run_together([delivery])
    return delivery.result


cdef object submit(Delivery delivery, Request* request, DLDevice device):
    """The consumer's array; or in a batch, the delivery."""
    delivery.consumer, delivery.device = <Framework>request.consumer, device
    if request.batch != NULL:
        (<Batch>request.batch).add(delivery)
        return delivery
    run_now(delivery)
    return delivery.finish()


cdef int run_together(list group) except -1:
    cdef Step step = (<Delivery>group[0]).step
    cdef Stream stream = (<Delivery>group[0]).stream
    cdef list sources = [], results = [], blanks = []
    cdef dict ordered = {} if len(group) > 1 else None
    cdef Delivery delivery
    for delivery in group:
        sources.append(
            delivery.source if step == UPLOAD
            # Its guard waits for what is queued meanwhile.
            else hand_over_among(delivery.source, stream, ordered)
        )
        if step == SHARE:
            delivery.result = sources[-1]
        elif step != DOWNLOAD and delivery.result.owner is None:
            blanks.append(delivery.result)
        results.append(delivery.result)
    allocate_together(blanks, stream)
    if step == UPLOAD:
        transfer(results, sources, stream)
    elif step == DOWNLOAD:
        download(results, sources, stream)
    elif step == SNAPSHOT:
        snapshot(group, sources, stream)
    ordered = {} if len(group) > 1 else None
    for delivery in group:
        delivery.source = None
        if step == DOWNLOAD and delivery.tidy:
            tidy_booleans(delivery.result)
        if delivery.wanted is not None and not same_stream(delivery.wanted, stream):
            copy = delivery.result
            delivery.result = hand_over_among(copy, delivery.wanted, ordered)
            dismiss_guard(copy)  # The new guard's stream waits for this one.
    return 0


cdef inline bint needs_gathering(Tensor source) noexcept:
    return not is_dense(&source.dl, &source.layout)


cdef int download(list copies, list sources, Stream stream) except -1:
    cdef list dense_sources = []
    cdef Tensor source, dense
    for copy in copies:
        allocate_host(copy)
    for source in sources:
        dense = source
        if needs_gathering(source):
            dense = blank_like(source, source.dl.device)
            allocate_gpu(dense, stream)
            copy_on_gpu(dense.dl.data, source, stream)
        dense_sources.append(dense)
    return transfer(copies, dense_sources, stream)


cdef int snapshot(list group, list sources, Stream stream) except -1:
    """Queue copies that no later write to the sources can reach."""
    cdef Delivery delivery
    cdef Py_ssize_t index
    for index, delivery in enumerate(group):
        copy_on_gpu(delivery.result.dl.data, sources[index], stream, delivery.tidy)
    if hold_back_writers(sources, stream):
        # No stream can reuse the memory early now. JAX cannot donate an array while it is held.
        for index, delivery in enumerate(group):
            if delivery.source_is_ours:
                dismiss_guard(sources[index])
                dismiss_guard(delivery.source)
    return 0
