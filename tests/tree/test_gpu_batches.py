"""Trees across the bus and across streams."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu_support import LONG, count_wrong, delay, soon
from support import run_script

import fdx
from fdx import errors
from fdx.cuda.bindings import call, driver

pytestmark = pytest.mark.gpu
SIZES = [1, 15, 16, 17, 255, 4097, 65536, 65537, 300_001, 5 << 20, 3, 41 << 20, 0, 1000]


def random_bytes(sizes, seed=0):
    generator = np.random.default_rng(seed)
    return [np.frombuffer(bytearray(generator.bytes(size)), "u1") for size in sizes]


@pytest.mark.parametrize("target", ["torch", "cupy", "jax", "fdx"])
@pytest.mark.parametrize("sizes", [SIZES, [4096] * 16, [7] * 5000, [60_000] * 700], ids=len)
def test_there_and_back(target, sizes, jax):
    host = random_bytes(sizes)
    there = fdx.tree.to(host, target, device="cuda")
    for index in (0, len(sizes) // 2, -1):
        assert np.array_equal(fdx.to_numpy(there[index]), host[index])
    assert all(map(np.array_equal, fdx.tree.to_numpy(there), host))


def test_views_at_any_offset_come_down(cupy):
    (host,) = random_bytes([100_000])
    there, cuts = cupy.asarray(host), [np.s_[n : n + 777 : 1 + n % 3] for n in range(200)]
    found = fdx.tree.to_numpy([there[cut] for cut in cuts])
    assert all(map(np.array_equal, found, [host[cut] for cut in cuts]))


def test_pinned_and_pageable_sources_are_free_on_return(torch):
    sources = [torch.ones(n, pin_memory=pinned) for n in (9, 1 << 20) for pinned in (True, False)]
    with torch.cuda.stream(side := torch.cuda.Stream()):
        delay(side, LONG // 4)
        there = fdx.tree.to_torch(sources, device="cuda")
        for source in sources:
            source.zero_()
        assert all((x == 1).all() for x in there)


def test_a_transfer_that_is_longer_than_its_buffers_waits_for_a_late_stream(torch):
    host = random_bytes([90 << 20, 100, 200, 70 << 20])
    with torch.cuda.stream(side := torch.cuda.Stream()):
        delay(side, LONG // 4)
        there = fdx.tree.to_torch(host, device="cuda")
        delay(side, LONG // 4)
        for array in there:
            array.add_(1)
        back = fdx.tree.to_numpy(there)
    assert all(np.array_equal(b, h + 1) for b, h in zip(back, host, strict=True))


def test_a_late_stream_does_not_hold_up_another(torch):
    host = random_bytes([4096] * 4)
    late, other = torch.cuda.Stream(), torch.cuda.Stream()
    for cycles in (1, LONG // 10, LONG):  # The first rounds allocate.
        torch.cuda.synchronize()
        with torch.cuda.stream(late):
            delay(late, cycles)
            waiting = [fdx.tree.to_torch(host, device="cuda") for _ in range(3)]
        with torch.cuda.stream(other):
            back = fdx.tree.to_numpy(fdx.tree.to_torch(host, device="cuda"))
    assert not late.query()
    late.synchronize()
    assert all(map(np.array_equal, back + fdx.tree.to_numpy(waiting)[2], host * 2))


def test_results_are_ordinary_torch_tensors(torch):
    from safetensors.torch import load, save

    state = fdx.tree.to_torch({str(n): np.full(8, n, "f4") for n in range(500)}, device="cuda")
    torch.save(state["7"], file := io.BytesIO())
    assert len(file.getvalue()) < 2500 and load(save(state))["499"].tolist() == [499] * 8
    before, kept = torch.cuda.memory_allocated(), state["3"]
    del state
    assert torch.cuda.memory_allocated() == before - 499 * 512
    assert kept.resize_(100)[:8].tolist() == [3] * 8
    with torch.inference_mode():
        assert fdx.to_torch(np.ones(2), device="cuda").is_inference()


def test_record_stream_protects_a_prefetched_batch(torch):
    loader, worker = torch.cuda.Stream(), torch.cuda.Stream()

    def one_round(n):
        with torch.cuda.stream(loader):
            batch = fdx.tree.to_torch([np.full(9, n), np.full(9, n)], device="cuda")
        worker.wait_stream(loader)
        with torch.cuda.stream(worker):
            delay(worker)
            found = batch[0].max()
            batch[0].record_stream(worker)
        del batch
        with torch.cuda.stream(loader):
            fdx.tree.to_torch([np.full(9, -1), np.full(9, -1)], device="cuda")
        worker.synchronize()
        return found.item()

    assert count_wrong(one_round, 100) == 0


def test_a_small_leaf_holds_little_of_its_neighbours(cupy):
    there, cuda = fdx.tree.from_dlpack(random_bytes([100_000] * 100), device="cuda"), driver()
    kept, code = there[50], cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
    pool = call("cuPointerGetAttribute", code, kept.data_ptr)

    def used():
        cupy.cuda.runtime.deviceSynchronize()
        code = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(call("cuMemPoolGetAttribute", pool, code))

    before = used()
    del there
    assert soon(lambda: used() <= before - 100 * 100_000 + (1 << 20))


def test_a_leaf_of_a_pack_can_be_donated(jax):
    first, second = fdx.tree.to_jax([np.ones(9, "f4"), np.ones(9, "f4")], device="cuda")
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(first).tolist() == [2] * 9
    assert second.tolist() == [1] * 9


@pytest.mark.parametrize("copy", [None, True])
def test_leaves_follow_their_own_streams(torch, cupy, copy):
    tensors, arrays = [torch.zeros(9, device="cuda") for _ in range(3)], [cupy.zeros(9)]
    first, second = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    third = cupy.cuda.Stream(non_blocking=True)
    torch.cuda.synchronize()

    def one_round(n):
        with torch.cuda.stream(first):
            delay(first)
            for tensor in tensors:
                tensor.fill_(n)
            with second:
                delay(second)
                arrays[0].fill(n)
                other = fdx.from_dlpack(arrays[0])
            with third:
                found = fdx.tree.to_cupy([*tensors, other], copy=copy)
                for tensor in tensors if copy else ():
                    tensor.fill_(-1)
                values = {x.get()[0] for x in found}
        return values.pop() if len(values) == 1 else None

    assert count_wrong(one_round, 200) == 0


def test_a_copy_of_a_tree_is_captured_and_a_transfer_is_refused(torch, cupy):
    sources, graph = [torch.ones(4, device="cuda") for _ in range(3)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copies = fdx.tree.to_torch(sources, copy=True)
        with pytest.raises(errors.StreamError, match="capture"):
            fdx.tree.to_torch([np.ones(2), np.ones(2)], device="cuda")
    for source in sources:
        source.fill_(3)
    graph.replay()
    assert [x.tolist() for x in copies] == [[3] * 4] * 3


def test_casts_and_a_full_gpu(torch):
    found = fdx.tree.to_torch([np.arange(n * 3e6) % 9 for n in range(5)], device="cuda", dtype="f4")
    assert [x.double().sum().item() for x in found] == [
        (np.arange(n * 3e6) % 9).sum() for n in range(5)
    ]
    huge = np.broadcast_to(np.uint8(1), (1 << 40,))
    before = torch.cuda.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError, match=r"at tree\[1\]"):
        fdx.tree.to_torch([np.ones(9), huge], device="cuda")
    assert torch.cuda.memory_allocated() == before


def test_many_threads(cupy):
    def round_trips(seed):
        host = random_bytes([100, 3000, 9 << 20, 70_000], seed)
        with cupy.cuda.Stream(non_blocking=True):
            back = [fdx.tree.to_numpy(fdx.tree.to_cupy(host)) for _ in range(5)]
        return all(all(map(np.array_equal, found, host)) for found in back)

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(round_trips, range(24)))


def test_without_shortcuts():
    script = """
        import numpy as np, fdx
        there = fdx.tree.to_torch([np.arange(3), np.ones((2, 2)).T], device="cuda")
        print([x.tolist() for x in there])
    """
    assert run_script(script, FDX_SHORTCUTS="0") == "[[0, 1, 2], [[1.0, 1.0], [1.0, 1.0]]]"
