"""FDX descriptions: quantized, packed, symbolic, paged and bundled tensors with their meaning."""

from fdx.formats import codes, errors
from fdx.formats.bundles import Slot, bundle
from fdx.formats.codes import Flag, Token
from fdx.formats.described import rebuild
from fdx.formats.dynamic import Extent, bind, check_block_table, paged, symbolic
from fdx.formats.errors import ValidationError
from fdx.formats.hints import annotate
from fdx.formats.quantized import affine, block_affine, ggml, mx, nf4, packed
from fdx.formats.rechecks import findings
from fdx.formats.sidecar import Sidecar
from fdx.formats.sources import wrap

__all__ = [
    "Extent",
    "Flag",
    "Sidecar",
    "Slot",
    "Token",
    "ValidationError",
    "affine",
    "annotate",
    "bind",
    "block_affine",
    "bundle",
    "check_block_table",
    "codes",
    "errors",
    "findings",
    "ggml",
    "mx",
    "nf4",
    "packed",
    "paged",
    "rebuild",
    "symbolic",
    "wrap",
]
