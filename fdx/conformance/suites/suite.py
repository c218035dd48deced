"""Every case, in the order in which they run."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from fdx.conformance.adapters import AdapterError
from fdx.conformance.suites import (
    consumer_cases,
    copy_cases,
    device_cases,
    producer_cases,
    release_cases,
    stream_cases,
    table_cases,
)
from fdx.conformance.suites.cases import Case

CASES = {
    case.id: case
    for case in (
        *producer_cases.CASES,
        *copy_cases.PRODUCER_CASES,
        *device_cases.PRODUCER_CASES,
        *release_cases.CASES,
        *table_cases.CASES,
        *stream_cases.PRODUCER_CASES,
        *consumer_cases.CASES,
        *copy_cases.CONSUMER_CASES,
        *device_cases.CONSUMER_CASES,
        *stream_cases.CONSUMER_CASES,
        *consumer_cases.MALFORMED_CASES,
    )
}


def select(patterns: str | Sequence[str] = ()) -> list[Case]:
    """The cases whose id contains any of the shell-style patterns; with none, all of them."""
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ["*"]:
        matches = {name for name in CASES if fnmatchcase(name, f"*{pattern.lower()}*")}
        if not matches:
            raise AdapterError(f"no case matches {pattern!r}; `fdx check --list` names them all")
        chosen |= matches
    return [case for name, case in CASES.items() if name in chosen]
