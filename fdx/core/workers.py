"""The threads that share large copies."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from numpy.typing import NDArray

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
MAX_WORKERS = min(_CORES or 1, 16)
_BYTES_PER_WORKER = 1 << 20


@cache
def _pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and often never needed.

    return ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="fdx-copy")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share_work(work: Callable[[], object], workers: int) -> None:
    """Run `work` here and on idle threads. Each run takes pieces until none is left."""
    helpers: list[Future[object]] = []
    with suppress(RuntimeError):  # At exit no thread starts, and this one does everything.
        for _ in range(min(workers, MAX_WORKERS) - 1):
            helpers.append(_pool().submit(work))
    try:
        work()
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


def copy_array(target: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy into a row-major array. NumPy releases the GIL while it copies."""
    workers = min(target.nbytes // _BYTES_PER_WORKER, MAX_WORKERS)
    if workers < 2 or target.ndim == 0:
        target[...] = source
        return
    extents = target.shape
    axis = next((i for i, n in enumerate(extents) if n >= workers), extents.index(max(extents)))
    step = -(-extents[axis] // workers)
    starts = iter(range(0, extents[axis], step))

    def work() -> None:
        for start in starts:
            piece = (slice(None),) * axis + (slice(start, start + step),)
            target[piece] = source[piece]

    share_work(work, workers)
