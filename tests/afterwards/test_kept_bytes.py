"""A result keeps its bytes, whatever becomes of its source."""

import gc
import mmap
import weakref

import numpy as np
import pytest
from support import POISON, places, run_script

import fdx
from fdx import errors

MOVES = {
    "share_memory_": "tensor.share_memory_()",
    "queue": "queue = torch.multiprocessing.SimpleQueue(); queue.put(tensor)",
    "lazy clone": "clone = tensor._lazy_clone(); tensor.add_(0); del clone",
}


@pytest.mark.parametrize("shortcuts", ["1", "0"])
@pytest.mark.parametrize("move", MOVES)
def test_a_view_outlives_a_move_of_its_tensor(torch, move, shortcuts):
    if shortcuts == "0" and not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this torch has no public way to take over a storage's bytes")
    script = f"""
        import numpy as np, torch, fdx
        for count in (100, 1 << 20):
            for make in (torch.ones, lambda n: torch.from_numpy(np.ones(n))):
                tensor = make(count)
                views = [fdx.to_numpy(tensor), fdx.from_dlpack(tensor[1:])]
                {MOVES[move]}
                views.append(fdx.to_numpy(tensor))
                assert tensor.sum() == count
                del tensor
                print(all((np.asarray(view) == 1).all() for view in views))
    """
    assert run_script(script, FDX_SHORTCUTS=shortcuts, **POISON).split() == ["True"] * 4


def test_a_view_of_moved_bytes_is_collected_in_a_cycle(torch):
    script = """
        import gc, torch, fdx
        tensor = torch.ones(100)
        view = fdx.from_dlpack(tensor)
        tensor.share_memory_()
        later, cycle = fdx.from_dlpack(tensor), [view]
        cycle.append(cycle)
        del view, cycle
        gc.collect()
        print(later[0].item())
    """
    assert run_script(script, FDX_SHORTCUTS="0", PYTHONMALLOC="debug") == "1.0"


def test_a_view_in_a_dataloader_worker_outlives_the_batch(torch):
    script = """
        import torch, fdx

        class Samples(torch.utils.data.IterableDataset):
            def __iter__(self):
                views = []
                for n in range(1, 9):
                    tensor = torch.full((1 << 16,), float(n))
                    views.append(fdx.to_numpy(tensor))
                    yield tensor, [float(view.mean()) for view in views]

        loader = torch.utils.data.DataLoader(
            Samples(), None, num_workers=1, multiprocessing_context="fork"
        )
        print(list(loader)[-1][1])
    """
    assert run_script(script, **POISON) == str([float(n) for n in range(1, 9)])


def test_moved_bytes_go_with_their_last_view(torch):
    memory = np.ones(4)
    alive, tensor = weakref.ref(memory), torch.from_numpy(memory)
    del memory
    views = [fdx.to_numpy(tensor) for _ in range(2)]
    tensor.share_memory_()
    views.pop()
    assert alive() is not None and tensor.is_shared()
    views.pop()
    assert alive() is None


def test_shared_memory_stays_shared(torch):
    tensor = torch.zeros(4).share_memory_()
    view = fdx.to_numpy(tensor)
    assert tensor.is_shared()
    tensor.share_memory_().add_(1)
    assert view.tolist() == [1] * 4


@pytest.mark.parametrize("place", places("torch", "torch@cuda"))
def test_a_write_through_a_view_does_not_reach_a_later_lazy_clone(torch, place):
    tensor = torch.zeros(4, device=place.partition("@")[2] or "cpu")
    view = fdx.to_torch(fdx.from_dlpack(tensor))
    clone = tensor._lazy_clone()
    view += 1
    assert (tensor.tolist(), clone.tolist()) == ([1] * 4, [0] * 4)
    assert torch._C._is_cow_tensor(torch.ones_like(tensor)._lazy_clone())


def test_autograd_does_not_add_into_a_gradient_that_has_a_view(torch):
    views = []

    class Logged(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())

        @staticmethod
        def backward(_, gradient):
            result = gradient * 2
            views.append(fdx.to_numpy(result))
            return result

    x = torch.ones(3, requires_grad=True) * 1
    (Logged.apply(x) + Logged.apply(x)).sum().backward()
    assert [view.tolist() for view in views] == [[2] * 3] * 2


@pytest.mark.parametrize("shortcuts", ["1", "0"])
def test_a_call_that_shares_nothing_leaves_no_lock(torch, shortcuts):
    if shortcuts == "0" and not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
        pytest.skip("this torch has no public way to take over a storage's bytes")
    script = """
        import contextlib, torch, fdx
        signature = fdx.Signature(x=fdx.Arg("int8"))
        copy = lambda tensor: fdx.to_numpy(tensor, copy=True)
        for call in (copy, fdx.share, signature, lambda tensor: fdx.to_numpy(tensor).sum()):
            tensor = torch.ones(4)
            with contextlib.suppress(fdx.errors.UnsupportedDTypeError):
                kept = call(tensor)
            print(int(tensor.resize_(1000).fill_(1).sum()))
    """
    assert run_script(script, FDX_SHORTCUTS=shortcuts).split() == ["1000"] * 4


def test_a_capsule_that_does_not_hold_its_memory():
    runtime = pytest.importorskip("onnxruntime")
    memory = np.ones(3)
    alive = weakref.ref(memory)
    result = fdx.to_numpy(runtime.OrtValue.ortvalue_from_numpy(memory))
    del memory
    gc.collect()
    assert alive() is not None and result.tolist() == [1] * 3
    del result
    assert alive() is None


def test_a_mapping_cannot_be_closed_under_a_result(tmp_path):
    (tmp_path / "values").write_bytes(bytes(range(256)) * 16)
    script = f"""
        import mmap, types, numpy as np, fdx
        from numpy.lib.stride_tricks import sliding_window_view

        def over_mapping():
            mapping = mmap.mmap(-1, 4096)
            return np.ndarray(4096, "u1", mapping), mapping.close

        def over_file():
            array = np.memmap({str(tmp_path / "values")!r}, "u1", "r")
            return array, array._mmap.close

        def over_bytearray():
            block = bytearray(4096)
            return np.ndarray(4096, "u1", block), block.clear

        def forwarding(array):
            return types.SimpleNamespace(__array_interface__=array.__array_interface__, inner=array)

        forms = [lambda a: a, lambda a: a[1:][::2], lambda a: sliding_window_view(a, 2)]
        signature = fdx.Signature(x=fdx.Arg())
        for make in (over_mapping, over_file, over_bytearray):
            for form in (*forms, memoryview, forwarding):
                for convert in (fdx.from_dlpack, lambda x: signature(x)[0]):
                    array, close = make()
                    result = convert(form(array))
                    try:
                        close()
                    except BufferError:
                        pass
                    else:
                        raise SystemExit("closed under a result")
                    del result
                    close()
        print("held")
    """
    assert run_script(script) == "held"


def test_an_array_over_a_closed_mapping_is_refused():
    mapping = mmap.mmap(-1, 4096)
    array = np.ndarray(4096, "u1", mapping)
    mapping.close()
    with pytest.raises(errors.ProducerError, match="closed"):
        fdx.from_dlpack(array)


@pytest.mark.parametrize("shortcuts", ["1", "0"])
@pytest.mark.parametrize("place", places("jax", "jax@cuda"))
def test_a_view_survives_the_deletion_of_every_jax_array(place, shortcuts):
    script = f"""
        import jax, fdx
        with jax.default_device(jax.devices({place.partition("@")[2] or "cpu"!r})[0]):
            arrays = [jax.numpy.ones(9, dtype) for dtype in ("bfloat16", "float32")]
        views = [fdx.from_dlpack(array) for array in arrays]
        for array in jax.live_arrays(arrays[0].device.platform):
            array.delete()
        print(all(a.is_deleted() for a in arrays), sum(fdx.to_numpy(v).sum() for v in views))
        del views, arrays
    """
    assert run_script(script, FDX_SHORTCUTS=shortcuts, **POISON) == "True 18.0"
