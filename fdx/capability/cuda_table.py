"""The features of NVIDIA GPUs, by compute capability. The tests hold each to the assembler."""

import operator
from collections.abc import Iterable
from functools import cache, reduce
from itertools import product

from fdx.capability.features import (
    COMMON,
    STORED,
    TFLOAT32,
    AtomicUsage,
    Features,
    MmaConfig,
    Plane,
    ScaledMmaConfig,
    SemanticType,
    Tma,
    TypeUsage,
)
from fdx.errors import BadArgumentError, UnsupportedDeviceError

_F16, _BF16, _F32, _F64, _I32 = "float16", "bfloat16", "float32", "float64", "int32"
_E4M3, _E8M0, _E2M1_PAIR = "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn_x2"
_INT8, _INT4, _FLOAT8 = ("int8", "uint8"), ("int4", "uint4"), (_E4M3, "float8_e5m2")
_SUBBYTE = ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")
_NARROW = (*_FLOAT8, *_SUBBYTE)
_WMMA_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))

# Only addition and comparison know the type. The rest see bits, and have no 16-bit exchange.
_ADD_16_BITS = AtomicUsage.ADD | AtomicUsage.LOAD_STORE | AtomicUsage.COMPARE_EXCHANGE
_ADD = _ADD_16_BITS | AtomicUsage.EXCHANGE


def _configs(
    inputs: Iterable[str], accumulators: Iterable[str], *shapes: tuple[int, int, int]
) -> frozenset[MmaConfig]:
    """Every pair of `inputs`, with every accumulator and shape."""
    pairs = product(inputs, repeat=2)
    return frozenset(
        MmaConfig(a, b, cd, *shape) for (a, b), cd, shape in product(pairs, accumulators, shapes)
    )


def _unmixed(configs: frozenset[MmaConfig]) -> frozenset[MmaConfig]:
    return frozenset(config for config in configs if config.a_type == config.b_type)


_OLDEST = (7, 5)
_ADDED_AT = {
    _OLDEST: COMMON
    | Features(
        plane=Plane.OPS | Plane.SYNC | Plane.NON_UNIFORM_CONTROL_FLOW,
        types={_F16: TypeUsage.all()},
        atomics={(name, 1): AtomicUsage.all() for name in (_I32, "uint32", "int64", "uint64")}
        | {(_F16, 1): _ADD_16_BITS, (_F16, 2): _ADD, (_F32, 1): _ADD, (_F64, 1): _ADD},
        cmma=_configs([_F16], [_F16, _F32], *_WMMA_SHAPES)
        | _unmixed(_configs(_INT8, [_I32], *_WMMA_SHAPES) | _configs(_INT4, [_I32], (8, 8, 32))),
        mma=_configs([_F16], [_F16, _F32], (8, 8, 4), (16, 8, 8))
        | _configs(_INT8, [_I32], (8, 8, 16))
        | _configs(_INT4, [_I32], (8, 8, 32)),
        ldmatrix=frozenset((_F16, _BF16)),
    ),
    (8, 0): Features(
        copy_async=True,
        semantic_types=SemanticType.BARRIER_TOKEN | SemanticType.PIPELINE,
        types={_BF16: TypeUsage.all(), TFLOAT32: TypeUsage.CONVERSION},
        cmma=_configs([_BF16], [_F32], *_WMMA_SHAPES)
        | _configs([TFLOAT32], [_F32], (16, 16, 8))
        | _configs([_F64], [_F64], (8, 8, 4)),
        mma=_configs([_F16], [_F16, _F32], (16, 8, 16))
        | _configs([_BF16], [_F32], (16, 8, 8), (16, 8, 16))
        | _configs([TFLOAT32], [_F32], (16, 8, 4), (16, 8, 8))
        | _configs([_F64], [_F64], (8, 8, 4))
        | _configs(_INT8, [_I32], (16, 8, 16), (16, 8, 32))
        | _configs(_INT4, [_I32], (16, 8, 32), (16, 8, 64)),
    ),
    (8, 9): Features(
        types=dict.fromkeys(_FLOAT8, STORED),
        mma=_configs(_FLOAT8, [_F16, _F32], (16, 8, 16), (16, 8, 32)),
    ),
    (9, 0): Features(
        cluster=True,
        tma=Tma.BASE,
        semantic_types=SemanticType.TENSOR_MAP,
        atomics=dict.fromkeys(product((_F16, _BF16), (2, 4, 8)), _ADD | AtomicUsage.MIN_MAX)
        | {(_BF16, 1): _ADD_16_BITS, (_F32, 2): _ADD, (_F32, 4): _ADD},
        mma=_configs([_F64], [_F64], (16, 8, 4), (16, 8, 8), (16, 8, 16)),
        stmatrix=frozenset((_F16, _BF16)),
    ),
    (10, 0): Features(tma=Tma.IM2COL_WIDE),
}

# These need an `a` or `f` target, and a later generation does not inherit them.
_BLACKWELL = Features(
    tma=Tma.SWIZZLE_ATOMICITY,
    types=dict.fromkeys(_SUBBYTE, TypeUsage.CONVERSION) | {_E8M0: STORED, _E2M1_PAIR: STORED},
    ldmatrix=frozenset((*_INT8, *_NARROW)),
    stmatrix=frozenset((*_INT8, *_FLOAT8)),
)
_SPECIFIC_TO_MAJOR = {
    10: _BLACKWELL,
    11: _BLACKWELL,
    12: _BLACKWELL
    | Features(
        mma=_configs(_NARROW, [_F16, _F32], (16, 8, 32)),
        scaled_mma=frozenset(
            ScaledMmaConfig(*config, scales, factor)
            for inputs, k, scales, factor in (
                (_NARROW, 32, _E8M0, 1),
                ([_E2M1_PAIR], 64, _E8M0, 2),
                ([_E2M1_PAIR], 64, _E4M3, 4),
            )
            for config in _configs(inputs, [_F32], (16, 8, k))
        ),
    ),
}


def cuda_features(compute_capability: tuple[int, int], *, portable: bool = False) -> Features:
    """Say what the kernels of a CUDA architecture can do. This needs no GPU.

    Args:
        compute_capability: A pair such as (9, 0). A generation that is newer than fdx's table
            gets the portable features, which PTX carries forward.
        portable: Leave out the features that need a target such as `sm_120a` or `sm_120f`.

    Returns:
        Its `Features`.

    Raises:
        BadArgumentError: The compute capability is not such a pair.
        UnsupportedDeviceError: It is below 7.5.

    Examples:
        >>> fdx.capability.cuda_features((9, 0)).supports_type("float8_e4m3fn")
        True
    """
    try:
        major, minor = map(operator.index, compute_capability)
    except (TypeError, ValueError):
        major = minor = -1
    if major < 0 or not 0 <= minor <= 9:
        raise BadArgumentError(
            f"compute capability {compute_capability!r} is not a pair such as (9, 0)"
        )
    if (major, minor) < _OLDEST:
        raise UnsupportedDeviceError(
            f"the feature table starts at compute capability 7.5, and has no {major}.{minor}"
        )
    return _features(major, minor, bool(portable))


@cache
def _features(major: int, minor: int, portable: bool) -> Features:
    rows = [row for since, row in _ADDED_AT.items() if since <= (major, minor)]
    if not portable and major in _SPECIFIC_TO_MAJOR:
        rows.append(_SPECIFIC_TO_MAJOR[major])
    return reduce(operator.or_, rows)
