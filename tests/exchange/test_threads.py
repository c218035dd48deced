"""Several threads on the same arrays and capsules, with the GIL and without it."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PLACES, run_python, run_script

import fdx
from fdx import errors
from fdx.capability import Backend
from fdx.conformance.samples import make_array
from fdx.conformance.synthetic import SyntheticProducer

THREADS = 8
VALUES = np.arange(24, dtype="f4").reshape(4, 6)


def together(work, count=THREADS):
    start = threading.Barrier(count)

    def run(index):
        start.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def convert_and_drop():
    hosts = [place for place in PLACES if "@" not in place]
    producer, table = SyntheticProducer(VALUES), Backend("mylib")
    sources = [make_array(place, VALUES) for place in hosts]
    sources += [fdx.from_dlpack(producer), memoryview(VALUES), VALUES[::-1].copy()[::-1]]
    signature, large = fdx.Signature(a=fdx.Arg("float32", "m n")), np.arange(1 << 19)
    decoded = fdx.formats.affine(VALUES.astype("i1"), np.ones(1, "f4"))
    targets = [lambda x, name=name: fdx.to(x, name) for name in (*hosts, "fdx")]

    def work(index):
        for turn in range(60):
            for source in sources:
                for convert in targets:
                    assert fdx.to_numpy(convert(source)).sum() == 276
                assert signature(source)[0].shape == (4, 6)
            new_type = type("Source", (bytearray,), {})
            marked = fdx.from_dlpack(new_type([index, turn])).with_backend(table)
            assert fdx.recover(np.from_dlpack(marked)) is marked
            assert fdx.to_numpy(decoded).sum() == 276
            assert fdx.to_numpy(large[::-1], copy=True)[-1 - turn] == turn

    together(work)
    assert producer.deletions == 0
    sources.clear()
    if "jax" not in hosts:  # JAX frees later, on a thread of its own.
        assert producer.deletions == 1


def race_for_capsules():
    producers = [SyntheticProducer(VALUES) for _ in range(5000)]
    capsules = [producer.capsule() for producer in producers]

    def take_all(_):
        taken = []
        for index, capsule in enumerate(capsules):
            try:
                fdx.from_dlpack(capsule)
            except errors.MalformedTensorError:
                continue
            taken.append(index)
        return taken

    first, second = together(take_all, 2)
    assert sorted(first + second) == list(range(len(capsules)))
    assert {producer.deletions for producer in producers} == {1}


@pytest.mark.parametrize("scenario", [convert_and_drop, race_for_capsules])
def test_threads(scenario):
    assert run_python(__file__, scenario.__name__) == "done"


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_no_module_turns_the_gil_back_on():
    script = """
        import contextlib, importlib, pathlib, sys, fdx
        package = pathlib.Path(fdx.__file__).parent
        for path in package.rglob("*.so"):
            name = ".".join(path.relative_to(package.parent).parts).partition(".cpython")[0]
            with contextlib.suppress(ModuleNotFoundError):  # Its framework is not installed.
                importlib.import_module(name)
        print(sys._is_gil_enabled())
    """
    assert run_script(script, PYTHON_GIL="") == "False"


if __name__ == "__main__":
    sys.setswitchinterval(1e-5)
    globals()[sys.argv[1]]()
    print("done")
