"""Where each buffer of an offer lies, as one string of bytes, since objects are slow to pickle."""

from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memcpy

from fdx.abi.dlpack cimport DLDataType, DLTensor
from fdx.core.layout cimport MAX_AXES, PADDED, READ_ONLY
from fdx.core.tensor cimport Tensor
from fdx.core.views cimport checked_view

from fdx.sharing.errors import SharingError

# Only the first 2 * ndim axes are written.
cdef struct Piece:
    int64_t offset
    int32_t block, ndim
    uint32_t traits
    DLDataType dtype
    int64_t axes[2 * MAX_AXES]

cdef Py_ssize_t HEAD_BYTES = sizeof(Piece) - 2 * MAX_AXES * sizeof(int64_t)


cdef int add_piece(bytearray pieces, Tensor buffer, int block, int64_t offset) except -1:
    cdef Piece piece
    cdef int axis, ndim = buffer.dl.ndim
    piece.offset, piece.block, piece.ndim = offset, block, ndim
    piece.traits, piece.dtype = buffer.layout.traits & (PADDED | READ_ONLY), buffer.dl.dtype
    for axis in range(ndim):
        piece.axes[axis], piece.axes[ndim + axis] = buffer.dl.shape[axis], buffer.dl.strides[axis]
    pieces += (<char*>&piece)[:HEAD_BYTES + 2 * ndim * sizeof(int64_t)]
    return 0


cdef list open_pieces(bytes pieces, list blocks):
    """A Tensor for each piece, once it is known to lie within its block."""
    cdef const char* cursor = pieces
    cdef const char* end = cursor + len(pieces)
    cdef list buffers = []
    cdef Py_ssize_t length
    cdef DLTensor view
    cdef Piece piece
    while end - cursor >= HEAD_BYTES:
        memcpy(&piece, cursor, HEAD_BYTES)
        length = HEAD_BYTES + 2 * <Py_ssize_t>piece.ndim * 8
        if not 0 <= piece.ndim <= MAX_AXES or length > end - cursor:
            break
        memcpy(&piece, cursor, length)
        view.ndim, view.dtype = piece.ndim, piece.dtype
        view.shape, view.strides = piece.axes, piece.axes + piece.ndim
        buffers.append(
            checked_view(
                blocks[piece.block], &view, piece.offset, piece.traits & (PADDED | READ_ONLY)
            )
        )
        cursor += length
    if cursor != end:
        raise SharingError("this handle is corrupt")
    return buffers
