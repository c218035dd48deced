"""A fork, another thread, context or capture, and GPUs that lack a feature."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import LONG, SHORT, count_wrong, delay
from support import assert_same, run_script

import fdx
from fdx import formats
from fdx.cuda import bindings

pytestmark = pytest.mark.gpu
N = 1024


@pytest.mark.parametrize("shortcuts", ["1", "0"])
def test_a_forked_worker_converts_after_its_parent_used_cuda(shortcuts):
    script = """
        import numpy as np, torch, fdx
        fdx.to_cupy(torch.ones(1, device="cuda")), fdx.to_numpy(torch.ones(1))

        def collate(rows):
            return float(fdx.to_numpy(torch.from_numpy(np.array(rows))).sum())

        options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": collate}
        print(*torch.utils.data.DataLoader([1, 2], 2, **options))
    """
    assert run_script(script, FDX_SHORTCUTS=shortcuts) == "3.0"


@pytest.mark.parametrize("select", [lambda t: t, lambda t: t.conj()], ids=["plain", "lazy"])
def test_the_host_waits_for_a_copy_into_registered_memory(torch, select):
    host = torch.zeros(N, dtype=torch.complex64)
    gpu, runtime = host.cuda(), torch.cuda.cudart()
    fdx.to_numpy(host)
    runtime.cudaHostRegister(host.data_ptr(), host.nbytes, 0)

    def race(n):
        delay(0, 4 * SHORT)
        host.copy_(gpu.fill_(n), non_blocking=True)
        return fdx.to_numpy(select(host))[0]

    try:
        assert count_wrong(race, 30) == 0
    finally:
        torch.cuda.synchronize()
        runtime.cudaHostUnregister(host.data_ptr())


def test_a_stream_of_another_context_is_waited_for():
    script = """
        import types, fdx
        from cuda.bindings import driver
        from fdx.cuda.bindings import call
        fdx.to_numpy(fdx.empty(1, "u4", device="cuda"))
        options = [None] * (driver.CUDA_VERSION >= 13000)
        call("cuCtxCreate", *options, 0, 0)
        stream, memory = call("cuStreamCreate", 1), call("cuMemAlloc", 1 << 30)
        call("cuCtxPopCurrent")
        interface = {"shape": (4,), "typestr": "<u4", "data": (int(memory), False)}
        for n, named in enumerate([int(stream), None] * 3, 1):
            for _ in range(50):
                call("cuMemsetD32Async", memory, 0, 1 << 28, stream)
            call("cuMemsetD32Async", memory, n, 4, stream)
            source = types.SimpleNamespace(__cuda_array_interface__={**interface, "stream": named})
            print(fdx.to_numpy(source)[0])
    """
    assert run_script(script).split() == list("123456")


def test_a_later_thread_waits_for_an_earlier_ones_own_stream():
    script = """
        import threading, cupy, fdx
        from gpu_support import count_wrong, delay
        array, made = cupy.zeros(1024, "f4"), []

        def write(n):
            delay(2, 8_000_000)
            array.fill(n)
            made.append(fdx.from_dlpack(array))

        def race(n):
            for work in (lambda: write(n), lambda: made.append(float(fdx.to_cupy(made.pop())[0]))):
                thread = threading.Thread(target=work)
                thread.start()
                thread.join()
            return made.pop()

        print(count_wrong(race, 30))
    """
    assert run_script(script, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1") == "0"


def test_a_deferred_cuda_free_does_not_end_a_capture():
    script = """
        import time, cupy, torch, fdx
        from gpu_support import delay
        cupy.cuda.set_allocator(None)
        source, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
        graph, capture = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        source + 1
        with torch.cuda.stream(side):
            view = fdx.to_torch(cupy.ones(8))
            delay(side, 200_000_000)
            del view
        with torch.cuda.stream(capture):
            graph.capture_begin()
            time.sleep(0.5)  # The release happens now, on fdx's thread.
            result = source + 1
            graph.capture_end()
        graph.replay()
        print(result.sum().item())
    """
    assert run_script(script) == "16.0"


def test_a_copy_does_not_end_another_threads_capture(torch, cupy, jax):
    source, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    copies, streams = [], (torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True))

    def copy():
        with torch.cuda.stream(streams[0]), streams[1]:
            copies.append(fdx.to_cupy(source, copy=True))

    copy()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        thread = threading.Thread(target=copy)
        thread.start()
        thread.join()
        result = source + 1
    graph.replay()
    assert result.sum() == 16 and len(copies) == 2


def test_torchs_generic_stream_is_accepted(torch):
    stream, tensor = torch.Stream("cuda"), torch.zeros(N, device="cuda")
    delay(0, LONG // 10)
    ready = fdx.from_dlpack(tensor.fill_(1), stream=stream)
    with stream:
        assert ready.stream == torch.cuda.current_stream().cuda_stream
        assert tensor.sum().item() == N


def test_pinned_memory_in_an_interface_on_a_new_thread(torch):
    pinned, results = torch.ones(4).pin_memory(), []
    interface = {"shape": (4,), "typestr": "<f4", "data": (pinned.data_ptr(), False)}
    source = SimpleNamespace(__cuda_array_interface__=interface)
    thread = threading.Thread(target=lambda: results.append(fdx.to_numpy(source).sum()))
    thread.start()
    thread.join()
    assert results == [4]


def test_a_pinned_host_jax_array_moves_to_the_gpu(jax):
    values, gpu = np.arange(16, dtype="f4"), jax.devices("cuda")[0]
    sharding = jax.sharding.SingleDeviceSharding(gpu, memory_kind="pinned_host")
    result = fdx.to_jax(jax.device_put(values, sharding), device="cuda:0")
    assert (result.sharding.memory_kind, result.device) == ("device", gpu)
    assert_same(result, values)


def test_a_copy_for_torch_inside_a_transform(torch, cupy):
    array = cupy.arange(4, dtype="f4")[::-1]
    gradient = torch.func.grad(lambda x: (x * fdx.to_torch(array)).sum())
    assert gradient(torch.ones(4, device="cuda")).tolist() == [3, 2, 1, 0]


def test_without_pools_or_concurrent_managed_access():
    """The GPU is real, and only its two attributes are denied."""
    script = """
        import cupy, numpy as np, fdx
        from fdx.cuda import bindings
        attribute = bindings.attribute
        lacking = ("MEMORY_POOLS_SUPPORTED", "CONCURRENT_MANAGED_ACCESS")
        bindings.attribute = lambda gpu, name: name not in lacking and attribute(gpu, name)
        managed = cupy.ndarray(4, "f4", cupy.cuda.malloc_managed(16))
        managed.fill(2)
        host, own = fdx.to_numpy(managed), fdx.from_dlpack(np.ones(4), device="cuda")
        print(host.ctypes.data != managed.data.ptr, host.sum(), fdx.to_numpy(own).sum())
        print(fdx.share(own).is_copied)  # CUDA can share a plain allocation, and not a pool's.
    """
    assert run_script(script).split() == ["True", "8.0", "4.0", "False"]


@pytest.mark.parametrize(("architecture", "driver_major"), [(999, 99), (90, 11)])
def test_decoding_from_ptx(monkeypatch, cupy, architecture, driver_major):
    """As for a GPU that NVRTC does not know, and for a driver older than NVRTC."""
    from fdx.formats.decode import compiler

    image_for, images = compiler.image_for, []

    def as_if(text, *_):
        images.append(image_for(text, architecture, driver_major))
        return images[-1]

    if bindings.attribute(0, "COMPUTE_CAPABILITY_MAJOR") < 9:
        pytest.skip("needs compute capability 9.0")
    monkeypatch.setattr(compiler, "image_for", as_if)
    monkeypatch.setattr(compiler, "load", compiler.load.__wrapped__)
    block = np.frombuffer(np.float16(0.5).tobytes() + bytes(range(32)), "u1")
    decoded = formats.ggml(cupy.asarray(block), "Q8_0").decode("bfloat16")
    assert fdx.to_numpy(decoded).tolist() == [n / 2 for n in range(32)]
    assert b"\n.version 8.0\n" in images[0]
