"""fdx.share of trees, of many tensors, and of GPU memory that CUDA IPC cannot export."""

import gc
import sys
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sharing_workers as workers
from gpu_support import LONG, delay
from sharing_workers import new_process, shared_files
from support import assert_same, run_script

import fdx
from fdx import errors
from fdx.conformance.samples import sample_values

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fdx.share needs Linux")


@pytest.fixture(scope="module")
def remote():
    with new_process() as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result(120)


def test_a_tree_arrives_with_its_structure_and_ties(remote):
    large, kept = sample_values("bfloat16", (1500, 1000)), fdx.sharing.empty(3, "int8")
    fdx.to_numpy(kept)[:] = 4
    views = [large, large.T, large[::-1, ::7], large[:0], large[1, 2, ...], large[:]]
    with fdx.share(OrderedDict(z=views, a=("text", kept))) as handle:
        found = remote(workers.read_tree, handle)
    assert list(found) == ["z", "a"] and type(found) is OrderedDict and handle.is_copied
    for array, view in zip(found["z"], views, strict=True):
        assert_same(array, view)
    assert found["z"][0] is found["z"][5]
    assert found["a"][0] == "text" and found["a"][1].tolist() == [4] * 3


def test_writes_cross_and_the_sources_are_let_go(remote):
    tree = {"a": np.zeros(3), "b": [np.zeros(2)]}
    alive = weakref.ref(tree["a"])
    with fdx.share(tree) as handle:
        del tree
        assert alive() is None
        remote(workers.fill_tree, handle, 7)
        assert handle.open()["b"][0].tolist() == [7, 7]
        with fdx.share(handle.open(), copy=False) as again:
            assert not again.is_copied


def test_described_tensors_in_a_tree(remote):
    aligned = fdx.formats.annotate(fdx.from_dlpack(np.arange(4.0), copy=True), alignment=256)
    with fdx.share([np.ones(3, "u1"), aligned]) as handle:
        assert handle.open()[1].sidecar is not None
        assert remote(workers.read_tree, handle)[1].tolist() == [0, 1, 2, 3]


def test_a_refusal_names_the_leaf():
    with pytest.raises(errors.CopyRequiredError, match=r"at tree\['b'\]: this memory is private"):
        fdx.share({"a": fdx.sharing.empty(2, "int8"), "b": np.ones(2)}, copy=False)


def test_a_list_of_numbers_is_one_array():
    assert fdx.share([[1, 2]]).open().tolist() == [[1, 2]]


def test_ten_thousand_under_a_limit_of_1024_descriptors():
    script = """
        import resource, numpy as np, fdx, sharing_workers as workers
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        with workers.new_process() as pool:
            handles = [fdx.share(np.full(3, n)) for n in range(10_000)]
            print(pool.submit(workers.keep_all, handles).result() == list(range(10_000)))
            del handles
            for start in range(0, 1200, 20):  # Few at a time, so that each has its own file.
                handles = [fdx.share(np.full(3, n)) for n in range(start, start + 20)]
                last = pool.submit(workers.keep_all, handles).result()[-1]
            print(last)
            with fdx.share([np.full(3, n) for n in range(10_000)]) as handle:
                print(pool.submit(workers.read_tree, handle).result()[-1])
    """
    assert run_script(script).split("\n") == ["True", "1199", "[9999 9999 9999]"]


def test_many_threads():
    def round_trips(seed):
        handles = [fdx.share([np.full(3, seed), {"n": np.full(2, n)}]) for n in range(100)]
        again = [fdx.share(handle.open(), copy=False) for handle in handles]
        found = [fdx.tree.to_numpy(handle.open()) for handle in again]
        return [(first[0], second["n"][1]) for first, second in found]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(round_trips, range(16)))
    assert results == [[(seed, n) for n in range(100)] for seed in range(16)]


def test_a_forked_child_does_not_allocate_in_its_parents_files():
    script = """
        import os, numpy as np, fdx
        kept = [fdx.sharing.empty(1, "int8") for _ in range(101)]
        if os.fork() == 0:
            fdx.to_numpy(fdx.sharing.empty(1, "int8"))[0] = 1
            os._exit(0)
        os.wait()
        print(fdx.sharing.empty(1, "int8").item())
    """
    assert run_script(script) == "0"


def interrupt_everywhere(action):
    """Run it once for each bytecode of fdx's in it, with an interrupt before that one."""
    for limit in range(100_000):
        steps = iter(range(limit))

        def trace(frame, event, _, steps=steps):
            frame.f_trace_opcodes = True
            if event == "opcode" and next(steps, None) is None:
                raise KeyboardInterrupt
            return trace if frame.f_globals["__name__"].startswith("fdx") else None

        sys._getframe().f_trace_opcodes = True  # Python 3.12 looks at this before the first call.
        sys.settrace(trace)
        try:
            action()
            return limit
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
    raise AssertionError("it never finished")


def test_an_interrupt_leaks_nothing():
    tree = {"a": np.ones(3), "b": np.ones((4, 4))[::2]}
    fdx.share(tree)
    gc.collect()
    before = shared_files()
    assert interrupt_everywhere(lambda: fdx.share(tree)) > 100
    assert shared_files() == before
    with new_process() as pool:
        _, handle = pool.submit(workers.offer, tree).result()
        assert interrupt_everywhere(handle.open) > 10
        assert shared_files() == before


SEND = """
    import sharing_workers as workers, fdx, numpy as np
    {make}
    with workers.new_process() as pool:
        with fdx.share(tree) as handle:
            found = pool.submit(workers.read_tree, handle).result()
            print(handle.is_copied, [int(x.sum()) // x.size for x in found])
            pool.submit(workers.keep, handle).result()
            pool.submit(workers.fill_tree, handle, 5).result()
        print([int(fdx.to_numpy(x).sum()) // len(x) for x in tree])
        pool.submit(workers.forget).result()
"""
TORCH = """
    import torch
    tree = [torch.full((n,), 3, device="cuda") for n in (5, 9_000_000, 7, 300_000)]
"""
POOL = """
    import cupy
    from fdx.cuda.bindings import call, driver
    cupy.ones(1)
    cuda, settings = driver(), driver().CUmemPoolProps()
    settings.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    settings.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    settings.handleTypes = cuda.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    own_pool, tree = call("cuMemPoolCreate", settings), []
    for n in (5, 9_000_000):
        start = int(call("cuMemAllocFromPoolAsync", 8 * n, own_pool, 1))
        whole = fdx.to_cupy(fdx.from_pointer(start, n, "i8", device="cuda", owner=None))
        whole.fill(3)
        tree += [whole[:2], whole[2:]]
"""


@pytest.mark.gpu
class TestOnTheGpu:
    @pytest.mark.parametrize(
        ("make", "settings", "is_copied"),
        [
            (TORCH, "", False),
            (TORCH, "expandable_segments:True", False),
            (TORCH, "backend:cudaMallocAsync", True),
            (POOL, "", False),
        ],
        ids=["plain", "expandable", "default pool", "exportable pool"],
    )
    def test_each_kind_of_memory(self, make, settings, is_copied):
        printed = run_script(SEND.format(make=make), PYTORCH_CUDA_ALLOC_CONF=settings)
        assert printed == f"{is_copied} [3, 3, 3, 3]\n{[3 if is_copied else 5] * 4}"

    def test_both_sides_of_the_bus_and_pending_writes(self, torch, remote):
        tree = [torch.zeros(8, device="cuda"), np.ones(2), torch.zeros(0, device="cuda")]
        with torch.cuda.stream(side := torch.cuda.Stream()):
            for value, copy in enumerate([None, None, True]):
                delay(side, LONG // 2)
                tree[0].fill_(value)
                with fdx.share(tree, copy=copy) as handle:
                    found = remote(workers.read_tree, handle)
                assert [x.tolist() for x in found] == [[value] * 8, [1, 1], []]
