"""Declared tables, and the package's lazy loading."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from fdx import capability
from fdx.capability import (
    Axis,
    Backend,
    BackendId,
    Capability,
    Query,
    SupportLevel,
    UnsupportedOperationError,
)
from fdx.errors import BadArgumentError

UNSUPPORTED, FALLBACK_COPY, NATIVE = SupportLevel
MINE = (
    Backend("mine")
    .declare(["add", "abs"], ["float32", np.complex64], read_inputs=FALLBACK_COPY)
    .declare("exp", np.float16, UNSUPPORTED)
)


def test_backend_ids_are_ordered_and_distinct():
    impostor = BackendId("cuda", other=True)
    ordered = [BackendId.CPU, BackendId.CUDA, BackendId.WEBGPU, BackendId("acme"), impostor]
    assert sorted(reversed(ordered)) == ordered
    assert str(impostor) == "cuda"
    assert impostor != BackendId.CUDA == BackendId("cuda")


def test_an_entry_has_its_output_dtype_and_levels():
    entry = MINE.capability("abs", "complex64")
    assert entry.query == Query.of("abs", np.dtype("F"))
    assert entry.output_dtype == "float32"
    assert [entry.axis(axis) for axis in Axis] == [NATIVE, FALLBACK_COPY, *[UNSUPPORTED] * 3]
    assert MINE.capability("exp", "float16").result is UNSUPPORTED
    assert MINE.capability("exp", "float32") is None


def test_the_first_entry_of_this_backend_wins():
    entries = [
        Capability(name, "add", "int32", "int32", result=level)
        for name, level in (("cpu", UNSUPPORTED), ("cuda", FALLBACK_COPY), ("cuda", NATIVE))
    ]
    assert Backend(BackendId.CUDA, entries).capability("add", "int32") is entries[1]


def test_a_copy_is_enough_for_require():
    assert MINE.require("add", "float32", "read_inputs") is MINE.capability("add", "float32")


@pytest.mark.parametrize(
    ("op", "dtype", "axis"),
    [("add", "float32", Axis.WRITE_OUTPUT), ("mul", "uint32", Axis.OWNED_RESULT)],
)
def test_the_error_names_all_four(op, dtype, axis):
    with pytest.raises(UnsupportedOperationError) as caught:
        MINE.require(op, dtype, axis)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, BufferError)
    assert (error.backend, error.op, error.dtype, error.axis) == (MINE.id, op, dtype, axis)
    assert all(word in str(error) for word in ("mine", op, dtype, axis.value))


def test_a_table_pickles_as_an_equal_value():
    copy = pickle.loads(pickle.dumps(MINE))
    assert copy == MINE != MINE.declare("neg", "int8")
    assert hash(copy) == hash(MINE)
    assert copy.capability("add", "float32") == MINE.capability("add", "float32")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Backend(""), "one line of text"),
        (lambda: Backend(3), "one line of text"),
        (lambda: Backend("mine", ["add"]), "is a Capability, not str"),
        (lambda: MINE.declare("exp", "int32"), "does not admit int32"),
        (lambda: MINE.declare("add", "int32", True), "must be a SupportLevel"),
        (lambda: MINE.declare("add", "int32", reads=NATIVE), "unknown axis 'reads'"),
        (lambda: MINE.require("add", "float32", "output"), "unknown axis"),
        (lambda: MINE.capability("add", "f32"), "unknown dtype"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(BadArgumentError, match=message):
        mistake()


def test_every_public_name_resolves():
    assert all(getattr(capability, name) is not None for name in capability.__all__)
    assert not hasattr(capability, "COMMON")


def test_importing_fdx_loads_no_table():
    code = """
import sys, fdx
print(*(name for name in sys.modules if name.startswith("fdx.capability.")))
from fdx.capability import *
print(*({"torch", "jax", "cupy"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["fdx.capability.levels", "fdx.capability.origin"]
