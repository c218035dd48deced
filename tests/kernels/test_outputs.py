"""Outputs from the allocator, and in the type, of a library with an exchange table."""

import weakref

import numpy as np
import pytest
from support import assert_same

import fdx
from fdx import errors

VALUES = np.arange(6, dtype="f4")


def test_torchs_allocator_is_used(torch):
    pytest.importorskip("torch", minversion="2.10")  # For its exchange table.
    like = torch.ones(1, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        tensors = [fdx.empty((n, 1000), "float32", like=like) for n in range(8)]
    assert max(event.cpu_memory_usage for event in profile.events()) == 7 * 4000 + 255
    assert all(tensor.data_ptr % 256 == 0 for tensor in tensors)
    assert fdx.empty(3, "int4", like=like).dtype == "int4"  # torch has no such dtype.
    with pytest.raises(MemoryError, match=r"torch\.Tensor could not allocate"):
        fdx.empty(2**60, "uint8", like=like)


def test_any_tables_allocator_is_used(probe):
    blocks = []

    def allocate(count):
        block = np.zeros(count + 1, "u1")
        blocks.append(weakref.ref(block))
        return block[1:]

    probe.Foreign.allocate = allocate
    tensor = fdx.empty(6, "f4", like=probe.Foreign(VALUES))
    start, end = np.lib.array_utils.byte_bounds(blocks[0]())
    assert tensor.data_ptr % 256 == 0 and start < tensor.data_ptr <= end - tensor.nbytes
    del tensor
    assert blocks[0]() is None


@pytest.mark.parametrize(
    ("allocate", "kind"),
    [
        (lambda count: np.zeros(count - 1, "u1"), errors.MalformedTensorError),
        (bytes, errors.MalformedTensorError),
        (lambda count: 1 / 0, errors.ProducerError),
    ],
)
def test_a_faulty_allocator_is_refused(probe, allocate, kind):
    probe.Foreign.allocate = allocate
    with pytest.raises(kind, match="Foreign"):
        fdx.empty(6, "f4", like=probe.Foreign(VALUES))


def test_a_table_gives_its_own_type(probe):
    like = probe.Foreign(VALUES)
    shared, copied = (fdx.to_like(array, like) for array in (VALUES, VALUES[::-1]))
    assert type(shared) is probe.Foreign and shared.tensor.data_ptr == VALUES.ctypes.data
    assert copied.tensor.strides == (1,)
    assert_same(copied.tensor, VALUES[::-1])


def test_cuda_cores_view_as_like(probe):
    kind = pytest.importorskip("cuda.core.utils", exc_type=ImportError).StridedMemoryView
    if not hasattr(kind, "__dlpack_c_exchange_api__"):
        pytest.skip("this cuda-core has no exchange table")
    like = kind.from_dlpack(VALUES, stream_ptr=-1)
    view = probe.empty(like, 4)
    result = view.to_like(like)
    assert (type(result), result.shape, result.ptr) == (kind, (4,), view.fields["data"])
