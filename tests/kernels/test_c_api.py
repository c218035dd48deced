"""The C API, through an extension that is built against the public .pxd."""

import ctypes
import re
import shutil
import subprocess
import sys
import sysconfig
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import HOST_PLACES, ROOT, assert_same, need_versioned_numpy, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import make_array
from fdx.conformance.synthetic import SyntheticProducer

VALUES = np.arange(6, dtype="f4").reshape(2, 3)
FLOAT32, READ_ONLY, IS_COPIED = (2, 32, 1), 1, 2


def test_the_released_probe_knows_the_shorter_table(released_probe):
    assert released_probe.TABLE_BYTES == 72


@pytest.mark.parametrize("place", HOST_PLACES)
def test_borrow(probe, place):
    array = make_array(place, VALUES)
    assert probe.borrow(array, FLOAT32, 2, 1, probe.ROW_MAJOR).fields == {
        "data": fdx.from_dlpack(array).data_ptr,
        "flags": READ_ONLY if place == "jax" else 0,
        "device": 1,
        "shape": (2, 3),
        "strides": (3, 1),
        "stream": 0,
    }


def test_a_borrow_holds_the_array_until_it_is_released(probe):
    array = VALUES.copy()
    alive, view = weakref.ref(array), probe.borrow(array)
    del array
    assert alive() is not None
    view.release()
    assert alive() is None
    with pytest.raises(errors.BadArgumentError, match="released"):
        probe.borrow(VALUES, beside=view)


def test_a_borrow_leaves_a_torch_tensor_resizable(probe, torch):
    array = torch.ones(2)
    for _ in range(2):  # The first may take the public route.
        probe.borrow(array).release()
    assert array.resize_(1000)[1] == 1


def test_borrow_refuses(probe, torch):
    elsewhere = probe.borrow(SyntheticProducer(VALUES, device=(8, 0)))
    for array, needs, message in [
        (VALUES, {"dtype": (0, 32, 1)}, "expected dtype int32, and got float32"),
        (VALUES, {"dtype": (2, 7, 1)}, "no DLPack type"),
        (VALUES, {"ndim": 0}, r"expected ndim 0, and got shape \(2, 3\)"),
        (VALUES, {"device": 2}, "expected device cuda"),
        (VALUES, {"beside": elsewhere}, "expected device metal:0"),
        (VALUES, {"flags": probe.COLUMN_MAJOR}, "Fortran-contiguous"),
        (VALUES.T, {"flags": probe.WRITABLE | probe.ROW_MAJOR | probe.MAY_COPY}, "never copied"),
        (VALUES, {"flags": 32}, "flags 0x20"),
        (VALUES, {"alignment": 12}, "power of two"),
        (b"abcd", {"flags": probe.WRITABLE}, "read-only"),
        (torch.tensor([1j]).conj(), {}, "lazy conj"),
        (SyntheticProducer(VALUES, ndim=-1), {}, "malformed"),
    ]:
        with pytest.raises(errors.ExchangeError, match=f"^argument 'x': .*{message}"):
            probe.borrow(array, **needs)


def test_a_permitted_copy_is_flagged(probe):
    fields = probe.borrow(VALUES.T, flags=probe.ROW_MAJOR | probe.MAY_COPY).fields
    assert (fields["flags"], fields["strides"]) == (IS_COPIED, (2, 1))


@pytest.mark.parametrize("place", HOST_PLACES)
def test_an_output_has_the_callers_type(probe, place):
    like = make_array(place, VALUES)
    view = probe.empty(like, 5)
    result = view.to_like(like)
    assert type(result) is type(like) and result.shape == (5,)
    assert fdx.from_dlpack(result).data_ptr == view.fields["data"]
    assert view.fields["data"] % 256 == 0
    with pytest.raises(errors.BadArgumentError, match="only for the call"):
        probe.borrow(like).to_like(like)
    with pytest.raises(errors.MalformedTensorError, match="negative"):
        probe.empty(like, -1)


def test_take_owns_until_the_deleter_runs(probe):
    array = VALUES.copy()
    alive, owned = weakref.ref(array), probe.take(array)
    del array
    assert owned.fields["data"] == alive().ctypes.data
    owned.delete_without_gil()
    assert alive() is None


@pytest.mark.parametrize("place", HOST_PLACES)
def test_give_runs_the_deleter_once(probe, place):
    producer, like = SyntheticProducer(VALUES), make_array(place, VALUES)
    result = probe.take_capsule(producer.capsule()).give(like)
    assert type(result) is type(like)
    assert_same(result, VALUES)
    assert place == "jax" or producer.deletions == 0  # JAX may have needed an aligned copy.
    del result
    assert place == "jax" or producer.deletions == 1


@pytest.mark.parametrize(("fields", "like"), [({"shape": None}, None), ({}, "not an array")])
def test_a_failed_give_runs_the_deleter_once(probe, fields, like):
    producer = SyntheticProducer(VALUES, **fields)
    with pytest.raises(errors.ExchangeError):
        probe.at_address(ctypes.addressof(producer.managed)).give(like)
    assert producer.deletions == 1


def test_take_capsule_refuses_and_leaves_the_capsule(probe):
    need_versioned_numpy()
    legacy, versioned = VALUES.__dlpack__(), VALUES.__dlpack__(max_version=(1, 0))
    with pytest.raises(errors.MalformedTensorError, match="max_version"):
        probe.take_capsule(legacy)
    assert_same(fdx.from_dlpack(legacy), VALUES)
    probe.take_capsule(versioned).delete_without_gil()
    with pytest.raises(errors.MalformedTensorError, match="already consumed"):
        probe.take_capsule(versioned)
    with pytest.raises(errors.MalformedTensorError, match="NULL"):
        probe.take_capsule(SyntheticProducer(VALUES, data=None).capsule())


def test_wrap(probe, torch):
    deleted = []
    result = probe.wrap(VALUES.ctypes.data, 6, lambda: deleted.append(1), torch.ones(1))
    assert result.tolist() == list(range(6)) and result.data_ptr() == VALUES.ctypes.data
    assert deleted == []
    del result
    assert deleted == [1]
    assert probe.wrap(VALUES.ctypes.data, 6, list, flags=READ_ONLY).readonly
    with pytest.raises(errors.MalformedTensorError, match="NULL"):
        probe.wrap(0, 6, lambda: deleted.append(2))
    assert deleted == [1, 2]


def test_only_fdxs_own_context_is_read(probe):
    tensor = fdx.from_dlpack(VALUES)
    tagged = tensor.with_backend(fdx.capability.Backend("mine"))
    for owned, flags in [
        (probe.take(VALUES), 0),
        (probe.take(tagged), 4),
        (probe.take_capsule(tagged.__dlpack__(max_version=(1, 3))), 4),
    ]:
        assert owned.context() == (flags, 1, False)
        owned.delete_without_gil()
    forged = ctypes.create_string_buffer(b"FDXC", 256)
    for address in (8, ctypes.addressof(forged)):
        foreign = SyntheticProducer(VALUES, manager_ctx=address)
        assert probe.take_capsule(foreign.capsule()).context() is None


def compile_c(tmp_path, source, *options, include=None):
    (tmp_path / "unit.c").write_text(source)
    paths = [f"-I{include or fdx.get_include()}", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["cc", *paths, *options, tmp_path / "unit.c"], check=True)


@pytest.mark.parametrize("language", [("-std=c99", "-D_GNU_SOURCE"), ("-xc++", "-std=c++11")])
@pytest.mark.parametrize(
    "headers", ["fdx_api", "fdx_api fdx", "Python fdx fdx_api", "fdx Python fdx_api"]
)
def test_the_headers_compile_in_any_order(tmp_path, language, headers):
    source = "".join(f"#include <{name}.h>\n" for name in headers.split())
    source += "int use(void) { return fdx_import(); }\n"
    compile_c(tmp_path, source, *language, "-fsyntax-only", "-Wall", "-Wextra", "-Werror")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("VERSION 1u", "VERSION 0u", "version 0 .* version 1 .*rebuild the extension"),
        ("VERSION 1u", "VERSION 2u", "version 2 .* version 1 .*upgrade fdx"),
        ("} FDXApi;", "void *later; } FDXApi;", "96 bytes.*88 bytes.*upgrade fdx"),
    ],
)
def test_another_version_is_an_import_error(tmp_path, old, new, message):
    header = Path(shutil.copytree(fdx.get_include(), tmp_path / "include")) / "fdx_api.h"
    header.write_text(header.read_text().replace(old, new))
    source = (ROOT / "examples" / "c_extension" / "axpy.c").read_text()
    options = ["-shared", "-fPIC", "-o", tmp_path / "axpy.so"]
    options += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
    compile_c(tmp_path, source, *options, include=header.parent)
    script = f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        try:
            import axpy
        except ImportError as error:
            print(error)
    """
    assert re.search(message, run_script(script))


def test_jax_shares_what_is_handed_over_but_not_what_was_only_taken(probe, jax):
    like = jax.device_put(np.ones(1, "f4"), jax.devices("cpu")[0])
    memory = fdx.empty(4, "float32")
    given = probe.wrap(memory.data_ptr, 4, lambda: memory, like)
    assert given.unsafe_buffer_pointer() == memory.data_ptr
    assert probe.take(memory).give(like).unsafe_buffer_pointer() != memory.data_ptr
