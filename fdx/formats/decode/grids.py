"""The lookup grids of GGML's IQ types. They are large, so they come from the gguf package."""

from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from fdx.errors import HiddenMeaningError
from fdx.formats.kind_table import GRID_SIZES, KINDS

_GRIDS: dict[int, NDArray[np.float32]] = {}


def grid_of(kind: int) -> NDArray[np.float32]:
    """The values of all entries in a row. They are small integers, and are never freed."""
    if kind in _GRIDS:
        return _GRIDS[kind]
    name = next(name for name, number in KINDS.items() if number == kind)
    try:
        source = getattr(import_module("gguf.quants"), name)
        source.init_grid()
        grid = np.array(source.grid, np.float32).ravel()
        if grid.size != GRID_SIZES[kind]:  # The decoder does not check its indices.
            raise ValueError(f"its grid has {grid.size} values, not {GRID_SIZES[kind]}")
    except (ImportError, AttributeError, ValueError) as error:
        raise HiddenMeaningError(
            f"decoding {name} needs a lookup grid from the gguf package ({error}); "
            "pip install --upgrade gguf"
        ) from error
    return _GRIDS.setdefault(kind, grid)  # Another thread may be reading its own by now.
