"""What aware and blind consumers get."""

import ctypes
import gc
import json
import weakref

import numpy as np
import pytest
from support import HOST_PLACES, assert_same, convert_to, run_script

import fdx
from fdx import formats
from fdx.conformance import structs as dlpack
from fdx.errors import BadArgumentError, CopyRequiredError, HiddenMeaningError
from fdx.formats import Token, codes, sidecar_structs


class Context(ctypes.Structure):
    _fields_ = (
        ("magic", ctypes.c_uint32),
        ("sidecar", ctypes.POINTER(sidecar_structs.FDXSidecar)),
        ("origin", ctypes.c_byte * 48),
        ("logical", ctypes.POINTER(sidecar_structs.FDXLogical)),
    )


def opened(capsule):
    managed = dlpack.managed_in(capsule)
    return managed, Context.from_address(managed.manager_ctx)


@pytest.fixture
def weight():
    stored = np.arange(-6, 7, dtype=np.int8)[1:].reshape(3, 4)
    return formats.affine(stored, np.float32([[1], [2], [4]]))


VALUES = np.float32([[-5, -4, -3, -2], [-2, 0, 2, 4], [12, 16, 20, 24]])


@pytest.mark.parametrize("place", HOST_PLACES)
def test_frameworks_get_values(weight, place):
    assert_same(convert_to(place, weight), VALUES)
    assert_same(convert_to(place, weight.export(accept="affine")), VALUES)
    assert fdx.plan(weight, place).level is fdx.SupportLevel.FALLBACK_COPY
    for source in (weight, weight.export(accept="affine")):
        with pytest.raises(CopyRequiredError, match="decoded"):
            convert_to(place, source, copy=False)


def test_protocols_give_values_or_refuse(weight, torch):
    for found in (np.from_dlpack(weight), np.asarray(weight), torch.from_dlpack(weight)):
        assert_same(found, VALUES)
    assert_same(fdx.from_dlpack(weight.__dlpack__()), VALUES)
    managed, context = opened(weight.__dlpack__(max_version=(1, 3)))
    assert managed.flags == dlpack.IS_COPIED and not context.sidecar and not context.logical
    with pytest.raises(CopyRequiredError):
        weight.__dlpack__(copy=False)
    for use in (memoryview, lambda t: t.data_ptr, lambda t: t.strides):
        with pytest.raises(HiddenMeaningError, match="decode"):
            use(weight)


def test_a_producer_that_forwards_an_aware_capsule_is_decoded(weight):
    class Forwarder:
        def __dlpack__(self, **_):
            return weight.export(accept=Token.ALL)

    assert_same(fdx.to_numpy(Forwarder()), VALUES)


def test_exchange_table_is_blind(weight):
    table, result = dlpack.table_of(fdx.Tensor), ctypes.c_void_p()
    managed = ctypes.POINTER(dlpack.DLManagedTensorVersioned)()
    table.managed_tensor_from_py_object_no_sync(weight, ctypes.byref(managed))
    assert managed[0].flags == dlpack.IS_COPIED
    table.managed_tensor_to_py_object_no_sync(managed, ctypes.byref(result))
    assert_same(dlpack.steal_object(result), VALUES)
    with pytest.raises(HiddenMeaningError):
        table.dltensor_from_py_object_no_sync(weight, ctypes.byref(dlpack.DLTensor()))


def test_aware_export(weight):
    managed, context = opened(weight.export(accept=["DlpackExtV1", "DlpackExtAffine"], copy=False))
    base, sidecar, logical = managed.dl_tensor, context.sidecar[0], context.logical[0]
    assert (base.dtype.code, base.dtype.bits, base.ndim, base.shape[0]) == (1, 8, 1, 12)
    assert base.data % 256 == 0 and base.data + base.byte_offset == weight.base.data_ptr
    assert managed.flags == 0 and sidecar.flags == 0x23 and sidecar.buffers_count == 2
    assert logical.shape[: logical.ndim] == [3, 4] and logical.dtype.bits == 32
    managed, context = opened(weight.export(accept="affine", copy=True))
    assert (
        managed.flags == dlpack.IS_COPIED
        and context.sidecar[0].buffers[1].data != sidecar.buffers[1].data
    )


@pytest.mark.parametrize("accept", [(), None, "v1", Token.GGML | Token.MX, {"gather"}])
def test_missing_token_means_blind(weight, accept):
    managed, context = opened(weight.export(accept=accept))
    assert managed.flags == dlpack.IS_COPIED and not context.sidecar
    assert_same(fdx.from_dlpack(managed.capsule), VALUES)
    with pytest.raises(CopyRequiredError):
        weight.export(accept=accept, copy=False)


def test_plain_export():
    import ml_dtypes

    array = np.arange(600.0)[::-1]
    managed, context = opened(fdx.from_dlpack(array).export(accept="v1"))
    assert managed.dl_tensor.data % 256 == 0 and not context.sidecar
    assert managed.dl_tensor.data <= array.base.ctypes.data
    assert np.shares_memory(fdx.to_numpy(managed.capsule), array)
    nibbles = np.array([[1, -2, 3], [4, 5, -6]], ml_dtypes.int4)
    for source, flags in ((nibbles, 0), (nibbles[:, ::2], dlpack.IS_COPIED)):
        managed, context = opened(fdx.from_dlpack(source).export(accept="v1"))
        assert managed.dl_tensor.dtype.bits == 8 and context.sidecar and managed.flags == flags
        assert_same(fdx.to_numpy(managed.capsule), source.astype(np.float32))
    with pytest.raises(BadArgumentError, match="GGML"):
        fdx.from_dlpack(array).export(accept="gguf")


def test_every_kind_survives_export_copy_and_rebuilding(samples):
    for name, tensor in samples().items():
        sidecar, expected = tensor.sidecar, fdx.to_numpy(tensor)
        assert formats.findings(tensor) == [] and name and repr(tensor)
        imported = fdx.from_dlpack(tensor.export(accept=sidecar.tokens, copy=False))
        assert imported.sidecar == sidecar and imported.base.data_ptr == tensor.base.data_ptr
        copied = fdx.from_dlpack(tensor, copy=True)
        assert copied.is_copied and copied.base.data_ptr != tensor.base.data_ptr
        arrays = [fdx.to_numpy(array, copy=True) for array in sidecar.arrays]
        rebuilt = formats.rebuild(json.loads(json.dumps(sidecar.description())), arrays)
        for other in (imported, copied, rebuilt, formats.annotate(tensor, storage="shared")):
            assert (other.shape, other.dtype) == (tensor.shape, tensor.dtype)
            assert_same(fdx.to_numpy(other), expected)


def test_from_dlpack_keeps_the_meaning(weight):
    assert fdx.from_dlpack(weight, copy=False, device="cpu").sidecar == weight.sidecar
    assert fdx.plan(weight, "fdx").level is fdx.SupportLevel.NATIVE
    assert (weight.shape, weight.ndim, weight.size, weight.nbytes) == ((3, 4), 2, 12, 12)


@pytest.mark.parametrize("place", HOST_PLACES)
def test_recover(place):
    memory = fdx.empty(36, "uint8")
    tensor = formats.ggml(memory, "Q4_0")
    assert tensor.base.sidecar is None
    trip, second = (convert_to(place, tensor.base, copy=False) for _ in range(2))
    assert fdx.recover(trip) is tensor and fdx.recover(second) is tensor
    assert fdx.recover(trip[1:]) is None
    del tensor
    assert fdx.recover(trip).shape == (64,)
    rival = formats.packed(memory, "U4").base
    assert fdx.recover(trip) is None
    del rival
    assert fdx.recover(trip).shape == (64,)


def test_buffers_live_exactly_as_long_as_needed():
    data, scales = np.ones((2, 3), np.int8), np.float32([[2], [3]])
    references = weakref.ref(data), weakref.ref(scales)
    capsule = formats.affine(data, scales).export(accept="affine")
    del data, scales
    gc.collect()
    tensor = fdx.from_dlpack(capsule)
    assert fdx.to_numpy(tensor)[1, 0] == 3 and all(ref() is not None for ref in references)
    gc.disable()
    try:
        del tensor
        assert all(ref() is None for ref in references)
    finally:
        gc.enable()


def test_read_only_covers_every_buffer():
    tensor = formats.affine(np.ones(3, np.int8), np.frombuffer(bytes(4), np.float32))
    managed, context = opened(tensor.export(accept="affine"))
    assert managed.flags == dlpack.READ_ONLY and context.sidecar[0].flags & codes.Flag.READ_ONLY
    assert fdx.to_numpy(tensor).flags.writeable


def test_sidecar_is_immutable(weight):
    sidecar = weight.sidecar
    assert sidecar.quant.family is codes.Family.AFFINE_INT and sidecar.gather is None
    for target, name in ((sidecar, "flags"), (sidecar, "arrays"), (sidecar.quant, "family")):
        with pytest.raises(AttributeError):
            setattr(target, name, 0)


def test_hints_change_no_value():
    array = fdx.to_numpy(fdx.empty((4, 6), "float32"))
    tensor = formats.annotate(array, tile=(2, 3), alignment=64, session_id=9)
    sidecar = fdx.from_dlpack(tensor.export(accept="v1")).sidecar
    assert sidecar.tiling == (64, 0, 2, (2, 3)) and sidecar.storage == (codes.Storage.SESSION, 9)
    assert np.shares_memory(fdx.to_numpy(tensor, copy=False), array)


def test_bundle():
    memory = np.zeros(160, np.uint8)
    tensor = formats.bundle(memory, {"y": ("float32", (4, 8)), "größe": ("uint16", 4)})
    managed, context = opened(tensor.export(accept="v1"))
    assert context.logical[0].slot_names[1].decode() == "größe"
    fdx.to_numpy(fdx.from_dlpack(managed.capsule).sidecar.slot("größe"))[0] = 7
    assert memory[128] == 7
    for use in (fdx.to_numpy, fdx.Tensor.decode, np.from_dlpack):
        with pytest.raises(HiddenMeaningError, match="größe"):
            use(tensor)


def test_an_edited_export_is_refused(weight):
    managed, _ = opened(weight.export(accept="affine"))
    managed.dl_tensor.dtype.code = 0
    with pytest.raises(formats.errors.DishonestBase):
        fdx.from_dlpack(managed.capsule)
    managed, context = opened(weight.export(accept="affine"))
    context.sidecar[0].buffers[1].shape[0] = 2
    assert [error.rule for error in formats.findings(managed.capsule)] == ["V6"]
    with pytest.raises(formats.errors.ScaleShapeMismatch):
        fdx.from_dlpack(managed.capsule)
    assert_same(fdx.to_numpy(weight), VALUES)


def test_plain_tensors_never_load_formats():
    script = """
        import sys, numpy, fdx
        tensor = fdx.from_dlpack(numpy.ones(3))
        print(tensor.sidecar, tensor.base is tensor, "fdx.formats" in sys.modules)
    """
    assert run_script(script) == "None True False"
