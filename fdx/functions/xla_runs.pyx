"""Running a Program inside an XLA executable, on XLA's buffers and on its stream.

XLA only lends its buffers: they must not be written to, and it reuses them once the call returns.
"""

cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject

from fdx.abi.dlpack cimport DLDevice, kDLBool, kDLCUDA
from fdx.core.capsules cimport take_capsule
from fdx.core.filling cimport view_of
from fdx.core.layout cimport READ_ONLY, SCATTERED
from fdx.core.request cimport ALWAYS, Request
from fdx.core.stream cimport Stream, new_stream
from fdx.core.tensor cimport Tensor, byte_count
from fdx.core.views cimport in_row_order
from fdx.cuda.device_copy cimport copy_on_gpu
from fdx.cuda.handover cimport hand_over
from fdx.cuda.snapshots cimport hold_back_writers
from fdx.cuda.streams cimport wait_on_host
from fdx.exchange.convert cimport finish, start_request
from fdx.frameworks.base cimport Accepts, Framework
from fdx.frameworks.dispatch cimport load_framework
from fdx.functions.current_streams cimport switch_back, switch_to
from fdx.functions.returned cimport read_result, references
from fdx.host.booleans cimport tidy_booleans
from fdx.host.copies cimport copy_on_host
from fdx.host.gather cimport Gather, gather_all, plan_gather

import gc
import time

from fdx.errors import BadArgumentError

cdef enum:
    SMALL_BYTES = 1 << 14  # On the host, a copy of this much costs less than watching a loan.

cdef enum Trust:
    UNTRIED  # The first call gets copies, and shows what the function does with its arguments.
    TRUSTED
    DISTRUSTED  # It kept one, or wrote to one, so it goes on getting copies.

cdef double REAPER_SECONDS = 0.05
cdef Framework native = load_framework("fdx")
cdef object default_modes, is_grad_enabled, set_grad_enabled, in_inference_mode, in_autocast


@cython.final
cdef class Callback:
    """Takes XLA's context, and then the buffers of the inputs and of the outputs."""
    cdef object program, run
    cdef Framework library
    cdef bint takes_torch, may_write
    cdef Py_ssize_t input_count
    cdef Trust trust

    def __init__(self, program):
        self.program, self.run, self.input_count = program, program.run, len(program.inputs)
        self.library = native if program.takes == "tensor" else load_framework(program.takes)
        self.takes_torch = program.takes == "torch"
        self.may_write = not (program.only_reads or self.library.accepts.traits & READ_ONLY)
        if self.takes_torch:
            bind_torch()

    def __call__(self, context, *buffers):
        inputs, outputs = buffers[:self.input_count], buffers[self.input_count:]
        if not self.takes_torch:
            self.call(context, outputs, inputs)
        elif in_inference_mode() or in_autocast():
            # XLA may call on the thread that started it, whose modes must not change the result.
            with default_modes():
                set_grad_enabled(False)
                self.call(context, outputs, inputs)
        else:
            was_enabled = is_grad_enabled()
            set_grad_enabled(False)
            try:
                self.call(context, outputs, inputs)
            finally:
                set_grad_enabled(was_enabled)

    cdef int call(self, object context, tuple outputs, tuple inputs) except -1:
        cdef list targets = [], watched = []
        cdef Stream stream = None, own = None
        cdef bint lends = self.trust == TRUSTED, was_written
        for buffer in outputs:
            targets.append(take_capsule(buffer.__dlpack__()))
        cdef DLDevice device = (<Tensor>targets[0]).dl.device
        if device.device_type == kDLCUDA:
            stream = new_stream(context.stream, device.device_id, True, None)
            own = switch_to(self.library, stream)
        try:
            was_written = self.run_into(targets, inputs, stream, lends, watched)
        finally:
            switch_back(self.library, stream, own)
        if was_written or is_held(watched):
            self.trust = DISTRUSTED
            if lends:
                self.report_misuse(watched, was_written, stream)
        elif self.trust == UNTRIED:
            self.trust = TRUSTED
        return 0

    cdef bint run_into(
        self, list targets, tuple inputs, Stream stream, bint lends, list watched
    ) except -1:
        """Return whether the function wrote to an argument that it would have been lent.

        `watched` gets the Tensor behind each of those. The arrays are dropped on return.
        """
        cdef list arrays = [], versions = []
        cdef Py_ssize_t count, index
        for buffer in inputs:
            count = len(watched)
            array = self.argument(take_capsule(buffer.__dlpack__()), stream, lends, watched)
            arrays.append(array)
            if self.takes_torch and len(watched) > count and not self.is_guarded(stream):
                versions.append((array, array._version))
        values = self.run(*arrays)
        for index in range(len(targets)):
            self.store(values[index], index, targets[index], stream)
        for array, version in versions:
            if array._version != version:
                return True
        return False

    cdef inline bint is_guarded(self, Stream stream) noexcept:
        """Whether the library itself copies lent memory before the first write."""
        return stream is None and self.library.accepts.copies_on_write

    cdef object argument(self, Tensor tensor, Stream stream, bint lends, list watched):
        cdef Request request
        cdef Accepts* accepts = &self.library.accepts
        start_request(&request, self.library, None, None)
        tensor.ready = stream
        if not (accepts.host if stream is None else accepts.gpu):
            return finish(tensor, &request)  # It is copied across the bus.
        request.unordered = stream is not None  # The library is on XLA's stream by now.
        if stream is None and byte_count(tensor) <= SMALL_BYTES:
            tensor = copy_on_host(tensor)
            tensor.layout.traits |= accepts.traits & READ_ONLY
        elif self.may_write and not self.is_guarded(stream):
            request.copy = ALWAYS
        else:
            if not lends:
                tensor = private_copy(tensor)
            watched.append(tensor)
            tensor.layout.traits |= READ_ONLY
            request.allow_readonly = not self.is_guarded(stream)
        return tensor if self.library is native else finish(tensor, &request)

    cdef int store(self, object value, Py_ssize_t index, Tensor target, Stream stream) except -1:
        cdef Request request
        cdef Gather plan
        cdef bint is_boolean = target.dl.dtype.code == kDLBool  # XLA needs them as 0 and 1.
        start_request(&request, native, None, None)
        request.device = target.dl.device
        if stream is not None and self.library.is_native(value):
            request.source_stream = <PyObject*>stream
        cdef Tensor tensor = read_result(self.program, value, index, &request), handed
        if tensor.layout.traits & SCATTERED:
            tensor = in_row_order(tensor)
        if stream is None:
            plan_gather(&plan, tensor, False)
            gather_all(&plan, <char*>target.dl.data)
            if is_boolean:
                tidy_booleans(target)
            return 0
        handed = hand_over(tensor, stream)
        copy_on_gpu(target.dl.data, handed, stream, is_boolean)
        if handed is not tensor:
            hold_back_writers([handed], stream)
        return 0

    cdef int report_misuse(self, list watched, bint was_written, Stream stream) except -1:
        if not was_written:
            # A reference cycle may hold it, or another stream that has yet to finish with it.
            gc.collect()
            if stream is not None and is_held(watched):
                wait_on_host(None, stream.device)
                time.sleep(REAPER_SECONDS)
            if not is_held(watched):
                return 0
        raise BadArgumentError(
            f"{self.program.name} {'wrote to' if was_written else 'kept'} an argument, which it "
            "did not do on its first call. The memory is XLA's, so use a copy of the argument"
        )


cdef Tensor private_copy(Tensor tensor):
    cdef Request request
    start_request(&request, native, None, None)
    request.copy = ALWAYS
    return view_of(finish(tensor, &request))  # Nothing but its arrays holds the view.


cdef bint is_held(list tensors) noexcept:
    cdef Py_ssize_t index
    for index in range(len(tensors)):
        if references(PyList_GET_ITEM(tensors, index)) > 1:
            return True
    return False


cdef int bind_torch() except -1:
    global default_modes, is_grad_enabled, set_grad_enabled, in_inference_mode, in_autocast
    import torch

    from fdx.functions.torch_watch import default_modes
    is_grad_enabled, set_grad_enabled = torch.is_grad_enabled, torch._C._set_grad_enabled
    in_inference_mode = torch.is_inference_mode_enabled
    in_autocast = torch._C._is_any_autocast_enabled
    return 0
