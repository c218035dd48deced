"""The features of this machine's processor."""

from functools import cache

from fdx.capability.features import COMMON, INTEGERS, STORED, AtomicUsage, Features, TypeUsage

_BASELINE = COMMON | Features(
    unaligned_io=True,
    # x86 has no atomic minimum, and no atomic on floats: those take a loop.
    atomics={(name, 1): ~AtomicUsage.MIN_MAX for name in INTEGERS},
)
_ADDED_BY_FLAG = {  # By Linux's names for x86, then for Arm.
    "f16c": ("float16", STORED),
    "avx512_fp16": ("float16", TypeUsage.all()),
    "avx512_bf16": ("bfloat16", STORED | TypeUsage.DOT_PRODUCT),
    "asimd": ("float16", STORED),
    "asimdhp": ("float16", TypeUsage.all()),
    "bf16": ("bfloat16", STORED | TypeUsage.DOT_PRODUCT),
}


@cache
def cpu_features() -> Features:
    """Say what this machine's processor has instructions for.

    Returns:
        Its `Features`. Support for 16-bit floats is found on Linux only.

    Examples:
        >>> fdx.capability.cpu_features().supports_type("float64")
        True
    """
    features = _BASELINE
    for flag in _processor_flags():
        if flag in _ADDED_BY_FLAG:
            features |= Features(types=dict([_ADDED_BY_FLAG[flag]]))
    return features


def _processor_flags() -> list[str]:
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            # The first processor only: reading all is slow on a large machine.
            return next((x for x in lines if x.startswith(("flags", "Features"))), "").split()
    except OSError:
        return []
