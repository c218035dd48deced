"""Signatures that are declared in C structs, and the borrow of all their arguments."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import HOST_PLACES

import fdx
from fdx import Arg, Signature, errors
from fdx.conformance.samples import make_array

FLOAT16, FLOAT32, FLOAT32X4 = (2, 16, 1), (2, 32, 1), (2, 32, 4)
WRITABLE, ROW_MAJOR, COLUMN_MAJOR, MAY_COPY = 1, 2, 4, 8
VALUES = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.fixture(scope="module")
def declaring(build):
    return build(Path(__file__).parent / "probe", "declaring")


def test_c_structs_mean_what_args_do(declaring):
    signature = declaring.signature(
        dict(name=b"a", dtypes=[FLOAT32, FLOAT16, FLOAT32X4], shape=b"*batch, n", device=2),
        dict(name=b"b", dtype_of=b"a", ndim=2, flags=COLUMN_MAJOR | MAY_COPY, optional=1),
        dict(name="ß".encode(), dtype=FLOAT32, ndim=0, device=1, flags=WRITABLE | ROW_MAJOR),
        dict(name=b"d", ndim=1, shape=b"n", alignment=64),
    )
    assert signature.args == {
        "a": Arg({"float16", "float32", "float32x4"}, "*batch n", device="cuda"),
        "b": Arg(None, "_ _", dtype_of="a", contiguous="F", copy=True, optional=True),
        "ß": Arg("float32", "", device="cpu", contiguous=True, writable=True),
        "d": Arg(None, "n", align=64),
    }


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ([dict(name=None)], "FDXArg 0 is named None"),
        ([{}, {}], "FDXArg 1 is named 'x'"),
        ([dict(shape=b"n+1")], "'x': cannot read"),
        ([dict(shape=b"\xff")], "'x': cannot read"),
        ([dict(ndim=2, shape=b"... n")], "one symbol for each axis"),
        ([dict(ndim=2**31 - 1)], "64 axes"),
        ([dict(dtypes=[])], "empty"),
        ([dict(dtypes=[FLOAT32, (2, 32, 0)])], "no DLPack type"),
        ([dict(dtype=FLOAT32, dtypes=[FLOAT16])], "give one of them"),
        ([dict(dtype_of=b"y")], "give one of x"),
        ([dict(device=99)], "no DLPack device"),
        ([dict(flags=ROW_MAJOR | COLUMN_MAJOR)], "choose one"),
        ([dict(flags=WRITABLE | MAY_COPY)], "writes would be lost"),
        ([dict(flags=64)], "flags 0x40"),
    ],
)
def test_bad_declarations(declaring, declared, message):
    with pytest.raises(errors.BadArgumentError, match=message):
        declaring.signature(*declared)


@pytest.mark.parametrize("place", HOST_PLACES)
def test_borrow_all(declaring, place):
    signature = Signature(a=Arg(shape="m n"), b=Arg(optional=True), c=Arg(shape="n"))
    a, c = make_array(place, VALUES), VALUES[0]
    before = sys.getrefcount(a)
    for absent in (None, ...):
        views = declaring.borrow_all(signature, a, absent, c)
        assert views == [(fdx.from_dlpack(a).data_ptr, 2), (0, 0), (c.ctypes.data, 1)]
    with pytest.raises(errors.BadArgumentError, match=r"'c'.* n = 3 as in argument 'a'"):
        declaring.borrow_all(signature, a, a, c[1:])
    with pytest.raises(errors.NotAnArrayError, match="'c'"):
        declaring.borrow_all(signature, a, a, ...)
    assert sys.getrefcount(a) == before


def test_borrow_all_needs_a_signature_of_that_length(declaring):
    for wrong in (Signature(), "text"):
        with pytest.raises(errors.BadArgumentError, match="Signature of 1 arguments"):
            declaring.borrow_all(wrong, VALUES)
