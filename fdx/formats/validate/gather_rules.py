"""Rules V18 to V21 as far as a sidecar alone decides them. decoding.pyx reads the table."""

from math import prod

from fdx.formats import codes
from fdx.formats.codes import SIDECAR_AXES, SYM_NONE, Element, ExtentKind, Flag, Role
from fdx.formats.errors import (
    BufferRefOutOfRange,
    CapacityNotBacked,
    DishonestBase,
    GatherAddressOverflow,
    GatherIncoherent,
    UnsupportedGatherKind,
)
from fdx.formats.validate.extent_rules import check_extents
from fdx.formats.validate.fields import Fields, itemsize, shape_of, span, strides_of


def check_gather(subject: Fields) -> None:
    if subject.sidecar.gather.kind:
        for check in (_check_geometry, _check_pool, _check_buffers, _check_sequences):
            check(subject)


def _need(rule: str, holds: object, what: str) -> None:
    if not holds:
        raise GatherIncoherent(rule, f"a paged tensor needs {what}")


def _check_geometry(subject: Fields) -> None:
    gather, table = subject.sidecar.gather, subject.sidecar.gather.block_table
    if gather.kind != 1:
        raise UnsupportedGatherKind("V18", f"the gather kind is {gather.kind}; fdx knows only 1")
    counts = (gather.num_blocks, gather.block_size, gather.num_sequences, table.max_blocks_per_seq)
    _need("V18", all(counts), "at least one block, token in a block, sequence and table column")
    _need("V18", table.id_dtype == Element.U32, "32-bit block ids; convert the table to int32")
    _need("V18", 2 <= gather.physical_ndim <= SIDECAR_AXES >= gather.logical_ndim, "2 to 6 axes")
    _need("V18", tuple(gather.physical_shape[:2]) == counts[:2], "a pool of [blocks, tokens, ...]")
    _need("V18", min(gather.physical_strides[: gather.physical_ndim]) >= 0, "no negative stride")
    _need("V18", gather.max_seq_capacity == counts[1] * counts[3], "the capacity of its table")
    _need("V18", table.unmapped_sentinel >= gather.num_blocks, "a sentinel that is no block's id")
    _need("V18", itemsize(gather.element_dtype), "elements of whole bytes")


def _check_pool(subject: Fields) -> None:
    gather, buffers = subject.sidecar.gather, subject.buffers
    size, ndim = itemsize(gather.element_dtype), gather.physical_ndim
    shape, strides = gather.physical_shape[:ndim], gather.physical_strides[:ndim]
    needed = strides[0] * gather.num_blocks * size
    if not subject.sidecar.flags & Flag.MEANING_REQUIRES_EXT:
        raise DishonestBase("V19", "a paged tensor must have the flag MEANING_REQUIRES_EXT")
    if subject.base_shape != (needed,):
        raise DishonestBase(
            "V19",
            f"the pool spans {prod(subject.base_shape)} bytes, and its blocks take {needed}; "
            "give a pool with no gaps whose blocks are its outermost axis in memory",
        )
    if gather.pool_buffer < len(buffers):
        pool = buffers[gather.pool_buffer]
        room = min(needed, pool.size_bytes - pool.byte_offset)
        reach = max(needed, span(shape, strides, size)[1])
        if reach > room:
            raise CapacityNotBacked("V20", f"the pool's axes reach {reach} bytes of {room}")


def _check_buffers(subject: Fields) -> None:
    gather, buffers = subject.sidecar.gather, subject.buffers
    table, sequences = gather.block_table, gather.num_sequences
    pool_shape = tuple(gather.physical_shape[: gather.physical_ndim])
    parts = [
        (gather.pool_buffer, Role.POOL, gather.element_dtype, pool_shape),
        (table.table_buffer, Role.BLOCK_TABLE, Element.U32, (sequences, table.max_blocks_per_seq)),
    ]
    if gather.context_lens_buffer != codes.BUFFER_NONE:
        parts.append((gather.context_lens_buffer, Role.CONTEXT_LENS, Element.U32, (sequences,)))
    for index, role, dtype, shape in parts:
        roles = (role, Role.DATA) if role is Role.POOL else (role,)
        if index >= len(buffers) or buffers[index].role not in roles:
            raise BufferRefOutOfRange("V21a", f"buffer {index} is no {role.name} buffer")
        found = buffers[index]
        _need(
            "V21a",
            (found.dtype, shape_of(found)) == (dtype, shape),
            f"a {role.name} buffer of {codes.DTYPES[dtype]} and the shape {shape}, not of "
            f"{codes.DTYPES[found.dtype]} and {shape_of(found)}",
        )
    steps = zip(pool_shape, gather.physical_strides, strides_of(buffers[0]), strict=False)
    _need(
        "V21a",
        gather.pool_buffer == 0 and all(n == 1 or ours == its for n, ours, its in steps),
        "its pool, with the strides that it states, as buffer 0",
    )


def _check_sequences(subject: Fields) -> None:
    gather, extents = subject.sidecar.gather, subject.paged_extents
    shape, axis = list(gather.logical_shape[: gather.logical_ndim]), gather.seq_axis
    inner = list(gather.physical_shape[2 : gather.physical_ndim])
    _need(
        "V21e",
        axis <= len(inner) and shape == [*inner[:axis], gather.max_seq_capacity, *inner[axis:]],
        f"a logical shape of {tuple(inner)} with the tokens at seq_axis",
    )
    _need("V21e", gather.logical_extents_count in (0, len(shape)), "no extent, or one an axis")
    check_extents(extents, shape)
    live = [index for index, extent in enumerate(extents) if extent.kind != ExtentKind.SCALAR]
    _need("V21e", live in ([], [axis]), "its only live length on seq_axis")
    if gather.context_len_sym != SYM_NONE:
        agrees = live and extents[axis].sym_id == gather.context_len_sym and not extents[axis].min
        _need("V21e", agrees, "a range from 0 with the symbol context_len_sym on seq_axis")
    has_lengths = gather.context_lens_buffer != codes.BUFFER_NONE
    _need("V21e", live or has_lengths, "lengths, or a symbol for a length that all share")
    if gather.num_sequences * prod(shape) * max(itemsize(gather.element_dtype), 4) >= 2**63:
        raise GatherAddressOverflow(
            "V21d", f"{gather.num_sequences} sequences of {tuple(shape)} overflow an address"
        )
