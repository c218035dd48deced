"""One PTX instruction for each feature that a GPU might have, written without fdx's table.

The grids are wider than any hardware, so that the assembler decides what exists.
"""

from collections.abc import Iterator
from itertools import product

Candidate = tuple[tuple, str]
"""A claim, as test_cuda_features.claims spells it, and the instruction that backs it."""

REGISTERS = """
.reg .pred %p; .reg .b8 %b<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; .reg .b64 %d<16>;
.reg .b128 %q<2>; .reg .b64 %address; .reg .b32 %shared;
"""

# fdx's name: PTX's name and the bits of one element.
TYPES = {
    **{f"int{bits}": (f"s{bits}", bits) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": (f"u{bits}", bits) for bits in (4, 8, 16, 32, 64)},
    **{f"float{bits}": (f"f{bits}", bits) for bits in (16, 32, 64)},
    "bfloat16": ("bf16", 16),
    "tfloat32": ("tf32", 32),
    "float8_e4m3fn": ("e4m3", 8),
    "float8_e5m2": ("e5m2", 8),
    "float8_e8m0fnu": ("ue8m0", 8),
    "float6_e3m2fn": ("e3m2", 6),
    "float6_e2m3fn": ("e2m3", 6),
    "float4_e2m1fn": ("e2m1", 4),
}
INTEGERS = [name for name in TYPES if "int" in name and TYPES[name][1] >= 8]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
NARROW = [*FLOAT8, "float6_e3m2fn", "float6_e2m3fn", "float4_e2m1fn"]


def register(bits: int) -> str:
    return {8: "%b", 16: "%h", 32: "%r", 64: "%d", 128: "%q"}[bits]


def vector(count: int, bits: int = 32) -> str:
    return "{" + ",".join(f"{register(bits)}{index}" for index in range(count)) + "}"


def fragment(elements: int, bits: int) -> str | None:
    """The registers in which each of a warp's 32 threads holds its share of a matrix."""
    word = max(bits, 32)
    count, rest = divmod(elements * bits, 32 * word)
    return vector(count, word) if 0 < count <= 16 and not rest else None


def flags() -> Iterator[Candidate]:
    yield ("plane", "OPS"), "shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1;"
    yield ("plane", "SYNC"), "bar.warp.sync -1;"
    yield ("plane", "NON_UNIFORM_CONTROL_FLOW"), "@%p vote.sync.ballot.b32 %r0, %p, %r1;"
    yield ("address", "U32"), "ld.shared.b32 %r0, [%shared];"
    yield ("address", "U64"), "ld.global.b32 %r0, [%address];"
    yield ("memory_reinterpret",), "mov.b64 {%r0,%r1}, %d0;"
    yield ("alignment",), ".shared .align 128 .b8 aligned[128];"
    yield ("cluster",), "barrier.cluster.arrive; mapa.shared::cluster.u32 %r0, %shared, 1;"
    yield ("copy_async",), "cp.async.ca.shared.global [%shared], [%address], 16;"
    yield ("semantic", "BARRIER_TOKEN"), "mbarrier.arrive.shared.b64 %d0, [%shared];"
    yield ("semantic", "PIPELINE"), "cp.async.commit_group;"
    yield ("semantic", "TENSOR_MAP"), "prefetch.tensormap [%address];"
    load = (
        "cp.async.bulk.tensor.3d.shared::cta.global.{}.mbarrier::complete_tx::bytes "
        "[%shared], [%address, {{%r0,%r1,%r2}}], [%r3]{};"
    )
    yield ("tma", "BASE"), load.format("tile", "") + load.format("im2col", ", {%h0}")
    yield ("tma", "IM2COL_WIDE"), load.format("im2col::w", ", {%h0,%h1}")
    yield (
        ("tma", "SWIZZLE_ATOMICITY"),
        "tensormap.replace.tile.swizzle_atomicity.global.b1024.b32 [%address], 1;",
    )


def type_usages() -> Iterator[Candidate]:
    yield ("type", "bool", "CONVERSION"), "setp.ne.u32 %p, %r0, 0;"
    yield ("type", "bool", "ARITHMETIC"), "and.pred %p, %p, %p;"
    yield ("type", "tfloat32", "CONVERSION"), "cvt.rna.tf32.f32 %r0, %r1;"
    for name in INTEGERS:
        ptx, bits = TYPES[name]
        r = register(max(bits, 16))  # 8-bit integers compute in 16-bit registers.
        yield ("type", name, "CONVERSION"), f"cvt.rzi.{ptx}.f32 {r}0, %r1;"
        multiply_add = f"mad.lo.{ptx[0]}{max(bits, 16)} {r}0, {r}1, {r}2, {r}3;"
        yield ("type", name, "ARITHMETIC"), multiply_add
        dot = f"dp4a.{ptx[0]}32.{ptx[0]}32 %r0, %r1, %r2, %r3;" if bits == 8 else multiply_add
        yield ("type", name, "DOT_PRODUCT"), dot
    for name in FLOATS:
        ptx, bits = TYPES[name]
        source = "s32" if bits >= 32 else "f32"
        yield ("type", name, "CONVERSION"), f"cvt.rn.{ptx}.{source} {register(bits)}0, %r1;"
    for name in [*NARROW, "float8_e8m0fnu", "float4_e2m1fn_x2"]:
        ptx, bits = TYPES[name.removesuffix("_x2")]
        rounding, pair = "rz" if ptx == "ue8m0" else "rn", "%b0" if bits == 4 else "%h0"
        yield ("type", name, "CONVERSION"), f"cvt.{rounding}.satfinite.{ptx}x2.f32 {pair},%r0,%r1;"
    for name, usage in product([*FLOATS, *FLOAT8], ("ARITHMETIC", "DOT_PRODUCT")):
        ptx, bits = TYPES[name]
        r = register(bits)
        yield ("type", name, usage), f"fma.rn.{ptx} {r}0, {r}1, {r}2, {r}3;"


def atomics() -> Iterator[Candidate]:
    for name, width in product([*INTEGERS, *FLOATS], (1, 2, 4, 8)):
        ptx, bits = TYPES[name]
        if bits * width > 128:
            continue
        claim = ("atomic", name, width)
        whole, untyped = f"{register(bits * width)}0", f"b{bits * width}"
        noftz = ".noftz" if name in ("float16", "bfloat16") else ""
        forms = [(ptx, whole) if width == 1 else (f"v{width}.{ptx}", vector(width, bits))]
        if noftz and width == 2:
            forms.append((f"{ptx}x2", whole))
        for form, value in forms:
            operands = f"{noftz}.{form} {value}, [%address], {value};"
            # Two's complement: one add serves both signs.
            yield (*claim, "ADD"), f"atom.global.add{operands}".replace(".s64", ".u64")
            yield (*claim, "MIN_MAX"), f"atom.global.min{operands} atom.global.max{operands}"
        operands = f"{untyped} {whole}, [%address]"
        yield (*claim, "LOAD_STORE"), f"ld.relaxed.gpu.global.{operands};"
        yield (*claim, "EXCHANGE"), f"atom.global.exch.{operands}, {whole};"
        yield (*claim, "COMPARE_EXCHANGE"), f"atom.global.cas.{operands}, {whole}, {whole};"
        if name in INTEGERS:
            yield (*claim, "BITWISE"), f"atom.global.xor.{operands}, {whole};"


def operand_types() -> Iterator[tuple[str, str, str]]:
    for name in ("float16", "bfloat16", "tfloat32"):
        yield from ((name, name, cd) for cd in ("float16", "float32"))
    yield "float32", "float32", "float32"
    yield "float64", "float64", "float64"
    for bits in (4, 8):
        yield from product(*[(f"int{bits}", f"uint{bits}")] * 2, ["int32"])
    yield from product(NARROW, NARROW, ("float16", "float32"))


def cmma() -> Iterator[Candidate]:
    shapes = [(16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4), (8, 8, 32)]
    for (a, b, cd), (m, n, k) in product(operand_types(), shapes):
        (pa, bits), (pb, _), (pc, cd_bits) = TYPES[a], TYPES[b], TYPES[cd]
        if bits in (4, 64) and m * n != 64:
            continue  # PTX defines these types at 8 x 8 alone, but ptxas does not check.
        fa, fb, fc = fragment(m * k, bits), fragment(k * n, bits), fragment(m * n, cd_bits)
        types = f"{pc}.{pa}.{pb}.{pc}"
        if a == "float16":  # Its fragments have one size, and its name is implied.
            fa, fb, types = vector(8), vector(8), f"{pc}.{pc}"
        if fa and fb and fc:
            yield (
                ("cmma", a, b, cd, m, n, k),
                f"wmma.mma.sync.aligned.row.col.m{m}n{n}k{k}.{types} {fc}, {fa}, {fb}, {fc};",
            )


def mma() -> Iterator[Candidate]:
    for (a, b, cd), m, k in product(operand_types(), (8, 16), (4, 8, 16, 32, 64)):
        (pa, bits), (pb, _), (pc, cd_bits) = TYPES[a], TYPES[b], TYPES[cd]
        bits = 8 if a in NARROW else bits
        # At 8x8x4, a warp does four float16 products, each on eight threads.
        copies = 4 if (a, m, k) == ("float16", 8, 4) else 1
        fa, fb = fragment(copies * m * k, bits), fragment(copies * k * 8, bits)
        fc = fragment(copies * m * 8, cd_bits)
        kind = ".kind::f8f6f4" if a in NARROW and not {a, b} <= {*FLOAT8} else ""
        # PTX defines that kind at k = 32 alone, but ptxas does not check.
        if fa and fb and fc and (k == 32 or not kind):
            yield (
                ("mma", a, b, cd, m, 8, k),
                f"mma.sync.aligned.m{m}n8k{k}.row.col{kind}.{pc}.{pa}.{pb}.{pc} "
                f"{fc}, {fa}, {fb}, {fc};",
            )


def scaled_mma() -> Iterator[Candidate]:
    operands = [(a, b, 32, "mxf8f6f4") for a, b in product(NARROW, NARROW)]
    operands.append(("float4_e2m1fn_x2", "float4_e2m1fn_x2", 64, "mxf4nvf4"))
    scales = {"float8_e8m0fnu": "ue8m0", "float8_e4m3fn": "ue4m3"}
    for (a, b, k, kind), scale, factor in product(operands, scales, (1, 2, 4)):
        pa, pb = (TYPES[name.removesuffix("_x2")][0] for name in (a, b))
        yield (
            ("scaled_mma", a, b, "float32", 16, 8, k, scale, factor),
            f"mma.sync.aligned.m16n8k{k}.row.col.kind::{kind}.block_scale.scale_vec::{factor}X"
            f".f32.{pa}.{pb}.f32.{scales[scale]} {vector(4)}, {vector(4)}, {vector(2)}, "
            f"{vector(4)}, %r8, {{0,0}}, %r9, {{0,0}};",
        )


def matrix_moves() -> Iterator[Candidate]:
    for name in ("float16", "bfloat16"):
        yield ("ldmatrix", name), "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%shared];"
        yield ("stmatrix", name), "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%shared], {%r0};"
    for name in ("int8", "uint8", *NARROW):
        form = {8: "b8", 6: "b8x16.b6x16_p32", 4: "b8x16.b4x16_p64"}[TYPES[name][1]]
        yield (
            ("ldmatrix", name),
            f"ldmatrix.sync.aligned.m16n16.x1.trans.shared.{form} {{%r0,%r1}}, [%shared];",
        )
        if form == "b8":
            yield (
                ("stmatrix", name),
                "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%shared], {%r0};",
            )


def candidates() -> list[Candidate]:
    groups = (flags, type_usages, atomics, cmma, mma, scaled_mma, matrix_moves)
    return [candidate for group in groups for candidate in group()]
