"""fdx.share between real processes."""

import gc
import os
import pickle
import signal
import sys
import weakref

import numpy as np
import pytest
import sharing_workers as workers
from gpu_support import LONG, delay, soon
from sharing_workers import new_process, shared_files
from support import assert_same, run_script

import fdx
from fdx import errors
from fdx.capability import Backend
from fdx.conformance.samples import sample_values
from fdx.sharing import SharingError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fdx.share needs Linux")


@pytest.fixture(scope="module")
def remote():
    with new_process() as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result(120)


def test_host_data_is_copied_in_once_and_then_shared(remote):
    values = sample_values("bfloat16", (300, 400))
    for view in (values.T, values[::-1, ::2], values[:0], values[1, 2, ...]):
        with fdx.share(view) as handle:
            assert len(pickle.dumps(handle)) < 600 and handle.is_copied == bool(view.size)
            assert_same(remote(workers.read, handle), view)
            remote(workers.fill, handle, 7)
            assert (fdx.to_numpy(handle.open()) == 7).all()
    assert_same(values, sample_values("bfloat16", (300, 400)))


def test_memory_allocated_for_sharing_is_not_copied(remote):
    array = fdx.to_numpy(fdx.sharing.empty((4, 4), "int32"))
    array[...] = 0
    with fdx.share(array[::-1, 1], copy=False) as handle:
        remote(workers.fill, handle, 5)
        assert not handle.is_copied and array.sum(0).tolist() == [0, 20, 0, 0]
    with pytest.raises(errors.CopyRequiredError, match=r"sharing\.empty"):
        fdx.share(np.ones(2), copy=False)


def test_flags_and_attachments_arrive(remote):
    table = Backend("mylib").declare("add", "uint8")
    with fdx.share(fdx.from_dlpack(b"ab").with_backend(table)) as handle:
        assert remote(workers.describe, handle) == (True, table)


def test_a_closed_or_dropped_handle_is_a_clear_error(remote):
    kept = fdx.sharing.empty(2, "int8")
    handle = fdx.share(kept)
    handle.close()
    dropped = pickle.loads(pickle.dumps(fdx.share(kept)))
    decoys = [fdx.share(np.ones(2)) for _ in range(3)]  # They reuse the descriptor numbers.
    for dead in (handle, dropped):
        for attempt in (dead.open, lambda dead=dead: remote(workers.read, dead)):
            with pytest.raises(SharingError, match="closed it"):
                attempt()
    assert remote(workers.read, decoys[0]).tolist() == [1, 1]


def test_nothing_is_left_when_the_owner_is_killed():
    gc.collect()
    before = shared_files()
    with new_process() as pool:
        pid, handle = pool.submit(workers.offer, np.arange(3)).result()
        tensor = handle.open()
        assert shared_files() != before
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(SharingError, match="died"):
        handle.open()
    assert fdx.to_numpy(tensor).tolist() == [0, 1, 2]
    del tensor, pool
    gc.collect()
    assert shared_files() == before


def test_nothing_is_left_when_the_opener_is_killed():
    fdx.share(b"")  # A process that has shared keeps one empty file.
    gc.collect()
    before = shared_files()
    with new_process() as pool, fdx.share(np.arange(3)) as handle:
        os.kill(pool.submit(workers.keep, handle).result(), signal.SIGKILL)
    assert shared_files() == before


def test_a_forked_child_opens_and_does_not_close():
    script = """
        import os, numpy as np, fdx, pickle
        handle = fdx.share(np.zeros(2))
        for value in (1, 2):
            if os.fork() == 0:
                fdx.to_numpy(handle.open())[:] += value
                handle.close()
                os._exit(0)
            os.wait()
        print(fdx.to_numpy(handle.open()))
    """
    assert run_script(script) == "[3. 3.]"


@pytest.mark.gpu
class TestOnTheGpu:
    def test_from_torch_to_a_cupy_process(self, torch, remote):
        tensor = torch.zeros(4, 6, device="cuda")
        with fdx.share(tensor[1:, ::2]) as handle:
            remote(workers.fill_with_cupy, handle, 3)
            assert (tensor.sum().item(), handle.is_copied) == (27, False)
            assert handle.open().data_ptr == tensor[1].data_ptr()

    def test_the_opener_follows_pending_writes(self, torch, remote):
        tensor = torch.zeros(8, device="cuda")
        with torch.cuda.stream(side := torch.cuda.Stream()), fdx.share(tensor) as warm:
            remote(workers.keep, warm)
            for value in (1, 2, 3):
                delay(side, LONG)
                tensor.fill_(value)
                with fdx.share(tensor) as handle:
                    assert not side.query()
                    assert remote(workers.read, handle).tolist() == [value] * 8
            remote(workers.forget)

    @pytest.mark.parametrize("ending", ["drop", "kill"])
    def test_the_memory_outlasts_its_openers(self, cupy, ending):
        class Owner:
            array = None

        owner = Owner()
        owner.array, alive = cupy.ones(4), weakref.ref(owner)
        tensor = fdx.from_pointer(owner.array.data.ptr, 4, "f8", device="cuda", owner=owner)
        with new_process() as pool:
            with fdx.share(tensor) as handle:
                pid = pool.submit(workers.keep, handle).result()
            del tensor, owner
            with pytest.raises(SharingError):
                pool.submit(workers.read, handle).result()
            assert alive() is not None
            if ending == "kill":
                os.kill(pid, signal.SIGKILL)
            else:
                pool.submit(workers.forget).result()
            assert soon(lambda: alive() is None)

    def test_memory_that_cuda_cannot_share(self, cupy, remote):
        managed = cupy.ndarray(4, "f4", cupy.cuda.malloc_managed(16))
        managed.fill(2)
        with pytest.raises(errors.CopyRequiredError, match="private"):
            fdx.share(managed, copy=False)
        own = fdx.from_dlpack(np.full(4, 2, "f4"), device="cuda")
        for handle in (fdx.share(managed), fdx.share(own)):
            assert handle.is_copied and remote(workers.read, handle).tolist() == [2] * 4
        assert not fdx.share(fdx.sharing.empty(4, "f4", device="cuda"), copy=False).is_copied

    def test_a_gpu_that_is_not_visible(self, cupy):
        with fdx.share(cupy.ones(2)) as handle:
            script = f"""
                import pickle, fdx
                try:
                    pickle.loads({pickle.dumps(handle)!r}).open()
                except fdx.errors.UnsupportedDeviceError as error:
                    print(error)
            """
            assert f"{fdx.devices()[0].uuid} is not visible" in run_script(
                script, CUDA_VISIBLE_DEVICES=""
            )
