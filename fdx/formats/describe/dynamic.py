"""Describing tensors whose length is known only at run time: symbolic axes and paged caches."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from operator import index
from typing import Any

from fdx.core.tensor import Tensor
from fdx.errors import BadArgumentError
from fdx.formats import buffer_views, codes
from fdx.formats.codes import SYM_NONE, ExtentKind, Role, member
from fdx.formats.describe.assembly import dtype_code
from fdx.formats.describe.placement import pool_strides
from fdx.formats.described import rebuild
from fdx.formats.errors import GatherIncoherent

Symbol = str | int


@dataclass(frozen=True)
class Extent:
    """The live length of an axis: one symbol, or a constant plus a sum of symbols.

    Attributes:
        terms: A symbol, or a mapping from up to four symbols to their coefficients.
        constant: What is added to the sum.
        min: The smallest length that is valid.
        scope: What settles the length: `"input_determined"`, `"data_determined"` or
            `"session_scoped"`.
    """

    terms: Symbol | Mapping[Any, int]
    _: KW_ONLY
    constant: int = 0
    min: int = 0
    scope: object = "input_determined"


def _symbol_id(symbol: Symbol, names: dict[str, int]) -> int:
    """A name has the same id in every tensor and process."""
    if not isinstance(symbol, str):
        return index(symbol)
    number = names[symbol] = codes.name_hash(symbol) % SYM_NONE
    if list(names.values()).count(number) > 1:
        raise BadArgumentError(f"the symbol {symbol!r} has the id of another; rename it")
    return number


def _extent(live: Extent | Symbol | None, capacity: int, names: dict[str, int]) -> dict[str, Any]:
    if live is None:
        return {"min": capacity, "capacity": capacity}
    live = live if isinstance(live, Extent) else Extent(live)
    given = live.terms if isinstance(live.terms, Mapping) else {live.terms: 1}
    terms = sorted((_symbol_id(symbol, names), index(coeff)) for symbol, coeff in given.items())
    scope = member(codes.Scope, live.scope, "scope")
    fields = {"min": index(live.min), "capacity": capacity, "sym_scope": scope}
    if len(terms) == 1 and terms[0][1] == 1 and not live.constant:
        return fields | {"kind": ExtentKind.RANGE, "sym_id": terms[0][0]}
    written = [{"sym_id": symbol, "coeff": coeff} for symbol, coeff in terms[:4]]
    affine = {"c0": index(live.constant), "term_count": min(len(terms), 255), "terms": written}
    return fields | {"kind": ExtentKind.AFFINE, "affine": affine}


def _axis(axis: int, ndim: int) -> int:
    if not -ndim <= index(axis) < ndim:
        raise BadArgumentError(f"axis {axis} is not one of the {ndim} axes")
    return index(axis) % ndim


def symbolic(data: object, axes: Mapping[int, Extent | Symbol]) -> Tensor:
    """Describe an array of which only the start of some axes is in use, such as a KV cache.

    Args:
        data: Any array. Its shape is the capacity.
        axes: For each such axis, the name of a symbol for its live length, or an `Extent`.

    Returns:
        A `fdx.Tensor` over the same memory. Once its symbols are bound, it converts to a view of
        the live part.

    Raises:
        BadArgumentError: An axis does not exist, or is named twice.
        ValidationError: An extent does not fit its axis.

    Examples:
        >>> cache = fdx.formats.symbolic(np.zeros((8, 512)), {1: "tokens"})
        >>> cache.shape, cache.bind(tokens=17).shape
        ((8, None), (8, 17))
    """
    tensor = buffer_views.buffer_of(data)
    live = {_axis(axis, tensor.ndim): extent for axis, extent in axes.items()}
    if len(live) < len(axes):
        raise BadArgumentError(f"{list(axes)} names an axis twice")
    names: dict[str, int] = {}
    extents = [_extent(live.get(axis), length, names) for axis, length in enumerate(tensor.shape)]
    description = {"extents": extents, "symbol_ids": names, "buffers": [{"role": Role.DATA}]}
    return rebuild(description, [tensor])


def bind(tensor: Tensor, values: Mapping[Any, int] | None = None, /, **named: int) -> Tensor:
    """Give values to the symbolic lengths of a Tensor. `Tensor.bind` is the same call.

    Args:
        tensor: A Tensor from `symbolic` or `paged`.
        values: The value of each symbol, as a mapping.
        **named: The same, as keywords.

    Returns:
        A new `fdx.Tensor` over the same memory. Symbols that are not named keep their values.

    Raises:
        BadArgumentError: The Tensor has no such symbol.
        ValidationError: A length would be out of its range.

    Examples:
        >>> cache = fdx.formats.symbolic(np.arange(6), {0: "n"})
        >>> fdx.formats.bind(cache, n=2).tolist()
        [0, 1]
    """
    return tensor.bind(values, **named)


def _unsigned(array: object) -> Tensor:
    """Frameworks index with int32, whose -1 is FDX's unmapped block."""
    tensor = buffer_views.buffer_of(array)
    if tensor.dtype.name not in ("int32", "uint32"):
        raise GatherIncoherent(
            "V18", f"a block table and its lengths are int32 or uint32; convert the {tensor.dtype}"
        )
    return buffer_views.view_as(tensor, "uint32", tensor.shape, tensor.strides)


def paged(
    pool: object,
    table: object,
    lengths: object = None,
    *,
    length: Extent | Symbol | None = None,
    seq_axis: int = 0,
    unmapped: int = -1,
) -> Tensor:
    """Describe sequences whose tokens lie in the blocks of a pool, as in a paged KV cache.

    Args:
        pool: An array of the shape `[blocks, tokens, ...]`, with no gaps.
        table: int32 or uint32 block ids. `table[s, i]` is the block of page i of sequence s.
        lengths: The length of each sequence, as int32 or uint32.
        length: A symbol, or an `Extent`, for the length of the result.
        seq_axis: Where the tokens go among the axes of one sequence.
        unmapped: The id that marks a page with no block.

    Returns:
        A `fdx.Tensor` that follows later changes to the three arrays. It converts to a copy with
        one row for each sequence, and zeros past each sequence's end.

    Raises:
        ValidationError: The arrays do not fit together, or an id or a length is out of range.

    Examples:
        >>> pool = np.arange(8).reshape(4, 2)
        >>> pages = fdx.formats.paged(pool, np.int32([[3, 0], [1, -1]]), np.int32([3, 1]))
        >>> fdx.to_numpy(pages).tolist()
        [[6, 7, 0], [2, 0, 0]]
    """
    blocks, ids = buffer_views.buffer_of(pool), _unsigned(table)
    if blocks.ndim < 2 or ids.ndim != 2:
        raise GatherIncoherent(
            "V18",
            f"the pool has the shape {blocks.shape} and the table {ids.shape}; they must be "
            "[blocks, tokens, ...] and [sequences, pages]",
        )
    count, tokens, *shape = blocks.shape
    axis, capacity = _axis(seq_axis, len(shape) + 1), tokens * ids.shape[1]
    shape.insert(axis, capacity)
    gather: dict[str, Any] = {
        "kind": 1,
        "num_blocks": count,
        "block_size": tokens,
        "physical_ndim": blocks.ndim,
        "physical_shape": blocks.shape,
        "physical_strides": pool_strides(blocks),
        "element_dtype": dtype_code(blocks.dtype),
        "block_table": {
            "table_buffer": 1,
            "id_dtype": codes.Element.U32,
            "max_blocks_per_seq": ids.shape[1],
            "unmapped_sentinel": index(unmapped) + 2**32 * (unmapped < 0),
        },
        "num_sequences": ids.shape[0],
        "max_seq_capacity": capacity,
        "logical_ndim": len(shape),
        "logical_shape": shape,
        "seq_axis": axis,
    }
    buffers = {Role.POOL: blocks, Role.BLOCK_TABLE: ids}
    names: dict[str, int] = {}
    if lengths is not None:
        gather["context_lens_buffer"], buffers[Role.CONTEXT_LENS] = 2, _unsigned(lengths)
    if length is not None:
        extents = [_extent(length if i == axis else None, n, names) for i, n in enumerate(shape)]
        gather |= {"logical_extents": extents, "logical_extents_count": len(extents)}
        if "sym_id" in extents[axis] and not extents[axis]["min"]:
            gather["context_len_sym"] = extents[axis]["sym_id"]
            gather["context_len_scope"] = extents[axis]["sym_scope"]
    description = {
        "gather": gather,
        "extents": [_extent(None, buffer_views.spanned_bytes(blocks).size, names)],
        "symbol_ids": names,
        "buffers": [{"role": role} for role in buffers],
    }
    return rebuild(description, list(buffers.values()))


def check_block_table(tensor: Tensor, operand: object) -> None:
    """Check that a block table which a kernel gets separately is the one that a Tensor uses.

    Args:
        tensor: A Tensor from `paged`.
        operand: The kernel's table. It must be the same memory; equal contents are not enough.

    Raises:
        BadArgumentError: The Tensor is not paged.
        ValidationError: The operand is another table.

    Examples:
        >>> table = np.int32([[1, 0]])
        >>> pages = fdx.formats.paged(np.zeros((2, 4)), table, np.int32([5]))
        >>> fdx.formats.check_block_table(pages, table)
    """
    sidecar = tensor.sidecar
    if sidecar is None or sidecar.gather is None:
        raise BadArgumentError("this Tensor is not paged; see fdx.formats.paged")
    own, given = sidecar.arrays[sidecar.gather.block_table.table_buffer], _unsigned(operand)
    if buffer_views.base_of(own) != buffer_views.base_of(given):
        raise GatherIncoherent(
            "V21b", "the operand is not the tensor's own block table; equal contents are not enough"
        )
