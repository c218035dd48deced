"""The step that a case has reached, so that a failure is blamed on the code that was running."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fdx.conformance.validate.validation import summarize


class Step(NamedTuple):
    name: str
    in_dlpack: bool
    """Whether a crash in this step counts against the library's DLPack code."""


class Blocked(Exception):
    """The adapter, or code of the library that is not DLPack's, kept the case from an answer."""

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(f"{step}: {reason}")
        self.step, self.reason = step, reason


SETTING_UP = Step("setting up", False)
current = SETTING_UP
listeners: list[Callable[[Step], object]] = []
"""The worker reports each step before it runs, since a crash leaves no chance to do so after."""


def enter(step: Step) -> None:
    global current
    if step != current:
        current = step
        for listener in listeners:
            listener(step)


def begin(name: str, *keywords: str) -> None:
    """The library's DLPack code runs next, and answers for what is found until the next step."""
    enter(Step(f"{name} with {', '.join(keywords)}" if keywords else name, True))


@contextmanager
def outside(name: str, rehearsed: bool = False) -> Iterator[None]:
    """A step that is not DLPack's. An exception in it becomes Blocked.

    A rehearsed call has already worked in this case. If it crashes after a DLPack step, that step
    has left a bad pointer behind.
    """
    before = current
    tainted = rehearsed and before.in_dlpack
    enter(Step(f"{name}, after {before.name}" if tainted else name, tainted))
    try:
        yield
    except Exception as error:
        raise Blocked(name, f"it raised {summarize(error)}") from error
    finally:
        enter(before)
