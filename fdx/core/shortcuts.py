"""The switch for every use of a framework's private interfaces, and where their tests run."""

import os
from collections.abc import Callable
from threading import Thread
from typing import TypeVar

SHORTCUTS_ALLOWED = os.environ.get("FDX_SHORTCUTS", "1") != "0"

Result = TypeVar("Result")


def outside_transforms(probe: Callable[[], Result]) -> Result:
    """Call `probe` on a new thread, since torch and JAX keep their modes and traces by thread."""
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(probe())
        except BaseException as error:
            errors.append(error)

    thread = Thread(target=run, name="fdx-probe")
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]
