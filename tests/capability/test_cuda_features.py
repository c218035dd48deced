"""The feature table claims what the assembler accepts, and nothing else."""

import re
import shutil
import subprocess
from functools import cache

import pytest
from capability.ptx_candidates import REGISTERS, candidates

from fdx.capability import Features, TypeUsage, cuda_features
from fdx.errors import BadArgumentError, UnsupportedDeviceError

PORTABLE_TARGETS = ["75", "80", "86", "87", "88", "89", "90", "100", "103", "110", "120", "121"]
SPECIFIC_TARGETS = ["90a", *(sm + suffix for sm in PORTABLE_TARGETS[7:] for suffix in "af")]


@cache
def ptxas_knows_every_target() -> bool:
    if shutil.which("ptxas") is None:
        return False
    text = subprocess.run(["ptxas", "--help"], capture_output=True, text=True, check=True).stdout
    return all(f"'sm_{target}'" in text for target in PORTABLE_TARGETS + SPECIFIC_TARGETS)


def members(flags):
    return [flag.name for flag in type(flags) if flag in flags]


def claims(features: Features) -> set[tuple]:
    flags = ("cluster", "copy_async", "memory_reinterpret", "alignment", "unaligned_io")
    found = {(name,) for name in flags if getattr(features, name)}
    for part in ("plane", "tma", "address_types", "semantic_types"):
        found |= {(part.removesuffix("_types"), name) for name in members(getattr(features, part))}
    for name, usage in features.types.items():
        # Any whole number of bytes can be stored; test_only_whole_bytes_are_stored covers that.
        found |= {("type", name, use) for use in members(usage & ~TypeUsage.BUFFER)}
    for key, usage in features.atomics.items():
        found |= {("atomic", *key, use) for use in members(usage)}
    for part in ("cmma", "mma", "scaled_mma"):
        found |= {(part, *config) for config in getattr(features, part)}
    for part in ("ldmatrix", "stmatrix"):
        found |= {(part, name) for name in getattr(features, part)}
    return found


def assembled_claims(target: str, folder) -> set[tuple]:
    """Drop the lines that ptxas rejects until all the others become machine code."""
    head = f".version 9.0\n.target sm_{target}\n.address_size 64\n.visible .entry k() {{{REGISTERS}"
    source, remaining = folder / "candidates.ptx", candidates()
    while True:
        source.write_text(head + "\n".join(text for _, text in remaining) + "\nret;\n}\n")
        command = ["ptxas", "-O0", f"-arch=sm_{target}", source, "-o", folder / "out.cubin"]
        run = subprocess.run(command, capture_output=True, text=True, timeout=120)
        if run.returncode == 0:
            break
        rejected = {int(line) for line in re.findall(r"line (\d+); (?:error|fatal)", run.stderr)}
        numbered = enumerate(remaining, start=head.count("\n") + 1)
        kept = [candidate for line, candidate in numbered if line not in rejected]
        assert len(kept) < len(remaining), run.stderr
        remaining = kept
    accepted = {claim for claim, _ in remaining}
    # Untyped atomics take any bits. The table lists a type and width once it can be added.
    return {c for c in accepted if c[0] != "atomic" or (*c[:3], "ADD") in accepted}


@pytest.mark.parametrize("target", PORTABLE_TARGETS + SPECIFIC_TARGETS)
def test_table_equals_what_assembles(target, tmp_path):
    if not ptxas_knows_every_target():
        pytest.skip("needs ptxas from CUDA 13 on PATH")
    capability = divmod(int(target.rstrip("af")), 10)
    claimed = claims(cuda_features(capability, portable=target.isdigit()))
    assembled = assembled_claims(target, tmp_path)
    assert claimed - assembled == set(), "claimed, but rejected"
    assert assembled - claimed == set(), "accepted, but not claimed"


def test_only_whole_bytes_are_stored():
    types = cuda_features((12, 0)).types
    unstored = {name for name, usage in types.items() if TypeUsage.BUFFER not in usage}
    assert unstored == {"tfloat32", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"}


def test_a_future_generation_gets_the_portable_features():
    assert cuda_features((13, 0)) == cuda_features((12, 1), portable=True) != cuda_features((12, 1))


def test_an_older_gpu_is_refused():
    with pytest.raises(UnsupportedDeviceError, match=r"starts at .* 7\.5, and has no 7\.0"):
        cuda_features((7, 0))


@pytest.mark.parametrize(
    "bad", [90, "9.0", "90", (9,), (9, 0, 0), (9.0, 0), (8, 10), (-1, 0), None]
)
def test_a_malformed_compute_capability_is_refused(bad):
    with pytest.raises(BadArgumentError, match="pair such as"):
        cuda_features(bad)
