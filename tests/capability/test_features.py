"""Features as a value, and the CPU's."""

import pickle
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fdx.capability import (
    AddressType,
    AtomicUsage,
    Features,
    SemanticType,
    TypeUsage,
    cpu_features,
    cuda_features,
)
from fdx.errors import BadArgumentError

HOPPER = cuda_features((9, 0))


def test_the_default_has_nothing():
    assert not any(vars(Features()).values())
    assert not Features().supports_address(AddressType.U32)


def test_features_are_immutable_values():
    copy = pickle.loads(pickle.dumps(HOPPER))
    assert copy == HOPPER != cuda_features((8, 9))
    assert hash(copy) == hash(HOPPER)
    with pytest.raises(TypeError):
        HOPPER.types["float32"] = TypeUsage.BUFFER


def test_usages_of_one_type_unite():
    both = Features(types={"float16": TypeUsage.CONVERSION}) | Features(
        types={np.float16: TypeUsage.ARITHMETIC}, cluster=True
    )
    assert both == Features(types={"float16": TypeUsage.no_store()}, cluster=True)
    assert TypeUsage.maybe_store(True) == TypeUsage.all() != TypeUsage.maybe_store(False)


def test_a_vector_counts_as_its_element_except_for_atomics():
    assert HOPPER.type_usage("float32x4") == HOPPER.type_usage(np.float32) == TypeUsage.all()
    assert AtomicUsage.ADD in HOPPER.atomic_usage("float32x4") == HOPPER.atomic_usage("float32", 4)
    assert not HOPPER.atomic_usage("float32", 8)
    assert not cuda_features((8, 0)).atomic_usage("float32", 2)


def test_conversion_alone_is_support():
    assert HOPPER.supports_type("tfloat32")
    assert HOPPER.supports_type(SemanticType.TENSOR_MAP)
    assert not HOPPER.supports_type("float4_e2m1fn_x2")
    assert cuda_features((10, 0)).supports_type("float4_e2m1fn_x2")
    with pytest.raises(BadArgumentError, match="unknown dtype"):
        HOPPER.supports_type("flaot32")


def test_the_cpu_has_no_gpu_machinery():
    cpu = cpu_features()
    assert cpu.type_usage("float64") == TypeUsage.all()
    assert AtomicUsage.ADD in cpu.atomic_usage("int64")
    assert not (cpu.plane or cpu.tma or cpu.mma or cpu.cluster or cpu.atomic_usage("float32"))


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"),
    reason="needs gcc on x86-64 Linux",
)
def test_the_cpu_agrees_with_the_compiler():
    command = ["gcc", "-march=native", "-dM", "-E", "-x", "c", "-"]
    macros = subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    cpu = cpu_features()
    assert cpu.supports_type("float16") == ("__F16C__" in macros)
    assert (TypeUsage.ARITHMETIC in cpu.type_usage("float16")) == ("__AVX512FP16__" in macros)
    assert cpu.supports_type("bfloat16") == ("__AVX512BF16__" in macros)
