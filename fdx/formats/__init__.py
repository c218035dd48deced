"""FDX descriptions: quantized, packed, symbolic, paged and bundled tensors with their meaning."""

from fdx.formats import codes, errors
from fdx.formats.codes import Flag, Token
from fdx.formats.describe.bundles import Slot, bundle
from fdx.formats.describe.checkpoints import checkpoint
from fdx.formats.describe.dynamic import Extent, bind, check_block_table, paged, symbolic
from fdx.formats.describe.hints import annotate
from fdx.formats.describe.quantized import affine, block_affine, ggml, mx, nf4, nvfp4, packed
from fdx.formats.describe.sources import wrap
from fdx.formats.describe.words import awq, gptq, pack_quantized
from fdx.formats.described import rebuild
from fdx.formats.errors import ValidationError
from fdx.formats.sidecar import Sidecar
from fdx.formats.validate.rechecks import findings

__all__ = [
    "Extent", "Flag", "Sidecar", "Slot", "Token", "ValidationError", "affine", "annotate", "awq",
    "bind", "block_affine", "bundle", "check_block_table", "checkpoint", "codes", "errors",
    "findings", "ggml", "gptq", "mx", "nf4", "nvfp4", "pack_quantized", "packed", "paged",
    "rebuild", "symbolic", "wrap",
]  # fmt: skip
