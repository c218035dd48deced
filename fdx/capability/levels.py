"""How well something is supported."""

from enum import IntEnum


class SupportLevel(IntEnum):
    """Ordered: not at all, through a copy, or directly."""

    UNSUPPORTED = 0
    FALLBACK_COPY = 1
    NATIVE = 2

    @property
    def is_supported(self) -> bool:
        return self is not SupportLevel.UNSUPPORTED
