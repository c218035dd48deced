"""What a library or a device can do."""

from importlib import import_module
from typing import TYPE_CHECKING

from fdx.capability.levels import SupportLevel

# These load at first use, which keeps `import fdx` quick.
if TYPE_CHECKING:
    from fdx.capability.catalog import OPS, DTypePolicy, Op, OpCategory, output_dtype
    from fdx.capability.cpu_table import cpu_features
    from fdx.capability.cuda_table import cuda_features
    from fdx.capability.dialects import MATH_FUNCTIONS, Target
    from fdx.capability.entries import Axis, BackendId, Capability, Query
    from fdx.capability.features import (
        TFLOAT32,
        AddressType,
        AtomicUsage,
        Features,
        MmaConfig,
        Plane,
        ScaledMmaConfig,
        SemanticType,
        Tma,
        TypeUsage,
    )
    from fdx.capability.probing import ProbedBackend, backend
    from fdx.capability.refusals import CapabilityError, NotProbedError, UnsupportedOperationError
    from fdx.capability.tables import Backend

__all__ = [
    "MATH_FUNCTIONS", "OPS", "TFLOAT32", "AddressType", "AtomicUsage", "Axis", "Backend",
    "BackendId", "Capability", "CapabilityError", "DTypePolicy", "Features", "MmaConfig",
    "NotProbedError", "Op", "OpCategory", "Plane", "ProbedBackend", "Query", "ScaledMmaConfig",
    "SemanticType", "SupportLevel", "Target", "Tma", "TypeUsage", "UnsupportedOperationError",
    "backend", "cpu_features", "cuda_features", "output_dtype",
]  # fmt: skip

# Searched in this order, so that probing, the slowest to load, loads only for its own names.
_MODULES = (
    "features", "cpu_table", "cuda_table", "catalog", "entries", "refusals", "tables", "dialects",
    "probing",
)  # fmt: skip


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # Or a type checker would accept every misspelt name.

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            names = vars(import_module(f"{__name__}.{module}"))
            if name in names:
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
