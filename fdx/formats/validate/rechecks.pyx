"""Validating a description again after an export, through which a consumer could change it."""

from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport uintptr_t
from libc.string cimport memcmp

from fdx.abi.context cimport FDXContext
from fdx.abi.dlpack cimport DLPACK_MAJOR_VERSION, DLManagedTensorVersioned
from fdx.core.capsules cimport open_capsule
from fdx.core.export cimport Export, own_export
from fdx.core.layout cimport DESCRIBED
from fdx.core.tensor cimport Tensor
from fdx.formats.aware_export cimport export_aligned
from fdx.formats.binding cimport Binding, live_length
from fdx.formats.buffer_views cimport read_base
from fdx.formats.decode.decoding cimport Pages

from fdx.errors import MalformedTensorError
from fdx.formats import errors
from fdx.formats.validate import rules
from fdx.formats import sidecar_structs
from fdx.formats.validate.fields import Fields
from fdx.formats.buffer_views import base_of


cdef int check_unchanged(
    Binding binding, object tensor, bint same_base, const FDXContext* context
) except -1:
    """Bytes that equal the validated ones are valid. Others go through the validators."""
    cdef bytes seal = binding.format.seal
    if context.sidecar == binding.format.sidecar and context.logical == &binding.logical:
        if same_base and memcmp(context.sidecar, <char*>seal, len(seal)) == 0:
            return 0
        rules.validate(fields_at(context, base_of(tensor)))
    raise MalformedTensorError(
        "malformed tensor: its base or its sidecar changed after the export; export it again"
    )


cdef object fields_at(const FDXContext* context, object base):
    logical = sidecar_structs.FDXLogical()
    if context.logical != NULL:
        logical = sidecar_structs.FDXLogical.from_address(<uintptr_t>context.logical)
    sidecar = sidecar_structs.FDXSidecar.from_address(<uintptr_t>context.sidecar)
    return Fields(sidecar, base, logical)


def findings(x, /):
    """Check a description against the rules of FDX as it is now, without raising.

    Args:
        x: A `fdx.Tensor`, or a capsule, which is not consumed.

    Returns:
        A list that holds the first `ValidationError`. It is empty if there is none, or no sidecar.

    Examples:
        >>> table = np.int32([[1, 0]])
        >>> pages = fdx.formats.paged(np.zeros((2, 4)), table, np.int32([5]))
        >>> fdx.formats.findings(pages)
        []
        >>> table[0, 0] = 9  # The pool has no such block.
        >>> fdx.formats.findings(pages)[0].rule
        'V21c'
    """
    cdef bint legacy
    if not PyCapsule_CheckExact(x):
        if type(x) is not Tensor or not (<Tensor>x).layout.traits & DESCRIBED:
            return []
        x = export_aligned(x, False)
    cdef DLManagedTensorVersioned* managed = <DLManagedTensorVersioned*>open_capsule(x, &legacy)
    if legacy or managed.version.major != DLPACK_MAJOR_VERSION:
        return []
    cdef Export* export = own_export(managed, False)
    if export == NULL or export.context.sidecar == NULL:
        return []
    # The validators let other threads run, and one of them may consume the capsule.
    cdef Tensor owner = <Tensor>export.owner
    cdef FDXContext context = export.context
    try:
        rules.validate(fields_at(&context, read_base(&managed.dl_tensor)))
        if owner.layout.traits & DESCRIBED:
            check_contents(<Binding>owner.attached.meaning)
    except errors.ValidationError as error:
        return [error.with_traceback(None)]
    return []


cdef int check_contents(Binding binding) except -1:
    """The rules that depend on the symbols' values and on what the block table holds now."""
    cdef Pages pages = binding.format.pages
    cdef int i
    for i in range(binding.format.live_count):
        live_length(&binding.format.extents[i], &binding.logical.symbols)
    if pages is not None:
        pages.check_ids()
        pages.live_length(binding.lengths[pages.seq_axis + 1])
    return 0
