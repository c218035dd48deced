"""The first values of an array, for a repr that is safe on any address."""

import os
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHOWN = 4


def preview(values: NDArray[Any]) -> str:
    """Empty if they cannot be read. A debugger may well print a Tensor with a wrong pointer."""
    elements: list[Any] = list(islice(np.nditer(values, ["zerosize_ok"], order="C"), _SHOWN))
    reading, writing = os.pipe()
    try:
        for element in elements:  # The system reports a bad address, where a read would crash.
            if os.write(writing, element.reshape(1).view("u1")) < element.itemsize:
                return ""
    except OSError:
        return ""
    finally:
        os.close(reading)
        os.close(writing)
    return f"[{', '.join(map(str, elements))}{', ...' * (values.size > _SHOWN)}], "
