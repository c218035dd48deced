"""Delaying a stream, so that a missing wait shows."""

import time

ROUNDS = 1000
SHORT = 600_000  # GPU cycles: about 0.3 ms, several times what a round's host code takes.
LONG = 400_000_000


def delay(stream, cycles=SHORT):
    """Keep a torch stream, a CuPy stream or a handle busy."""
    import torch

    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    busy = torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
    with torch.cuda.stream(busy):
        torch.cuda._sleep(cycles)


def count_wrong(one_round, rounds=ROUNDS):
    """`one_round(n)` returns what was read where n was written."""
    one_round(0)  # Compiles the kernels.
    return sum(one_round(n) != n for n in range(1, rounds + 1))


def soon(condition):
    """Release happens on another thread."""
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def slow_jax_sum(jax):
    """Reads its argument only after about a millisecond of other work."""
    square = jax.numpy.zeros((2048, 2048))

    @jax.jit
    def run(values, square):
        for _ in range(12):
            square = square @ square
        return values + square[0, 0]

    return lambda values: run(values, square)
