"""Each race is lost by a route without ordering, and never by fdx."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import LONG, ROUNDS, SHORT, count_wrong, delay, slow_jax_sum, soon
from support import run_python, run_script

import fdx

pytestmark = pytest.mark.gpu
N = 1024


def unordered_to_cupy(tensor):
    import cupy

    return cupy.from_dlpack(tensor.__dlpack__(stream=-1))


def unordered_to_torch(array):
    import torch

    return torch.from_dlpack(array.__dlpack__(stream=-1))


def assert_race_is_won(race, safe, unsafe, rounds=ROUNDS):
    assert count_wrong(lambda n: race(unsafe, n), 50) > 0, "the test cannot see this race"
    assert count_wrong(lambda n: race(safe, n), rounds) == 0


def pending_tensor(torch, streams, cycles=SHORT):
    tensor = torch.zeros(N, device="cuda")

    def write(n):
        delay(streams.torch, cycles)
        return tensor.fill_(n)

    return write


def pending_array(cupy, streams):
    array = cupy.zeros(N, "f4")

    def write(n):
        delay(streams.cupy)
        array.fill(n)
        return array

    return write


TO_CUPY = {
    "direct": fdx.to_cupy,
    "copy": lambda t: fdx.to_cupy(t, copy=True),
    "strided copy": lambda t: fdx.to_cupy(t[::2], copy=True),
    "Tensor": lambda t: fdx.to_cupy(fdx.from_dlpack(t)),
    "__dlpack__": lambda t: __import__("cupy").from_dlpack(fdx.from_dlpack(t)),
    "interface": lambda t: __import__("cupy").asarray(fdx.from_dlpack(t)),
    "bare capsule": lambda t: fdx.to_cupy(t.__dlpack__(stream=-1)),
    "address": lambda t: fdx.to_cupy(
        fdx.from_pointer(t.data_ptr(), N, "f4", device="cuda", owner=t)
    ),
    "producer": lambda t: fdx.to_cupy(
        SimpleNamespace(__dlpack__=t.__dlpack__, __dlpack_device__=t.__dlpack_device__)
    ),
}


@pytest.mark.parametrize("route", TO_CUPY)
def test_cupy_waits_for_torch(torch, streams, route):
    write = pending_tensor(torch, streams)
    assert_race_is_won(lambda to, n: float(to(write(n))[-1]), TO_CUPY[route], unordered_to_cupy)


TO_TORCH = {
    "direct": fdx.to_torch,
    "negative strides": lambda a: fdx.to_torch(a[::-1]),
    "__dlpack__": lambda a: __import__("torch").from_dlpack(fdx.from_dlpack(a)),
    "interface": lambda a: fdx.to_torch(
        SimpleNamespace(__cuda_array_interface__=a.__cuda_array_interface__, keep=a)
    ),
}


@pytest.mark.parametrize("route", TO_TORCH)
def test_torch_waits_for_cupy(cupy, streams, route):
    write = pending_array(cupy, streams)
    assert_race_is_won(lambda to, n: to(write(n))[-1].item(), TO_TORCH[route], unordered_to_torch)


def test_the_host_waits_for_the_gpu(torch, streams):
    write = pending_tensor(torch, streams)
    assert_race_is_won(
        lambda to, n: to(write(n))[-1], fdx.to_numpy, lambda t: unordered_to_cupy(t).get()
    )


def test_jax_waits_for_torch(torch, jax, streams):
    write = pending_tensor(torch, streams, 3 * SHORT)

    def unordered(tensor):
        capsule = tensor.__dlpack__(stream=-1)
        offer = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (2, 0))
        return jax.numpy.from_dlpack(offer)

    for safe in (fdx.to_jax, lambda tensor: fdx.to_jax(tensor, copy=False)):
        assert_race_is_won(lambda to, n: float(np.asarray(to(write(n)))[-1]), safe, unordered, 500)


def test_torch_waits_for_jax(torch, jax, streams):
    slow = slow_jax_sum(jax)

    def race(to, n):
        return to(slow(jax.numpy.full(N, n, "f4")))[-1].item()

    def unordered(array):
        address = array.unsafe_buffer_pointer()
        return unordered_to_torch(fdx.from_pointer(address, N, "f4", device="cuda", owner=array))

    assert_race_is_won(race, lambda array: fdx.to_torch(array, allow_readonly=True), unordered)
    assert count_wrong(lambda n: race(fdx.to_torch, n), 200) == 0


def drop_here(arrays):
    arrays.clear()


def drop_on_another_thread(arrays):
    thread = threading.Thread(target=arrays.clear)
    thread.start()
    thread.join()


@pytest.mark.parametrize("drop", [drop_here, drop_on_another_thread])
@pytest.mark.parametrize("allocated_on", ["current", "other"])
def test_torch_does_not_reuse_a_block_under_cupy(torch, streams, drop, allocated_on):
    home = streams.torch if allocated_on == "current" else torch.cuda.Stream()

    def race(to, n):
        with torch.cuda.stream(home):
            arrays = [torch.full((N,), float(n), device="cuda")]
        home.synchronize()
        arrays.append(to(arrays[0]))
        delay(streams.cupy, 3 * SHORT)
        result = arrays[1].copy()
        drop(arrays)
        with torch.cuda.stream(home):
            litter = [torch.full((N,), -1.0, device="cuda") for _ in range(3)]
        return float(result[0]) if litter else None

    assert_race_is_won(race, fdx.to_cupy, unordered_to_cupy)


@pytest.mark.parametrize("drop", [drop_here, drop_on_another_thread])
def test_cupy_does_not_reuse_a_block_under_torch(cupy, streams, drop):
    def race(to, n):
        arrays = [cupy.full(N, n, "f4")]
        streams.cupy.synchronize()
        arrays.append(to(arrays[0]))
        delay(streams.torch, 2 * SHORT)
        result = arrays[1].clone()
        drop(arrays)
        cupy.full(N, -1, "f4")
        return result[0].item()

    assert_race_is_won(race, fdx.to_torch, unordered_to_torch)


def test_torch_does_not_reuse_a_block_under_jax(torch, jax, streams):
    slow = slow_jax_sum(jax)

    def race(to, n):
        result = slow(to(torch.full((N,), float(n), device="cuda")))
        fdx.to_jax(torch.ones(1, device="cuda"))  # JAX frees a dropped import at its next call.
        torch.full((N,), -1.0, device="cuda")
        return float(np.asarray(result)[0])

    def share(array):
        return fdx.to_jax(array, copy=False)

    def without_a_hold(tensor):
        return share(fdx.from_pointer(tensor.data_ptr(), N, "f4", device="cuda", owner=None))

    assert_race_is_won(race, share, without_a_hold)
    assert count_wrong(lambda n: race(fdx.to_jax, n), 200) == 0


@pytest.mark.parametrize("given_as", ["current", "object", "handle"])
def test_the_stream_object_may_be_dropped_first(torch, cupy, given_as):
    result = cupy.zeros(N, "f4")

    def race(safe, n):
        tensor = torch.full((N,), float(n), device="cuda")
        torch.cuda.synchronize()
        stream = cupy.cuda.Stream(non_blocking=True)
        if not safe:
            held = tensor
        elif given_as == "current":
            with stream:
                held = fdx.to_cupy(tensor)
        else:
            held = fdx.from_dlpack(tensor, stream=stream if given_as == "object" else stream.ptr)
        delay(stream, 2 * SHORT)
        result.data.copy_from_async(tensor.data_ptr(), 4 * N, stream)
        del stream, tensor
        del held
        torch.full((N,), -1.0, device="cuda")
        torch.cuda.synchronize()
        return float(result[0])

    assert_race_is_won(race, True, False)


def test_neither_the_exchange_nor_the_release_blocks_the_host(torch, streams):
    fdx.to_torch(fdx.to_cupy(torch.ones(1 << 24, device="cuda")))
    torch.cuda.synchronize()
    tensor = torch.ones(1 << 24, device="cuda")
    before = torch.cuda.memory_allocated()
    delay(streams.torch, LONG)
    back = fdx.to_torch(fdx.to_cupy(tensor))
    del tensor, back
    assert not streams.torch.query() and not streams.cupy.done
    torch.cuda.synchronize()
    assert soon(lambda: torch.cuda.memory_allocated() <= before - (4 << 24))


def test_memory_goes_back_at_once_when_the_stream_is_idle(torch, streams):
    tensor = torch.ones(1 << 20, device="cuda")
    array = fdx.to_cupy(tensor)
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    del tensor, array
    assert torch.cuda.memory_allocated() <= before - (4 << 20)


def test_a_host_that_runs_far_ahead_does_not_exhaust_the_gpu(torch, streams):
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.reset_peak_memory_stats()
    for _ in range(64):
        array = fdx.to_cupy(torch.empty(total // 32, dtype=torch.uint8, device="cuda"))
        delay(streams.cupy, 30 * SHORT)
        del array
    assert torch.cuda.max_memory_allocated() < total // 4
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def test_exit_with_queued_work_and_live_arrays():
    script = """
        import atexit, cupy, torch, fdx
        kept = []
        atexit.register(lambda: (kept.pop(), print("done")))
        stream = cupy.cuda.Stream(non_blocking=True)
        with stream:
            kept += [fdx.to_cupy(torch.ones(9, device="cuda")) for _ in range(3)]
            kept.insert(0, fdx.to_torch(cupy.ones(9)))
        kept.insert(0, fdx.from_dlpack(kept[1], stream=stream.ptr, copy=True))
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(500_000_000)
        kept.pop()
    """
    assert run_script(script) == "done"


def test_cupys_per_thread_stream():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import cupy, torch, fdx
        from gpu_support import count_wrong, delay
        array, other = cupy.zeros(1024, "f4"), ThreadPoolExecutor(1)

        def write(n):
            delay(2, 2_000_000)
            array.fill(n)
            return fdx.from_dlpack(array)

        def read(convert):
            return lambda n: float(convert(other.submit(write, n).result())[0])

        assert write(0).stream == 2
        with torch.cuda.stream(torch.cuda.Stream()):
            print(count_wrong(read(lambda _: array), 50) > 0, count_wrong(read(fdx.to_cupy)))
            print(count_wrong(lambda n: fdx.to_torch(write(n))[0].item()))
        big = cupy.arange(1 << 23)
        print((fdx.to_cupy(fdx.to_numpy(big)) == big).all())
    """
    output = run_script(script, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1")
    assert output.split() == ["True", "0", "0", "True"]


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_the_host_waits_before_it_sees_shared_memory(torch, cupy, streams, kind):
    if kind == "pinned":
        source, gpu = torch.zeros(N).pin_memory(), torch.zeros(N, device="cuda")
    else:
        source = cupy.ndarray(N, "f4", cupy.cuda.malloc_managed(4 * N))
    view = fdx.to_numpy(source, copy=False)

    def race(to, n):
        torch.cuda.synchronize()
        delay(streams.torch if kind == "pinned" else streams.cupy)
        if kind == "pinned":
            source.copy_(gpu.fill_(n), non_blocking=True)
        else:
            source.fill(n)
        return to(source)[0]

    assert_race_is_won(race, fdx.to_numpy, lambda _: view)


def test_jax_waits_for_torch_on_the_public_route():
    test = f"{__file__}::test_jax_waits_for_torch"
    output = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", test, FDX_SHORTCUTS="0")
    assert "1 passed" in output
