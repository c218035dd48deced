"""Arrow arrays that are put together from raw buffers, against a NumPy model of their values."""

from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import fdx
from fdx.errors import CopyRequiredError, ExchangeError
from fuzzing.mutations import noise
from fuzzing.uses import agree_but_for_nans, use

NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64", "bool", "bool", "bool"]
FIXED_WIDTH = [pa.timestamp("ns"), pa.timestamp("s", "UTC"), pa.duration("us"), pa.date32()]
FIXED_WIDTH += [pa.time64("us"), pa.binary(4), pa.decimal128(9, 2), pa.bool8(), pa.uuid()]
OTHERS = [pa.null(), pa.string(), pa.list_(pa.int8()), pa.dictionary(pa.int8(), pa.float32())]
OTHERS += [pa.run_end_encoded(pa.int32(), pa.int8()), pa.opaque(pa.int8(), "code", "vendor")]
OTHERS += [pa.list_(pa.date32(), 2), pa.struct([("inner", pa.struct([("x", pa.int8())]))])]


class Column(NamedTuple):
    array: Any
    values: NDArray[Any]
    nulls: NDArray[np.bool_]  # For each row, whether it holds a null at any depth.


@dataclass
class ForeignArray:
    """Another library's, which offers only the Arrow PyCapsule interface."""

    source: Any

    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        return self.source.__arrow_c_array__(requested_schema)


@dataclass
class ForeignStream:
    source: Any

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self.source.__arrow_c_stream__(requested_schema)


def draw_type(random: Random, depth: int) -> Any:
    if not depth:
        return pa.type_for_alias(random.choice(NUMBERS))
    inner = draw_type(random, depth - 1)
    if random.random() < 0.5:
        return pa.list_(inner, random.randrange(5))
    shape = [random.choice([0, 1, 1, 2, 2, 2, 3, 3]) for _ in range(random.randrange(4))]
    order = random.choice([None, random.sample(range(len(shape)), len(shape))])
    return pa.fixed_shape_tensor(inner, shape, permutation=order)


def as_buffer(random: Random, raw: NDArray[np.uint8]) -> Any:
    """It may start at any address, and ends where its allocation does."""
    shift = random.choice([0, 0, 0, 1, 4])
    return pa.py_buffer(np.concatenate([np.zeros(shift, "u1"), raw])[shift:])


def draw_column(random: Random, kind: Any, rows: int) -> Column:
    """Each level has an offset of its own, and perhaps nulls, also before its first row."""
    if isinstance(kind, pa.FixedShapeTensorType):
        storage, values, nulls = draw_column(random, kind.storage_type, rows)
        order = [axis + 1 for axis in kind.permutation or range(len(kind.shape))]
        values = values.reshape(rows, *kind.shape, *values.shape[2:])
        values = values.transpose(0, *order, *range(len(order) + 1, values.ndim))
        return Column(pa.ExtensionArray.from_storage(kind, storage), values, nulls)
    offset = random.choice([0, 0, 1, 3, 8, 13])
    count, buffers, children = offset + rows, [None], None
    nulls = np.zeros(count, bool)
    if random.random() < 0.2:
        nulls[random.randrange(count + 1) :][:1] = True
        buffers[0] = as_buffer(random, np.packbits(~nulls, bitorder="little"))
    if isinstance(kind, pa.FixedSizeListType):
        child = draw_column(random, kind.value_type, count * kind.list_size)
        values = child.values.reshape(count, kind.list_size, *child.values.shape[1:])
        nulls |= child.nulls.reshape(count, kind.list_size).any(1)
        children = [child.array]
    elif kind == pa.bool_():
        raw = noise(random, -(-count // 8))
        values = np.unpackbits(raw, count=count, bitorder="little").astype(bool)
        buffers.append(as_buffer(random, raw))
    else:
        values = noise(random, count, kind.to_pandas_dtype())
        absent = not count and random.random() < 0.5
        buffers.append(None if absent else as_buffer(random, values.view("u1")))
    array = pa.Array.from_buffers(kind, rows, buffers, -1, offset, children)
    array.validate(full=True)
    return Column(array, values[offset:], nulls[offset:])


def in_chunks(random: Random, kind: Any, lengths: list[int]) -> Column:
    empty, *chunks = (draw_column(random, kind, rows) for rows in [0, *lengths])
    _, values, nulls = zip(empty, *chunks, strict=True)
    array = pa.chunked_array([chunk.array for chunk in chunks], kind)
    return Column(array, np.concatenate(values), np.concatenate(nulls))


def draw_table(random: Random, rows: int) -> Column:
    kinds = [draw_type(random, 0)] * random.randint(1, 3)
    kinds += [draw_type(random, 0)] * random.randrange(2)
    arrays, values, nulls = zip(*(draw_column(random, kind, rows) for kind in kinds), strict=True)
    make = random.choice([pa.Table, pa.RecordBatch, pa.StructArray]).from_arrays
    table = make(list(arrays), names=[random.choice("abc") for _ in kinds])
    return Column(table, np.stack(values, 1), np.any(nulls, 0))


def draw_tensor(random: Random) -> Column:
    shape = [random.randrange(5) for _ in range(random.randint(1, 4))]
    values = noise(random, shape, random.choice(NUMBERS[:11]))
    values = values.transpose(random.sample(range(values.ndim), values.ndim))
    values = values[..., :: random.randint(1, 2)]
    return Column(pa.Tensor.from_numpy(values), values, np.zeros(0, bool))


def draw_source(random: Random) -> Column:
    form, depth = random.randrange(8), random.choice([0, 0, 1, 1, 2, 3])
    rows = random.randrange(6 if depth else 200)
    if form == 0:
        return draw_tensor(random)
    if form == 1:
        column = draw_table(random, rows)
    elif form <= 3:
        lengths = [random.randint(0, rows) for _ in range(random.randrange(4))]
        column = in_chunks(random, draw_type(random, depth), lengths)
    else:
        column = draw_column(random, draw_type(random, depth), rows)
    if random.random() < 0.4:
        first, end = sorted(random.randint(0, len(column.array)) for _ in range(2))
        column = Column(*(part[first:end] for part in column))
    array, values, nulls = column
    if isinstance(array, pa.FixedShapeTensorArray) and len(array) and random.random() < 0.3:
        row = random.randrange(len(array))
        return Column(array[row], values[row], nulls[row])
    if random.random() < 0.2:
        foreign = ForeignArray if hasattr(array, "__arrow_c_array__") else ForeignStream
        return Column(foreign(array), values, nulls)
    return column


def try_other_type(random: Random) -> bool:
    """A type that is no number is refused, alone or in a table."""
    kind, rows = random.choice(FIXED_WIDTH + OTHERS), random.randrange(3)
    column = pa.nulls(rows, kind)
    if kind in FIXED_WIDTH:
        column = pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(bytes(16 * rows))])
    source = random.choice([column, pa.chunked_array([column] * 2), pa.table({"a": column})])
    try:
        fdx.from_dlpack(source)
    except ExchangeError:
        return False
    raise AssertionError(f"{kind} was accepted")


def try_input(random: Random) -> bool:
    if random.random() < 0.05:
        return try_other_type(random)
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
        source, values, nulls = draw_source(random)
        copy = random.choice([None, True, False])
        try:
            tensor = fdx.from_dlpack(source, copy=copy)
        except ExchangeError as error:
            refused_a_copy = copy is False and isinstance(error, CopyRequiredError)
            assert nulls.any() or refused_a_copy or "would round" in str(error), error
            return False
    assert not nulls.any()
    assert tensor.shape == values.shape
    del source  # The Tensor alone must keep the buffers.
    found = fdx.to_numpy(tensor)
    assert found.dtype == values.dtype and agree_but_for_nans(found, values)
    use(random, tensor)
    if values.ndim:
        assert agree_but_for_nans(fdx.to_numpy(fdx.to(tensor, "pyarrow")), values)
    return True
