"""Less usual inputs and calls, each against the fastest other route that gives the same result."""

import array
import contextlib
import ctypes
import mmap
import threading
from types import SimpleNamespace
from typing import Any

import jax
import ml_dtypes
import numpy as np
import pyarrow as pa
import torch
from timing import Call, describe_machine, duration, heading, race, row

import fdx


class ArraySubclass(np.ndarray):
    pass


class TensorSubclass(torch.Tensor):
    pass


class Producer:
    def __dlpack__(self, **keywords: Any) -> Any:
        return ARRAY.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return ARRAY.__dlpack_device__()


def refused(call: Call) -> Call:
    def attempt(source: Any) -> None:
        with contextlib.suppress(BufferError, RuntimeError, TypeError):
            call(source)

    return attempt


def after_asking_the_device(producer: Any) -> Any:
    producer.__dlpack_device__()
    return np.from_dlpack(producer)


def arrow_copy(column: Any) -> Any:
    return column.to_numpy(zero_copy_only=False)


def put(values: Any) -> Any:
    return jax.device_put(values, CPU)


ARRAY, TENSOR = np.ones((7, 9), "f4"), torch.ones(7, 9)
CPU = jax.devices("cpu")[0]
OURS = fdx.from_dlpack(ARRAY)
to_numpy, to_torch, numpy_of, from_numpy = fdx.to_numpy, fdx.to_torch, np.asarray, torch.from_numpy
tensor_numpy = torch.Tensor.numpy

CASES: list[tuple[str, Any, Call, str, Call]] = [
    ("0 axes to torch", np.ones(()), to_torch, "from_numpy", from_numpy),
    ("64 axes to torch", np.ones([1] * 63 + [2]), to_torch, "from_numpy", from_numpy),
    ("64 axes to NumPy", torch.ones([1] * 63 + [2]), to_numpy, "numpy()", tensor_numpy),
    ("1 GiB to torch", np.empty(1 << 30, "u1"), to_torch, "from_numpy", from_numpy),
    ("no elements to torch", np.ones((0, 3)), to_torch, "from_numpy", from_numpy),
    ("no elements to NumPy", torch.ones(0, 3), to_numpy, "numpy()", tensor_numpy),
    ("a transpose to torch", ARRAY.T, to_torch, "from_numpy", from_numpy),
    ("a torch view to NumPy", TENSOR[1:, ::2], to_numpy, "numpy()", tensor_numpy),
    ("a NumPy subclass to torch", ARRAY.view(ArraySubclass), to_torch, "from_numpy", from_numpy),
    ("a torch subclass", TENSOR.as_subclass(TensorSubclass), to_numpy, "numpy()", tensor_numpy),
    ("a conj view", (TENSOR * 1j).conj(), to_numpy, "force=True", lambda t: t.numpy(force=True)),
    ("bytes", b"x" * 99, to_numpy, "frombuffer", lambda b: np.frombuffer(b, np.uint8)),
    ("array.array", array.array("f", [1] * 9), to_numpy, "asarray", numpy_of),
    ("an mmap", mmap.mmap(-1, 4096), to_numpy, "asarray", numpy_of),
    ("a ctypes array", (ctypes.c_float * 9)(), to_numpy, "asarray", numpy_of),
    ("a NumPy scalar", np.float32(1), to_numpy, "asarray", numpy_of),
    ("a NumPy scalar to torch", np.float32(1), to_torch, "as_tensor", torch.as_tensor),
    ("a NumPy subclass to NumPy", ARRAY.view(ArraySubclass), to_numpy, "asarray", numpy_of),
    (
        "an array interface",
        SimpleNamespace(__array_interface__=ARRAY.__array_interface__),
        to_numpy,
        "asarray",
        numpy_of,
    ),
    ("a Python producer", Producer(), to_numpy, "np.from_dlpack", np.from_dlpack),
    ("the same", Producer(), to_numpy, "with __dlpack_device__", after_asking_the_device),
    ("the same to torch", Producer(), to_torch, "torch.from_dlpack", torch.from_dlpack),
    (
        "a capsule to torch",
        ARRAY,
        lambda a: to_torch(a.__dlpack__()),
        "torch.from_dlpack",
        lambda a: torch.from_dlpack(a.__dlpack__()),
    ),
    ("Arrow", pa.array([1.0] * 9), to_numpy, "to_numpy()", pa.Array.to_numpy),
    ("Arrow booleans", pa.array([True] * 999), to_numpy, "to_numpy()", arrow_copy),
    ("Arrow chunks", pa.chunked_array([[1.0] * 9] * 3), to_numpy, "to_numpy()", arrow_copy),
    ("no elements to JAX", np.ones((0, 3), "f4"), fdx.to_jax, "device_put", put),
    ("int4 to JAX", ARRAY.astype(ml_dtypes.int4), fdx.to_jax, "device_put", put),
    (
        "JAX bfloat16",
        jax.device_put(ARRAY.astype(ml_dtypes.bfloat16), CPU),
        to_numpy,
        "asarray",
        numpy_of,
    ),
    ("JAX to torch", jax.device_put(ARRAY, CPU), to_torch, "from_dlpack", torch.from_dlpack),
    ("a Tensor to NumPy", OURS, to_numpy, "np.from_dlpack", np.from_dlpack),
    (
        "keywords",
        ARRAY,
        lambda a: to_torch(a, copy=False, device="cpu"),
        "as_tensor",
        lambda a: torch.as_tensor(a, device="cpu"),
    ),
    (
        "copy=True",
        TENSOR,
        lambda t: to_numpy(t, copy=True),
        "numpy().copy()",
        lambda t: t.numpy().copy(),
    ),
    (
        "copy=True within NumPy",
        ARRAY,
        lambda a: to_numpy(a, copy=True),
        "copy()",
        lambda a: a.copy(),
    ),
    (
        "to_like",
        ARRAY,
        lambda a: fdx.to_like(a, TENSOR),
        "as_tensor",
        lambda a: torch.as_tensor(a, device=TENSOR.device),
    ),
    ("empty", (7, 9), lambda s: fdx.empty(s, "f4"), "np.empty", lambda s: np.empty(s, "f4")),
    (
        "from_pointer",
        ARRAY.ctypes.data,
        lambda p: fdx.from_pointer(p, (7, 9), "f4", owner=ARRAY),
        "ndarray over ctypes",
        lambda p: np.ndarray((7, 9), "f4", (ctypes.c_char * 252).from_address(p)),
    ),
    (
        "a refusal",
        torch.ones(1).requires_grad_(),
        refused(to_numpy),
        "numpy()",
        refused(tensor_numpy),
    ),
]


def compare(name: str, source: Any, ours: Call, peer_name: str, peer: Call, count: int) -> None:
    fast, slow = race([ours, peer], ([source] * count).copy, 9)
    row(name, f"`{peer_name}`", duration(fast), duration(slow), f"{slow / fast:.1f}x")


def spin(stop: threading.Event) -> None:
    while not stop.is_set():
        pass


if __name__ == "__main__":
    describe_machine("numpy", "torch", "jax")
    heading("Other inputs and calls", "Case", "Against", "fdx", "Peer", "Ratio")
    for case in CASES:
        compare(*case, 500)
    stop = threading.Event()
    threading.Thread(target=spin, args=[stop]).start()
    compare("torch to NumPy beside a busy thread", TENSOR, to_numpy, "numpy()", tensor_numpy, 20)
    stop.set()
