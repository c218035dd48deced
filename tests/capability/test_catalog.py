"""The operations and their dtype policies."""

import numpy as np
import pytest

from fdx.capability import OPS, OpCategory, output_dtype
from fdx.capability.recipes import FUNCTION_NAMES
from fdx.errors import BadArgumentError

INPUTS = ("float32", "bfloat16", "int32", "uint8", "bool", "complex64", "complex128")


@pytest.mark.parametrize(
    ("op", "outputs"),
    [
        ("transpose", "float32 bfloat16 int32 uint8 bool complex64 complex128"),
        ("select", "float32 bfloat16 int32 uint8 bool complex64 complex128"),
        ("add", "float32 bfloat16 int32 uint8 None complex64 complex128"),
        ("pow", "float32 bfloat16 int32 uint8 None complex64 complex128"),
        ("erf", "float32 bfloat16 None None None None None"),
        ("exp", "float32 bfloat16 None None None complex64 complex128"),
        ("abs", "float32 bfloat16 int32 uint8 None float32 float64"),
        ("compare", "bool bool bool bool bool None None"),
    ],
)
def test_output_dtype(op, outputs):
    assert [str(output_dtype(op, dtype)) for dtype in INPUTS] == outputs.split()


def test_any_spelling_and_vectors():
    assert output_dtype(OPS["abs"], np.complex64) == "float32"
    assert output_dtype("compare", "float32x4") == "boolx4"


def test_descriptors():
    assert len(OPS) == 52
    assert (OPS["concatenate"].min_inputs, OPS["concatenate"].max_inputs) == (1, 255)
    host_only = {name for name, op in OPS.items() if op.host_only}
    assert host_only == {"dynamic_truncate", "pad_to_match", "shape_of", "constant"}


def test_every_arithmetic_operation_can_be_probed():
    probed = [OpCategory[name] for name in ("ELEMENTWISE", "ANALYTIC", "REDUCTION", "CONTRACTION")]
    assert set(FUNCTION_NAMES) == {name for name, op in OPS.items() if op.category in probed}


@pytest.mark.parametrize("bad", ["matmul", "", None, ["add"]])
def test_an_unknown_operation_lists_the_known(bad):
    with pytest.raises(BadArgumentError, match=r"unknown operation .*dot_general"):
        output_dtype(bad, "float32")
