"""FDX descriptions: quantized, packed, symbolic, paged and bundled tensors with their meaning."""

from fdx.formats import codes, errors
from fdx.formats.codes import Flag, Token
from fdx.formats.describe.bundles import Slot, bundle
from fdx.formats.describe.dynamic import Extent, bind, check_block_table, paged, symbolic
from fdx.formats.describe.hints import annotate
from fdx.formats.describe.quantized import affine, block_affine, ggml, mx, nf4, packed
from fdx.formats.describe.sources import wrap
from fdx.formats.described import rebuild
from fdx.formats.errors import ValidationError
from fdx.formats.sidecar import Sidecar
from fdx.formats.validate.rechecks import findings

__all__ = [
    "Extent", "Flag", "Sidecar", "Slot", "Token", "ValidationError", "affine", "annotate", "bind",
    "block_affine", "bundle", "check_block_table", "codes", "errors", "findings", "ggml", "mx",
    "nf4", "packed", "paged", "rebuild", "symbolic", "wrap",
]  # fmt: skip
