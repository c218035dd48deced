"""Release: from any thread, at any depth, and at exit."""

import gc
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from support import run_script

import fdx


@pytest.mark.parametrize(
    "step",
    [
        "fdx.from_dlpack(x)",
        "fdx.from_dlpack(x.__dlpack__())",
        "fdx.from_dlpack(fdx.to_numpy(x))",
        "fdx.from_dlpack(np.from_dlpack(x))",
        "fdx.from_dlpack(memoryview(x))",
        "fdx.from_dlpack(fdx.to_torch(x))",
    ],
)
def test_a_long_chain_is_freed_on_a_small_stack(step):
    if "torch" in step:
        pytest.importorskip("torch")
    script = f"""
        import threading, weakref, numpy as np, fdx
        root = np.ones(3)
        alive, x = weakref.ref(root), fdx.from_dlpack(root)
        for _ in range(100_000):
            x = {step}
        chain = [x]
        del x, root
        threading.stack_size(512 * 1024)
        thread = threading.Thread(target=chain.clear)
        thread.start()
        thread.join()
        print(alive())
    """
    assert run_script(script) == "None"


def test_a_deleter_runs_on_a_foreign_thread_and_after_python_has_gone():
    script = """
        import ctypes, weakref, numpy as np, fdx
        from fdx.conformance import structs

        def export(array):
            managed = ctypes.POINTER(structs.DLManagedTensorVersioned)()
            table = structs.table_of(fdx.Tensor)
            table.managed_tensor_from_py_object_no_sync(fdx.from_dlpack(array), managed)
            return managed

        libc, thread, array = ctypes.CDLL(None), ctypes.c_void_p(), np.ones(3)
        alive, managed = weakref.ref(array), export(array)
        del array
        assert alive() is not None
        libc.pthread_create(ctypes.byref(thread), None, managed[0].deleter, managed)
        libc.pthread_join(thread, None)
        print(alive())
        managed = export(np.ones(3))
        libc.__cxa_atexit(managed[0].deleter, managed, None)
    """
    assert run_script(script) == "None"


def test_exit_with_live_arrays_in_every_framework(torch, jax):
    script = """
        import numpy as np, torch, fdx
        kept = [fdx.to_torch(np.ones(3)), fdx.to_numpy(torch.ones(3)), fdx.to_jax(torch.ones(3))]
        kept += [fdx.to_numpy(kept[2]), fdx.from_dlpack(kept[0]).__dlpack__(), kept]
        print("done")
    """
    assert run_script(script) == "done"


def test_copies_work_at_exit_and_after_fork():
    script = """
        import atexit, os, numpy as np, fdx
        big = np.ones(1 << 22)
        total = lambda: print(int(fdx.to_numpy(big[::-1], copy=True).sum()), flush=True)
        total()
        if os.fork() == 0:
            total()
            os._exit(0)
        os.wait()
        atexit.register(total)
    """
    assert run_script(script).split() == [str(1 << 22)] * 3


def test_a_cycle_through_the_owner_is_collected():
    class Owner(bytearray):
        pass

    owner = Owner(4)
    owner.tensor = fdx.from_pointer(64, 0, "uint8", owner=owner)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_no_reference_is_left_behind(torch):
    array, tensor = np.ones((2, 3)), torch.ones(3)
    before = sys.getrefcount(array), sys.getrefcount(array.dtype), tensor._use_count()
    for _ in range(100):
        fdx.to_numpy(fdx.to_torch(array)), fdx.to_torch(array[::-1]), fdx.to_numpy(tensor)
        fdx.from_dlpack(array).__dlpack__(), memoryview(fdx.from_dlpack(array))
        fdx.plan(array, "torch", copy=False, device="metal")
    assert (sys.getrefcount(array), sys.getrefcount(array.dtype), tensor._use_count()) == before


def test_sharing_allocates_nothing_like_the_data(torch):
    array = np.zeros(1 << 24)
    fdx.to_numpy(fdx.to_torch(array))
    tracemalloc.start()
    fdx.to_numpy(fdx.to_torch(array))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096


def test_a_garbage_cycle_that_holds_an_exported_memoryview():
    script = """
        import gc, pickle, fdx
        for wrap in (pickle.PickleBuffer, lambda view: pickle.PickleBuffer(view).raw()):
            view = memoryview(bytearray(8))
            cycle = [fdx.from_dlpack(wrap(view))]
            cycle.append(cycle)
            del view, cycle
            gc.collect()
        print("done")
    """
    assert run_script(script) == "done"
