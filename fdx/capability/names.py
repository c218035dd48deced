"""Looking up a name that a user typed."""

from collections.abc import Mapping
from typing import TypeVar

from fdx.errors import BadArgumentError

T = TypeVar("T")


def look_up(what: str, name: object, table: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in table:
        raise BadArgumentError(f"unknown {what} {name!r}; the names are {', '.join(table)}")
    return table[name]
