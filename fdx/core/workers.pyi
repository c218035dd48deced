from collections.abc import Callable

MAX_WORKERS: int

def share_work(work: Callable[[], object], workers: int) -> None: ...
