"""pandas, whose own conversions turn a missing value into NaN, and its integers into floats."""

from typing import Any

import numpy as np
import pandas as pd

from fdx.errors import HiddenMeaningError, UnsupportedDTypeError, type_name
from fdx.frameworks.array_likes import StandInReader
from fdx.frameworks.columns import stack_columns


def _values(array: Any) -> Any:
    """An ndarray, or an Arrow column."""
    if type(array) is pd.Series:
        values = array.values
        if type(values) is np.ndarray and values.dtype.kind in "biufc":
            return values
    elif isinstance(array, pd.DataFrame):
        return _matrix(array)
    dtype = array.dtype
    if isinstance(dtype, np.dtype):  # Here NaN is a value.
        return np.asarray(array)
    column = getattr(array, "array", array)
    if isinstance(dtype, pd.ArrowDtype):
        return column.__arrow_array__()
    if np.any(column.isna()):
        raise HiddenMeaningError(
            f"this {type_name(array)} has nulls, which cannot cross; "
            "use .fillna(value) or .dropna()"
        )
    if isinstance(dtype, pd.DatetimeTZDtype):
        raise UnsupportedDTypeError("NumPy has no time zones; use .dt.tz_convert(None) for UTC")
    values = np.asarray(column, getattr(dtype, "numpy_dtype", None)).view()
    values.flags.writeable = False  # A write would escape pandas' copy-on-write.
    return values


def _matrix(frame: Any) -> Any:
    dtypes = set(frame.dtypes.values)
    if len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype):
        return frame.to_numpy()
    columns = []
    for _, column in frame.items():
        values = _values(column)
        if getattr(values, "null_count", 0):
            raise HiddenMeaningError(
                f"column {column.name!r} has nulls, which cannot cross; "
                "use .fillna(value) or .dropna()"
            )
        columns.append(np.asarray(values))
    return stack_columns(frame.columns, columns, len(frame))


ARRAY_TYPES = (pd.Series, pd.DataFrame, pd.Index, pd.api.extensions.ExtensionArray)
framework = StandInReader(_values, writes_anyway=True)
