"""The FormatServices of fdx.core.services."""

from fdx.formats.exports import export_plain
from fdx.formats.values import decode

__all__ = ["decode", "export_plain"]
