"""What the origin adds to an export, and recover() among many live tensors."""

import numpy as np
from timing import duration, heading, race, row

import fdx
from fdx.capability import Backend

if __name__ == "__main__":
    heading("Origins", "Call", "Time")
    table, values = Backend("mylib"), np.ones((8, 8), "f4")
    for name, source in (
        ("`ndarray.__dlpack__()`", values),
        ("`Tensor.__dlpack__()`, with its origin", fdx.from_dlpack(values)),
        ("the same with a backend attached", fdx.from_dlpack(values).with_backend(table)),
    ):
        row(name, duration(*race([type(source).__dlpack__], ([source] * 5000).copy)))
    arrays = [fdx.to_numpy(fdx.empty(16, "f4").with_backend(table)) for _ in range(100_000)]
    scattered = [arrays[index] for index in np.random.default_rng(0).permutation(len(arrays))]
    row(
        "`recover`, in random order among 100,000 live exports",
        duration(*race([fdx.recover], scattered.copy, 5)),
    )
