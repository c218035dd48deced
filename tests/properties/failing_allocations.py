"""Run as a script: fail each allocation of each main call in turn, and check that nothing leaks."""

import _testcapi
import ctypes
import gc
import pickle
import sys
from importlib import import_module

import numpy as np

import fdx
from fdx import formats
from fdx.capability import Backend
from fdx.conformance.synthetic import SyntheticProducer
from fdx.errors import ExchangeError

# ctypes and torch have their own ways to say it, and CPython loses some MemoryErrors.
OUT_OF_MEMORY = (MemoryError, ctypes.ArgumentError, RuntimeError, SystemError)
MEMORY = np.arange(128, dtype="u1")
DEEP = MEMORY.reshape([2] * 7)  # More axes than a Tensor holds inline.
BYTES = bytearray(68)
TENSOR = fdx.from_dlpack(DEEP)
SIGNATURE = fdx.Signature(a=fdx.Arg("uint8", "n"), b=fdx.Arg("uint8", "n", copy=True))
BACKEND = Backend("mylib")
QUANTIZED = formats.ggml(BYTES, "Q8_0")
SYMBOLIC = formats.symbolic(MEMORY, {0: "n"})
NIBBLES = MEMORY.view(fdx.as_dtype("uint4").numpy)
PICKLE = pickle.dumps(TENSOR)
INTERFACE = type("Interface", (), {"__array_interface__": DEEP.__array_interface__})()
TREE = {"a": {"x": DEEP, "y": DEEP[:], "z": 1}, "b": (TENSOR,)}
WATCHED = [MEMORY, DEEP, BYTES, TENSOR, BACKEND, QUANTIZED, SYMBOLIC, NIBBLES, INTERFACE]
WATCHED += [MEMORY.dtype, TREE, TREE["a"]]  # Not its tuple: list() leaks that in CPython 3.11.

PRODUCERS = {
    "versioned": SyntheticProducer(DEEP),
    "legacy": SyntheticProducer(DEEP, version=None),
    "malformed": SyntheticProducer(DEEP, shape=[-1]),
}
CALLS = {
    "ndarray": lambda: fdx.from_dlpack(DEEP),
    "buffer": lambda: fdx.to_numpy(BYTES),
    "memoryview": lambda: fdx.from_dlpack(memoryview(TENSOR)),
    "interface": lambda: fdx.from_dlpack(INTERFACE),
    "to_numpy": lambda: fdx.to_numpy(TENSOR),
    "copy": lambda: fdx.to_numpy(DEEP[::-1], copy=True),
    "legacy export": lambda: fdx.from_dlpack(TENSOR.__dlpack__()),
    "versioned export": lambda: fdx.from_dlpack(TENSOR.__dlpack__(max_version=(1, 3), copy=True)),
    "packing": lambda: fdx.to_numpy(fdx.from_dlpack(NIBBLES).__dlpack__()),
    "empty": lambda: fdx.empty(DEEP.shape, "float32", like=MEMORY),
    "from_pointer": lambda: fdx.from_pointer(64, (0,) * 7, "uint8", owner=MEMORY),
    "plan": lambda: fdx.plan(DEEP, "numpy"),
    "signature": lambda: SIGNATURE(MEMORY, b=MEMORY[::-1]),
    "refused signature": lambda: SIGNATURE(MEMORY, BYTES),
    "recover": lambda: fdx.recover(fdx.to_numpy(TENSOR.with_backend(BACKEND))),
    "decode": lambda: fdx.to_numpy(QUANTIZED),
    "described to a device": lambda: fdx.from_dlpack(QUANTIZED, device="cpu"),
    "aware export": lambda: fdx.from_dlpack(QUANTIZED.export(accept="all")),
    "bind": lambda: fdx.to_numpy(SYMBOLIC.bind(n=3)),
    "tree": lambda: fdx.tree.from_dlpack(TREE, copy=True),
}


def add_torch():
    source = import_module("torch").from_numpy(DEEP)
    WATCHED.append(source)
    CALLS.clear()
    # torch 2.9 has only capsules, and leaks its tensor if it cannot allocate one.
    if hasattr(source, "__dlpack_c_exchange_api__"):
        CALLS["from torch"] = lambda: fdx.to_numpy(source)
    CALLS["like torch"] = lambda: fdx.empty(3, "float32", like=source)
    CALLS["to_torch"] = lambda: fdx.to_torch(DEEP)
    CALLS["to_torch of a Tensor"] = lambda: fdx.to_torch(TENSOR)
    CALLS["copy to torch"] = lambda: fdx.to_torch(DEEP[::-1])


def attempt(call, failing, *arguments):
    """Whether the call got through with that allocation set to fail."""
    spares = [fdx.from_dlpack(b"") for _ in range(40)]  # Now a new Tensor must be allocated.
    _testcapi.set_nomemory(failing, failing + 1)
    try:
        call(*arguments)
    except OUT_OF_MEMORY:
        return False
    except ExchangeError:
        pass
    finally:
        _testcapi.remove_mem_hooks()
        del spares
    return True


def sweep(run):
    """Return how many attempts failed. The sweep ends well past the last allocation."""
    failing = failures = streak = 0
    while streak < 20:
        streak = streak + 1 if run(failing) else 0
        failing, failures = failing + 1, failures + (streak == 0)
    return failures


def census():
    gc.collect()
    sys._clear_type_cache()
    tensors = sum(type(item) is fdx.Tensor for item in gc.get_objects())
    return tensors, *map(sys.getrefcount, WATCHED)


def check(name, run):
    run(1 << 30)  # Imports and caches come first.
    before, growth = census(), []
    for _ in range(3):
        blocks = sys.getallocatedblocks()
        assert sweep(run), f"{name}: no allocation failed"
        assert census() == before, f"{name}: {before} became {census()}"
        growth.append(sys.getallocatedblocks() - blocks)
    assert min(growth) <= 0, f"{name}: each sweep leaves blocks behind: {growth}"


def import_once(producer, failing):
    before = producer.deletions
    done = attempt(fdx.from_dlpack, failing, producer.capsule())
    assert producer.deletions == before + 1
    return done


def main():
    if sys.argv[1] == "torch":
        add_torch()
    if sys.argv[1] == "json":
        CALLS.clear()
        CALLS["load"] = lambda: pickle.loads(PICKLE)
    gc.freeze()  # Otherwise each collection walks all of torch.
    for name, producer in PRODUCERS.items():
        check(name, lambda failing, producer=producer: import_once(producer, failing))
    for name, call in CALLS.items():
        check(name, lambda failing, call=call: attempt(call, failing))
    if sys.argv[1] == "json":
        # These need only survive: CPython 3.11 leaks a call's arguments if it cannot make a cell.
        assert sweep(lambda failing: attempt(TENSOR.__reduce_ex__, failing, 5))
        assert sweep(lambda failing: attempt(formats.ggml, failing, BYTES, "Q8_0"))
    print("nothing leaked")


if __name__ == "__main__":
    main()
