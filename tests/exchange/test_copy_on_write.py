"""Read-only host memory reaches torch shared, and no write ever reaches it."""

import weakref
from pathlib import Path

import numpy as np
import pytest
from support import run_python, run_script

import fdx
from fdx import errors
from fdx.commands.doctor import shortcuts
from fdx.conformance.samples import address_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    shortcuts()["torch copy-on-write"] is not None, reason="needs copy-on-write in torch"
)


def read_only(shape=(4, 6)):
    values = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    values.flags.writeable = False
    return values


def step_an_optimizer(tensor):
    weight = torch.nn.Parameter(tensor)
    weight.sum().backward()
    torch.optim.SGD([weight], lr=1).step()


WRITES = {
    "in place": lambda t: t.sub_(1),
    "through a view": lambda t: t.T[1:].zero_(),
    "out": lambda t: torch.neg(t + 1, out=t),
    "index": lambda t: t.__setitem__(torch.tensor([0]), -1),
    "optimizer": step_an_optimizer,
    "storage": lambda t: t.untyped_storage().fill_(1),
    "resize": lambda t: t.resize_(5, 6)[4].zero_(),
    "numpy": lambda t: t.numpy().fill(-1),
    "dlpack": lambda t: np.from_dlpack(t).fill(-1),
    "fdx": lambda t: fdx.to_numpy(t, copy=False).fill(-1),
    "kernel": lambda t: np.asarray(fdx.Signature(x=fdx.Arg(writable=True))(t)[0]).fill(-1),
    "shared memory": lambda t: t.share_memory_().zero_(),
    "compiled": lambda t: torch.compile(lambda x: x.sub_(1), backend="aot_eager")(t),
}


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_copies_first(write, copy):
    source, expected = read_only(), torch.tensor(read_only())
    tensor = fdx.to_torch(source, copy=copy)
    assert tensor.sum() == expected.sum() and address_of(tensor) == source.ctypes.data
    for written in (tensor, expected):
        WRITES[write](written)
    assert torch.equal(tensor, expected) and not np.array_equal(expected, source)
    assert np.array_equal(source, read_only())


def test_the_plan_says_so():
    level, reason = fdx.plan(read_only(), "torch", copy=False)
    assert level is fdx.SupportLevel.NATIVE and "before the first write" in reason


def test_reading_it_back_copies_nothing():
    source = read_only()
    tensor = fdx.to_torch(source)
    views = [fdx.to_numpy(tensor), fdx.from_dlpack(tensor), fdx.Signature(x=fdx.Arg())(tensor)[0]]
    fdx.to_numpy(tensor, copy=True), fdx.plan(tensor, "numpy", copy=False)
    assert {address_of(x) for x in (tensor, *views)} == {source.ctypes.data}
    assert not views[0].flags.writeable
    tensor.share_memory_().add_(1)
    assert np.array_equal(views[0], read_only())
    assert fdx.to_numpy(tensor).flags.writeable


@pytest.mark.gpu
def test_sending_it_to_a_gpu_copies_nothing_on_the_host():
    source = read_only()
    tensor = fdx.to_torch(source)
    assert np.array_equal(fdx.to_cupy(tensor).get(), source)
    assert address_of(tensor) == source.ctypes.data


def test_a_view_with_gaps_keeps_its_strides_and_a_broadcast_is_copied():
    source = read_only()
    gaps = fdx.to_torch(source[1:, ::2])
    assert np.array_equal(gaps.add_(1), source[1:, ::2] + 1) and gaps.stride() == (6, 2)
    repeated = np.broadcast_to(source, (2, 4, 6))
    assert fdx.to_torch(repeated).add_(1).is_contiguous()
    assert address_of(fdx.to_torch(repeated, copy=False)) == source.ctypes.data
    with pytest.raises(errors.CopyRequiredError, match="negative"):
        fdx.to_torch(source[::-1], copy=False)


@pytest.mark.parametrize("written", [False, True])
def test_the_source_goes_with_the_tensor(written):
    source = read_only()
    alive, tensor = weakref.ref(source), fdx.to_torch(source)
    del source
    if written:
        tensor.zero_()
    assert alive() is not None
    del tensor
    assert alive() is None


def test_threads_that_write_at_once_share_one_copy():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier
        import numpy as np, torch, fdx
        source, barrier = np.zeros((4, 1 << 16), "f4"), Barrier(4)
        source.flags.writeable = False

        def work(row):
            barrier.wait()
            return float(row.sum()), row.add_(1)

        with ThreadPoolExecutor(4) as threads:
            for _ in range(300):
                tensor = fdx.to_torch(source)
                assert [read for read, _ in threads.map(work, tensor.unbind())] == [0] * 4
                assert (tensor == 1).all()
        print(source.max())
    """
    assert run_script(script) == "0.0"


def test_a_copy_that_cannot_be_allocated_is_an_error():
    script = """
        import torch, fdx
        tensor = fdx.to_torch(fdx.from_pointer(4096, 1 << 56, "uint8", owner=None, readonly=True))
        for _ in range(2):
            try:
                tensor[0] = 1
            except RuntimeError as error:
                print("allocate" in str(error))
    """
    assert run_script(script).split() == ["True"] * 2


def test_torchs_operator_database():
    pytest.importorskip("expecttest")
    summary = run_python(Path(__file__).with_name("operator_sweep.py"), timeout=900).split()
    operators, unshared = int(summary[0]), int(summary[-2])
    assert operators > 500 and unshared < operators / 3
