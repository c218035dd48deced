"""What torch's own routes get wrong."""

import contextlib
import gc
import pickle
import platform
import weakref

import numpy as np
import pytest
from support import TARGETS, assert_same, convert_to, places

import fdx
from fdx import errors
from fdx.core.shortcuts import SHORTCUTS_ALLOWED

torch = pytest.importorskip("torch")


def test_the_shortcut_is_on_where_it_should_be():
    from fdx.frameworks.torch import private_constructors, private_tensor

    known = "2.10" <= torch.__version__ < "2.15"
    assert bool(private_tensor.ENABLED) == (known and SHORTCUTS_ALLOWED)
    usual_abi = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    assert bool(private_constructors.ENABLED) == (private_tensor.ENABLED and usual_abi)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", places("torch", "torch@cuda"))
def test_lazy_bits_are_resolved(source, target):
    z = torch.tensor([1 + 2j, 3 - 4j], device=source.partition("@")[2] or "cpu")
    fdx.from_dlpack(z), fdx.from_dlpack(z.imag)  # The plain kinds are known from here on.
    for _ in range(2):
        assert_same(convert_to(target, z.conj()), np.array([1 - 2j, 3 + 4j], "c8"))
        assert_same(convert_to(target, z.conj().imag), np.array([-2, 4], "f4"))
        assert_same(convert_to(target, z.real.int()._neg_view()), np.array([-1, -3], "i4"))
    assert not fdx.to_torch(z.conj(), copy=True).is_conj()
    assert fdx.from_dlpack(z.conj()).is_copied
    with pytest.raises(errors.CopyRequiredError, match="lazy neg view"):
        fdx.from_dlpack(z.conj().imag, copy=False)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("rows", [0, 1, 3, 3001])
def test_lazy_views_of_any_layout_and_size(dtype, rows):
    parts = np.resize([0.0, -0.0, 1.5, -2, np.inf, 7, 3], (2, rows, 7))
    values = parts[0].astype(dtype)
    if values.dtype.kind == "c":
        values.imag = parts[1, :, ::-1]
    tensor = torch.tensor(values)
    fdx.to_numpy(tensor)
    for select in (lambda x: x, lambda x: x.T, lambda x: x[1:, ::2]):
        view, expected = select(tensor), select(values)
        assert_same(fdx.to_numpy(view.conj()), expected.conj())
        for lazy in (view._neg_view(), view.conj()._neg_view()):
            assert_same(fdx.to_numpy(lazy), lazy.numpy(force=True))
    assert_same(tensor, values)


def test_autograd_is_refused_only_in_grad_mode():
    weight = torch.nn.Parameter(torch.ones(3))
    for tensor in (weight, weight * 2, weight[1:], weight):
        with pytest.raises(errors.AutogradError, match=r"detach\(\)"):
            fdx.to_numpy(tensor)
        with torch.no_grad():
            assert fdx.to_numpy(tensor).ctypes.data == tensor.data_ptr()
    assert fdx.to_torch(weight) is weight
    assert fdx.to_like(weight, torch.ones(1)) is weight


def test_a_view_made_before_its_base_required_grad():
    base = torch.ones(4)
    view = base[1:]
    fdx.to_numpy(view)
    base.add_(torch.ones(4, requires_grad=True))
    with pytest.raises(errors.AutogradError):
        fdx.to_numpy(view)


def test_modes_do_not_disturb_an_exchange():
    with torch.inference_mode():
        tensor = torch.arange(3)
    for mode in (torch.inference_mode(), torch.device("meta"), contextlib.nullcontext()):
        with mode:
            assert fdx.to_numpy(tensor).tolist() == [0, 1, 2]
            assert fdx.to_torch(np.arange(2)).tolist() == [0, 1]


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, shape):
        return torch.Tensor._make_wrapper_subclass(cls, shape)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def fake_tensor():
    from torch._subclasses import FakeTensorMode

    return FakeTensorMode().from_tensor(torch.ones(2))


def shrunk(nbytes):
    tensor = torch.ones(100)
    tensor.untyped_storage().resize_(nbytes)
    return tensor


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Wrapper((2,)), "Wrapper"),
        (fake_tensor, "FakeTensor"),
        (lambda: torch.eye(2).to_sparse(), "to_dense"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), "dequantize"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: torch._to_functional_tensor(torch.ones(2)), "NULL|refused"),
        (lambda: torch.empty(2, dtype=torch.uint4), "uint4"),
        (lambda: shrunk(0), "NULL"),
        (lambda: shrunk(8), "storage of 8 bytes"),
    ],
)
def test_tensors_without_plain_bytes_are_refused_by_name(make, message):
    fdx.to_numpy(torch.ones(1)), fdx.to_numpy(torch.ones(1, dtype=torch.uint8))
    for _ in range(2):
        with pytest.raises(errors.ExchangeError, match=message):
            fdx.to_numpy(make())


def test_a_tensor_inside_vmap_is_refused():
    with pytest.raises(errors.ExchangeError):
        torch.vmap(fdx.to_numpy)(torch.ones(2, 2))


class Plain(torch.Tensor):
    pass


class Redirecting(torch.Tensor):
    def __dlpack__(self, **keywords):
        return torch.full((2,), 7.0).__dlpack__(**keywords)


class Watching(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("kind", [Plain, Watching])
def test_ordinary_subclasses_are_shared_and_checked(kind):
    tensor = torch.tensor([1 + 2j]).as_subclass(kind)
    assert fdx.to_numpy(tensor).ctypes.data == tensor.data_ptr()
    assert fdx.to_numpy(tensor.conj().imag).tolist() == [-2]
    assert type(fdx.to_torch(tensor)) is torch.Tensor


def test_a_subclass_may_redefine_its_export():
    assert fdx.to_numpy(torch.ones(2).as_subclass(Redirecting)).tolist() == [7, 7]


@pytest.mark.parametrize(
    "change",
    [
        lambda t: setattr(t, "data", torch.zeros(1)),
        lambda t: t.set_(torch.zeros(1)),
        lambda t: t.resize_(1 << 22),
        lambda t: t.untyped_storage().resize_(0),
        lambda t: t.unsqueeze_(0),
    ],
)
def test_a_view_survives_changes_to_its_source(change):
    tensor = torch.arange(1 << 18, dtype=torch.float32)
    view, described = fdx.to_numpy(tensor), fdx.from_dlpack(tensor)
    with contextlib.suppress(RuntimeError):
        change(tensor)
    del tensor
    litter = [torch.full((1 << 18,), -1.0) for _ in range(4)]
    assert described.shape == litter[0].shape
    assert np.array_equal(view, np.arange(1 << 18))


@pytest.mark.parametrize("storage_object", ["never", "before", "during"])
def test_the_storage_is_freed_with_the_last_view(storage_object):
    memory = np.ones(4)
    alive = weakref.ref(memory)
    fdx.to_numpy(torch.from_numpy(np.ones(1)))
    tensor = torch.from_numpy(memory)
    if storage_object == "before":
        tensor.untyped_storage()
    views = [fdx.to_numpy(tensor), fdx.from_dlpack(tensor)]
    if storage_object == "during":
        tensor.untyped_storage()
    del tensor, memory, views[0]
    gc.collect()
    assert alive() is not None
    views.clear()
    assert alive() is None


def test_a_weak_reference_to_the_storage_expires():
    from torch.multiprocessing.reductions import StorageWeakRef

    tensor = torch.ones(4)
    reference = StorageWeakRef(tensor.untyped_storage())
    view = fdx.to_numpy(tensor)
    del tensor
    assert not reference.expired()
    del view
    assert reference.expired()


def test_a_write_does_not_reach_a_copy_on_write_twin():
    original = torch.ones(3)
    fdx.to_numpy(torch.ones(1))
    twin = original._lazy_clone()
    fdx.to_numpy(twin)[:] = 5
    assert (original.tolist(), twin.tolist()) == ([1, 1, 1], [5, 5, 5])


def test_plan_leaves_the_storage_resizable():
    tensor = torch.ones(2)
    fdx.plan(tensor, "numpy")
    assert tensor.resize_(100).shape == (100,)


def test_complex128_at_eight_bytes_is_copied():
    block = fdx.to_numpy(fdx.empty(9, "float64"))
    array = block[1:].view("c16")
    array[:] = 1j
    assert "aligned to the 16 bytes" in fdx.plan(array, "torch").reason
    assert fdx.to_torch(array).sum() == 4j


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3), (2, 1, 3, 2), (2, 2, 1, 1, 2), (2,) * 7])
def test_a_result_behaves_like_torchs_own(shape):
    for array in (np.ones(shape, "f4"), np.ones(shape, "f4").T):
        ours, theirs = fdx.to_torch(array), torch.from_numpy(array)
        for form in (torch.contiguous_format, torch.channels_last, torch.channels_last_3d):
            assert ours.is_contiguous(memory_format=form) == theirs.is_contiguous(
                memory_format=form
            )
        assert (ours + 1).stride() == (theirs + 1).stride()
        assert ours.add_(1)._version == 1
        (ours.requires_grad_() ** 2).sum().backward()
        assert torch.equal(ours.grad, 2 * theirs)
        assert torch.equal(pickle.loads(pickle.dumps(ours)), theirs)
    with torch.inference_mode():
        assert fdx.to_torch(array).is_inference()
