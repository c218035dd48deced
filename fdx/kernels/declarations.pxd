from libc.stdint cimport int32_t

from fdx.abi.api cimport (
    FDX_MAY_COPY, FDX_NEED_COLUMN_MAJOR, FDX_NEED_LASTING, FDX_NEED_ROW_MAJOR, FDX_NEED_WRITABLE,
    FDXArg, FDXNeeds,
)


cdef int check_needs(const FDXNeeds* needs) except -1
cdef object signature_of(const FDXArg* args, int32_t count)


cdef inline bint is_sensible(const FDXNeeds* needs) noexcept:
    cdef int known = (
        FDX_NEED_WRITABLE | FDX_NEED_ROW_MAJOR | FDX_NEED_COLUMN_MAJOR | FDX_MAY_COPY
        | FDX_NEED_LASTING
    )
    return not (needs.flags & ~known or needs.alignment & (needs.alignment - 1))
