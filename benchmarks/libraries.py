"""Other libraries as sources and targets, against the fastest correct route without fdx."""

from typing import Any

import h5py
import mlx.core as mx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import tensorflow as tf
import warp
import xarray as xr
from timing import Call, describe_machine, duration, heading, race, row

import fdx

SIZES = {"1,000 elements": 1000, "4M elements": 1 << 22}


def floats(count: int) -> Any:
    values = fdx.to_numpy(fdx.empty(count, "float32"))
    values[:] = 1
    return values


def to(target: str, **keywords: Any) -> Call:
    return lambda x: fdx.to(x, target, **keywords)


def without_nulls(column: Any) -> Any:
    assert not (column.has_nulls() if isinstance(column, pl.Series) else column.hasnans)
    return column.to_numpy()


def checked_int32(ids: Any) -> Any:
    assert ids.min() >= -(2**31) and ids.max() < 2**31
    return ids.astype("i4")


def dataset(count: int) -> Any:
    file = h5py.File(f"{count}.h5", "w", driver="core", backing_store=False)
    return file.create_dataset("x", data=floats(count))


def tf_view(values: Any) -> Any:
    return tf.experimental.dlpack.from_dlpack(values.__dlpack__())


def copied_column(values: Any) -> Any:
    return pa.array(values.copy())


def nullable(count: int) -> Any:
    return pd.Series(np.arange(count), dtype="Int64")


def transpose(count: int) -> Any:
    return floats(count).reshape(8, -1).T


read = fdx.to_numpy
CASES: list[tuple[str, Any, Call, str, Call]] = [
    ("a list", lambda n: floats(n).tolist(), read, "np.array", np.array),
    ("pandas", lambda n: pd.Series(floats(n)), read, "to_numpy", pd.Series.to_numpy),
    ("pandas, Int64", nullable, read, "hasnans, to_numpy", without_nulls),
    ("polars", lambda n: pl.Series(floats(n)), read, "has_nulls, to_numpy", without_nulls),
    ("xarray", lambda n: xr.DataArray(floats(n)), read, "np.asarray", np.asarray),
    ("h5py", dataset, read, "np.asarray", np.asarray),
    ("tf.Variable", lambda n: tf.Variable(floats(n)), read, "numpy", lambda v: v.numpy()),
    ("to TensorFlow", floats, to("tf"), "convert_to_tensor", tf.convert_to_tensor),
    ("the same, copy=False", floats, to("tf", copy=False), "from_dlpack", tf_view),
    ("to MLX", floats, to("mlx"), "mx.from_dlpack", mx.from_dlpack),
    ("to Warp", floats, to("warp"), "warp.from_dlpack", warp.from_dlpack),
    ("to Arrow", floats, to("arrow"), "copy, pa.array", copied_column),
    ("the same, copy=False", floats, to("arrow", copy=False), "pa.array", pa.array),
    ('order="C"', transpose, to("numpy", order="C"), "ascontiguousarray", np.ascontiguousarray),
    ('dtype="int32"', np.arange, to("numpy", dtype="int32"), "min, max, astype", checked_int32),
]

if __name__ == "__main__":
    warp.init()
    describe_machine("numpy", "pandas", "polars", "pyarrow", "mlx", "warp-lang")
    heading("Other libraries", "Case", "Against", *SIZES)
    for name, make, ours, peer_name, peer in CASES:
        cells = []
        for count in SIZES.values():
            batch = [make(count)] * (200 if count < 10_000 else 3)
            fast, slow = race([ours, peer], batch.copy, 7)
            cells.append(f"{slow / fast:.1f}x ({duration(fast)})")
        row(name, f"`{peer_name}`", *cells)
