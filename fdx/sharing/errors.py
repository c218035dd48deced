"""The refusals of this package."""

from fdx.errors import ExchangeError


class StoredFormError(ExchangeError):
    """A stored tensor is truncated, corrupt, or from a newer fdx."""


class SharingError(ExchangeError):
    """The memory cannot be shared, or its owner no longer offers it."""
