"""xarray, which is slow to say that it lacks an attribute."""

from typing import Any

import numpy as np
import xarray as xr

from fdx.frameworks.array_likes import StandInReader


def _view(array: Any) -> Any:
    held = getattr(array.variable, "_data", None)  # The public `data` would load a file.
    return held if type(held) is np.ndarray else None


ARRAY_TYPES = (xr.DataArray,)
framework = StandInReader(_view)
