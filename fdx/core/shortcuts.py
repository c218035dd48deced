"""The gate for every use of a framework's private interfaces."""

import os
import re
from collections.abc import Callable
from threading import Thread
from typing import TypeVar

SHORTCUTS_ALLOWED = os.environ.get("FDX_SHORTCUTS", "1") != "0"

TESTED = {
    "torch storage": ((2, 9), (2, 14)),
    "torch tensors": ((2, 10), (2, 14)),
    "torch constructors": ((2, 10), (2, 14)),
    "torch copy-on-write": ((2, 13), (2, 14)),
    "cupy arrays": ((14, 2), (14, 2)),
    "jax routes": ((0, 10), (0, 12)),
}
"""The first and the last release of its library that each shortcut was tested with."""

verdicts: dict[str, str | None] = {}
"""For each shortcut that has been tried, None if it is on, or else the reason why not."""

Result = TypeVar("Result")


def admit(name: str, version: str, self_test: Callable[[], object], lacks: str = "") -> bool:
    """Whether a shortcut may be used. `lacks` names something that it needs and does not have."""
    first, last = TESTED[name]
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    reason = None
    if not SHORTCUTS_ALLOWED:
        reason = "FDX_SHORTCUTS is 0"
    elif not first <= release <= last:
        reason = f"it was tested with {first[0]}.{first[1]} to {last[0]}.{last[1]}, not {version}"
    elif lacks:
        reason = f"it needs {lacks}"
    else:
        try:
            reason = None if outside_transforms(self_test) else "its self-test failed"
        except Exception as error:  # A private interface can break in any way.
            reason = f"its self-test raised {error!r}"
    verdicts[name] = reason
    return reason is None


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
