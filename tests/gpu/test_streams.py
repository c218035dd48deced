"""The spellings of a stream, and the state of the calling thread."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import LONG, delay
from support import run_script

import fdx
from fdx import errors
from fdx.conformance import structs

pytestmark = pytest.mark.gpu


def test_a_tensor_remembers_the_producers_stream(torch, cupy):
    tensor, array = torch.ones(2, device="cuda"), cupy.ones(2)
    assert fdx.from_dlpack(tensor).stream == fdx.from_dlpack(array).stream == 1
    with torch.cuda.stream(side := torch.cuda.Stream()), cupy.cuda.Stream() as other:
        assert fdx.from_dlpack(tensor).stream == side.cuda_stream
        assert fdx.from_dlpack(tensor, stream=-1).stream == side.cuda_stream
        assert fdx.from_dlpack(array).__cuda_array_interface__["stream"] == other.ptr


@pytest.mark.parametrize("call", ["from_dlpack", "__dlpack__"])
def test_every_spelling_makes_that_stream_wait(torch, cupy, call):
    ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    protocol = SimpleNamespace(__cuda_stream__=lambda: (0, theirs.ptr))
    spellings = [(1, cupy.cuda.Stream.null), (2, cupy.cuda.Stream.ptds), (theirs, theirs)]
    spellings += [(theirs.ptr, theirs), (np.int64(theirs.ptr), theirs), (protocol, theirs)]
    spellings += [(ours, ours), (torch.cuda.default_stream(), cupy.cuda.Stream.null), (-1, theirs)]
    if call == "__dlpack__":
        spellings.append((None, cupy.cuda.Stream.null))
    tensor = torch.ones(2, device="cuda")
    with torch.cuda.stream(producer := torch.cuda.Stream()):
        fdx.from_dlpack(tensor).__dlpack__(stream=2)  # Loading the driver outlasts the delay.
        for spelling, stream in spellings:
            torch.cuda.synchronize()
            delay(producer, LONG // 2)
            if call == "from_dlpack":
                fdx.from_dlpack(tensor, stream=spelling)
            else:
                fdx.from_dlpack(tensor).__dlpack__(stream=spelling)
            idle = stream.query() if stream is ours else stream.done
            assert idle == (isinstance(spelling, int) and spelling == -1), spelling


@pytest.mark.parametrize("stream", [0, -2, 7, 1.0, "default", True])
def test_bad_streams_are_refused(cupy, stream):
    with pytest.raises(errors.StreamError):
        fdx.from_dlpack(cupy.ones(2), stream=stream)
    with pytest.raises(errors.StreamError):
        fdx.from_dlpack(cupy.ones(2)).__dlpack__(stream=stream)


def test_the_table_orders_its_work_stream(torch, cupy):
    with torch.cuda.stream(side := torch.cuda.Stream()):
        tensor = fdx.from_dlpack(torch.ones(2, device="cuda"))
    torch.cuda.synchronize()
    table = structs.table_of(fdx.Tensor)
    delay(side, LONG)
    table.dltensor_from_py_object_no_sync(tensor, structs.DLTensor())
    assert not cupy.cuda.Stream.null.done


def test_the_interface_of_a_tensor(torch, cupy):
    array = cupy.arange(6.0).reshape(2, 3).T
    tensor = fdx.from_dlpack(array)
    assert torch.as_tensor(tensor, device="cuda").data_ptr() == array.data.ptr
    assert cupy.asarray(tensor).tolist() == np.asarray(tensor).tolist() == array.tolist()
    assert np.from_dlpack(tensor, device="cpu").tolist() == array.tolist()
    with pytest.raises(errors.UnsupportedDeviceError):
        memoryview(tensor)


def test_an_interface_that_points_to_pageable_memory():
    host = np.ones(3)
    with pytest.raises(errors.MalformedTensorError, match="not CUDA memory"):
        fdx.from_dlpack(SimpleNamespace(__cuda_array_interface__=host.__array_interface__))


def test_a_new_thread_with_no_context(torch, cupy):
    with cupy.cuda.Stream(non_blocking=True):
        source = fdx.from_dlpack(cupy.arange(4.0)[::-1])

    def context():
        found = ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(found))
        return found.value

    def without_frameworks():
        copy = fdx.from_dlpack(source, stream=1, copy=True)
        return fdx.to_numpy(copy).tolist(), fdx.empty(1, "f4", device="cuda").device, context()

    assert ThreadPoolExecutor(1).submit(without_frameworks).result() == ([3, 2, 1, 0], (2, 0), None)
    for convert in (fdx.to_torch, fdx.to_cupy):
        assert ThreadPoolExecutor(1).submit(convert, source).result().tolist() == [3, 2, 1, 0]


def test_a_foreign_current_context_is_left_in_place(cupy):
    script = """
        import fdx, numpy as np
        from fdx.cuda.bindings import call
        tensor = fdx.from_dlpack(np.arange(3), device="cuda:0")
        other = call("cuCtxCreate", None, 0, call("cuDeviceGet", 0))
        print(fdx.to_numpy(fdx.from_dlpack(tensor, stream=2, copy=True)).tolist())
        print(int(call("cuCtxGetCurrent")) == int(other))
    """
    assert run_script(script).splitlines() == ["[0, 1, 2]", "True"]


def test_a_gpu_that_is_not_there(torch):
    missing = f"cuda:{torch.cuda.device_count()}"
    for convert in (fdx.to_torch, fdx.to_cupy, fdx.to_jax, fdx.from_dlpack):
        with pytest.raises(errors.UnsupportedDeviceError, match=missing):
            convert(np.ones(2, "f4"), device=missing)


def test_equal_streams_need_no_cuda_bindings_and_others_say_so():
    script = """
        import sys, cupy, torch, fdx
        tensor = torch.ones(2, device="cuda")
        sys.modules["cuda.bindings"] = None
        print(fdx.to_torch(fdx.to_cupy(tensor)).tolist())
        try:
            with cupy.cuda.Stream():
                fdx.to_cupy(tensor)
        except fdx.errors.CudaUnavailableError as error:
            print(error)
    """
    values, message = run_script(script).splitlines()
    assert values == "[1.0, 1.0]" and "pip install cuda-bindings" in message


def test_threads_that_make_and_destroy_streams():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import cupy, fdx
        array = cupy.ones(2)

        def churn(_):
            for _ in range(1500):
                with cupy.cuda.Stream(non_blocking=True):
                    assert fdx.from_dlpack(array).stream == cupy.cuda.get_current_stream().ptr
            return 1

        print(sum(ThreadPoolExecutor(8).map(churn, range(8))))
    """
    assert run_script(script) == "8"
