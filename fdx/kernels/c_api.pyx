"""The function table behind include/fdx_api.h, which describes each entry."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_New, PyCapsule_SetName
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memset

from fdx.abi.api cimport (
    FDX_ANY_NDIM, FDX_API_CAPSULE, FDX_API_VERSION, FDX_NEED_LASTING, FDXApi, FDXDeleter, FDXNeeds,
    FDXView,
)
from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport DLDataType, DLDevice, DLManagedTensorVersioned, DLTensor, kDLCPU
from fdx.core.capsules cimport open_capsule, peek_capsule, take_managed
from fdx.core.export cimport Export, own_export
from fdx.core.filling cimport fill_tensor
from fdx.core.layout cimport COPIED, HANDED, PADDED, READ_ONLY, Layout, on_gpu
from fdx.core.lifetime cimport new_tensor
from fdx.core.request cimport Request
from fdx.core.stream cimport Stream, handle_here, legacy_stream, new_stream
from fdx.core.tensor cimport Tensor, export_tensor
from fdx.cuda.handover cimport guard
from fdx.cuda.streams cimport reachable
from fdx.exchange.convert cimport convert, start_request
from fdx.exchange.creation cimport allocate
from fdx.frameworks.base cimport Framework
from fdx.frameworks.numpy cimport measure_ndarray
from fdx.frameworks.targets cimport aim_at, framework_like
from fdx.frameworks.wrappers cimport may_be_mapped
from fdx.kernels.declarations cimport check_needs, is_sensible, signature_of
from fdx.kernels.fitting cimport (
    admit, fits, kernel_stream, move_to, name_argument, order_on, same_place,
)
from fdx.kernels.parameters cimport MATCHES, Binding, Parameter, match
from fdx.kernels.signature cimport (
    MAX_ARGUMENTS, MAX_NAMES, Signature, admit_all, parameter_at, unbind,
)

import numpy as np

from fdx.errors import BadArgumentError, MalformedTensorError

cnp.import_array()  # For may_be_mapped.

cdef object ndarray = np.ndarray
cdef FDXNeeds NO_NEEDS = FDXNeeds(NULL, DLDataType(0, 0, 0), FDX_ANY_NDIM, 0, 0, 0)


cdef inline int check_held(const FDXView* view) except -1:
    if view == NULL or view.owner == NULL:
        raise BadArgumentError("this FDXView holds nothing: it was released, or its borrow failed")
    return 0


cdef Tensor place(Tensor tensor, const FDXNeeds* needs, const FDXView* beside):
    if beside != NULL:
        check_held(beside)
        if not same_place(tensor.dl.device, beside.tensor.device):
            tensor = move_to(tensor, needs, beside.tensor.device, " as in the other arguments")
    if not on_gpu(tensor.dl.device):
        return tensor
    # On a GPU, a view's owner is always a Tensor.
    cdef Tensor leader = tensor if beside == NULL else <Tensor>beside.owner
    return order_on(tensor, kernel_stream(leader))


cdef inline void* stream_of(Tensor tensor) noexcept:
    return <void*>handle_here(tensor.ready) if on_gpu(tensor.dl.device) else NULL


cdef inline void fill(FDXView* view, Tensor tensor, bint is_new) noexcept:
    view.tensor, view.flags = tensor.dl, tensor.layout.traits & (READ_ONLY | COPIED)
    Py_INCREF(tensor)
    view.stream, view.owner, view.is_new = stream_of(tensor), <PyObject*>tensor, is_new


cdef inline Tensor checked(
    object array, const FDXNeeds* needs, const FDXView* beside, bint for_one_call
):
    cdef Tensor tensor
    try:
        check_needs(needs)
        tensor = admit(array, needs, for_one_call, NULL)
        if beside != NULL or tensor.dl.device.device_type != kDLCPU:
            tensor = place(tensor, needs, beside)
    except BufferError as error:
        name_argument(error, needs)
        raise
    return tensor


cdef int borrow(object array, const FDXNeeds* needs, const FDXView* beside, FDXView* out) except -1:
    if needs == NULL:
        needs = &NO_NEEDS
    cdef bint lasting = needs.flags & FDX_NEED_LASTING
    if (
        is_sensible(needs)
        and (beside == NULL or beside.owner != NULL and beside.tensor.device.device_type == kDLCPU)
        and describe_ndarray(array, needs, lasting, out)
    ):
        Py_INCREF(array)
        out.owner = <PyObject*>array
    else:
        fill(out, checked(array, needs, beside, not lasting), False)
    return 0


cdef inline bint describe_ndarray(
    object array, const FDXNeeds* needs, bint lasting, FDXView* out
) noexcept:
    """Fill in all but the owner, if this is an ndarray that fits. It can own its view itself."""
    cdef Layout layout
    if type(array) is not ndarray or lasting and may_be_mapped(array):
        return False
    if not measure_ndarray(array, &out.tensor, &layout, out.axes):
        return False
    out.flags, out.stream, out.is_new = layout.traits & READ_ONLY, NULL, False
    return fits(&out.tensor, &layout, needs)


cdef int borrow_all(
    object declared, PyObject* const* given, FDXView* const* views, int32_t count
) except -1:
    cdef PyObject* arrays[MAX_ARGUMENTS]
    cdef PyObject* owners[MAX_ARGUMENTS]
    cdef int position
    if type(declared) is not Signature or (<Signature>declared).count != count:
        raise BadArgumentError(f"expected an fdx.Signature of {count} arguments, not {declared!r}")
    for position in range(count):
        arrays[position] = <PyObject*>None if given[position] == NULL else given[position]
    cdef bint described = describe_ndarrays(<Signature>declared, arrays, views)
    if not described:
        admit_all(<Signature>declared, arrays, None, owners)
    for position in range(count):
        if arrays[position] == <PyObject*>None:
            memset(views[position], 0, sizeof(FDXView))
        elif described:
            Py_INCREF(<object>arrays[position])
            views[position].owner = arrays[position]
        else:
            fill(views[position], <Tensor>owners[position], False)
        if not described:
            Py_DECREF(<object>owners[position])
    return 0


cdef inline bint describe_ndarrays(Signature self, PyObject** arrays, FDXView* const* views):
    """True if all are ndarrays that match. Anything else, errors too, is left to admit_all()."""
    cdef Binding bindings[MAX_NAMES]
    cdef Parameter parameter
    cdef FDXView* view
    cdef int position
    unbind(self, bindings)
    for position in range(self.count):
        parameter, view = parameter_at(self, position), views[position]
        if arrays[position] == <PyObject*>None and parameter.optional:
            continue
        if (
            parameter.device_id > 0
            or not describe_ndarray(<object>arrays[position], &parameter.needs, True, view)
            or match(parameter, position, &view.tensor, bindings) != MATCHES
        ):
            return False
    return True


cdef int empty(
    PyObject* like, DLDataType dtype, int32_t ndim, const int64_t* shape, const FDXView* beside,
    FDXView* out,
) except -1:
    cdef DLTensor wanted = DLTensor(out, DLDevice(kDLCPU, 0), ndim, dtype, <int64_t*>shape, NULL, 0)
    cdef Tensor tensor = new_tensor(None)
    fill_tensor(tensor, &wanted, 0)
    model = None if like == NULL else <object>like
    tensor = allocate(tensor.shape, tensor.dtype, None, model, HANDED)
    fill(out, place(tensor, &NO_NEEDS, beside), True)
    return 0


cdef object as_like(Tensor tensor, PyObject* like):
    if like == NULL or like == <PyObject*>None:
        return tensor
    cdef Framework framework = framework_like(<object>like)
    cdef Request request
    start_request(&request, framework, None, None)
    aim_at(<object>like, tensor, &request)
    return convert(tensor, &request)


cdef object to_like(const FDXView* view, PyObject* like):
    check_held(view)
    if not view.is_new:
        raise BadArgumentError(
            "a borrowed view lasts only for the call; return the array itself, or use fdx_take"
        )
    return as_like(<Tensor>view.owner, like)


cdef DLManagedTensorVersioned* take(object array, const FDXNeeds* needs, void** stream) except NULL:
    if needs == NULL:
        needs = &NO_NEEDS
    cdef Tensor tensor = checked(array, needs, NULL, False)
    if stream != NULL:
        stream[0] = stream_of(tensor)
    elif on_gpu(tensor.dl.device):
        tensor = order_on(tensor, legacy_stream(tensor.dl.device.device_id))
    return &export_tensor(tensor, tensor.layout.traits & COPIED, False).managed.versioned


cdef DLManagedTensorVersioned* take_capsule(object capsule) except NULL:
    cdef bint legacy
    peek_capsule(capsule)
    cdef void* managed = open_capsule(capsule, &legacy)
    if legacy:
        raise MalformedTensorError(
            "the capsule name is 'dltensor'; export with max_version=(1, 3), or use fdx_take"
        )
    PyCapsule_SetName(capsule, "used_dltensor_versioned")
    return <DLManagedTensorVersioned*>managed


cdef object hand_back(Tensor tensor, void* handle, PyObject* like):
    cdef Stream stream
    if on_gpu(tensor.dl.device):
        stream = new_stream(<uintptr_t>handle, tensor.dl.device.device_id, False, None)
        guard(tensor, reachable(stream) or stream)
    return as_like(tensor, like)


cdef object give(DLManagedTensorVersioned* managed, void* stream, PyObject* like):
    cdef Tensor tensor = take_managed(managed)
    # What fdx_take gave is still its source's memory, and the caller's to write to.
    if tensor.resource == managed and own_export(managed, False) == NULL:
        tensor.layout.traits |= HANDED
    return hand_back(tensor, stream, like)


cdef object wrap(
    const DLTensor* view, uint64_t flags, FDXDeleter deleter, void* context, void* stream,
    PyObject* like,
):
    cdef Tensor tensor
    try:
        tensor = new_tensor(None)
    except MemoryError:
        if deleter != NULL:
            deleter(context)
        raise
    # From here on the deleter is the Tensor's to call, also if the description is refused.
    tensor.releaser, tensor.resource = deleter, context
    if view == NULL:
        raise MalformedTensorError("malformed tensor: the DLTensor is NULL")
    fill_tensor(tensor, view, flags & (READ_ONLY | COPIED | PADDED) | HANDED)
    return hand_back(tensor, stream, like)


cdef int context(const DLManagedTensorVersioned* managed, const FDXContext** out) except -1:
    if managed == NULL:
        raise MalformedTensorError("malformed tensor: the managed tensor is NULL")
    cdef Export* export = own_export(<void*>managed, False)
    out[0] = NULL if export == NULL else &export.context
    return 0


cdef FDXApi api
api.version, api.struct_bytes = FDX_API_VERSION, sizeof(FDXApi)
api.borrow = borrow
api.empty = empty
api.to_like = to_like
api.take = take
api.take_capsule = take_capsule
api.give = give
api.wrap = wrap
api.context = context
api.signature = signature_of
api.borrow_all = borrow_all
table = PyCapsule_New(&api, FDX_API_CAPSULE, NULL)
