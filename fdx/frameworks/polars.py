"""polars, whose own view of a plain column takes a small part of the time of its Arrow export."""

from typing import Any

import polars as pl

from fdx.frameworks.array_likes import StandInReader

_NUMBERS = {pl.Float32, pl.Float64} | {
    getattr(pl, f"{sign}Int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def _view(series: Any) -> Any:
    is_plain = type(series.dtype) in _NUMBERS and series.n_chunks() == 1 and not series.has_nulls()
    return series.to_numpy() if is_plain else None


ARRAY_TYPES = (pl.Series,)
framework = StandInReader(_view)
