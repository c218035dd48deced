"""The columns of a table as one matrix, with every value exact."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdx.errors import UnsupportedDTypeError


def stack_columns(names: Sequence[Any], columns: Sequence[NDArray[Any]], rows: int) -> NDArray[Any]:
    dtypes = {column.dtype for column in columns}
    for name, column in zip(names, columns, strict=True):
        if column.dtype.kind not in ("biufc" if len(dtypes) > 1 else "biufcmM"):
            raise UnsupportedDTypeError(
                f"column {name!r} holds {column.dtype}; select the numeric columns"
            )
    matrix = np.empty((len(columns), rows), np.result_type(*dtypes) if dtypes else "f8")
    for name, column, row in zip(names, columns, matrix, strict=True):
        may_round = column.dtype.kind in "iu" and column.itemsize == 8 and row.dtype.kind in "fc"
        if may_round and rows and max(-int(column.min()), int(column.max())) > 2**53:
            raise UnsupportedDTypeError(
                f"column {name!r} has integers that the table's common type, {row.dtype}, would "
                "round; convert that column by itself"
            )
        row[...] = column
    return matrix.T
