"""How well something is supported."""

from enum import IntEnum


class SupportLevel(IntEnum):
    """How well something is supported: not at all, through a copy, or directly, in that order."""

    UNSUPPORTED = 0
    FALLBACK_COPY = 1
    NATIVE = 2

    @property
    def is_supported(self) -> bool:
        """Whether it works at all, be it through a copy."""
        return self is not SupportLevel.UNSUPPORTED
