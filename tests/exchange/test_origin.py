"""The context on manager_ctx: what it carries, when it is trusted, and how it is found again."""

import ctypes
import gc
import json
import mmap
import pickle
import subprocess
import uuid

import numpy as np
import pytest
from support import (
    PLACES,
    SOURCES,
    compile_library,
    convert_to,
    need_versioned_numpy,
    run_python,
    run_script,
)

import fdx
from fdx import DeviceUuid, errors
from fdx.capability import Backend
from fdx.conformance import structs
from fdx.conformance.synthetic import SyntheticProducer

TABLE = Backend("mylib").declare("add", "float32")
TEXT = "GPU-00112233-4455-6677-8899-aabbccddeeff"
VERSIONS = [None, (1, 3)]
CONTEXT_BYTES = 72


def marked(device="cpu"):
    return fdx.empty((4, 16), "float32", device=device).with_backend(TABLE)


@pytest.mark.parametrize("version", VERSIONS)
def test_an_export_carries_its_origin(version):
    tensor = marked()
    capsule = tensor.__dlpack__(max_version=version)
    origin = fdx.origin_of(capsule)
    assert origin == tensor.origin == (fdx.as_device("cpu"), None, None, 0, TABLE)
    assert origin.features == fdx.capability.cpu_features()
    assert fdx.from_dlpack(capsule).origin.backend is TABLE
    assert fdx.origin_of(fdx.empty(1, "f4").__dlpack__(max_version=version)).backend is None
    assert fdx.from_dlpack(tensor, copy=True).origin.backend is None


def test_the_public_layout(tmp_path):
    source = """
        #include "fdx.h"
        long describe(const DLManagedTensorVersioned *managed, int which) {
          const FDXContext *context = (const FDXContext *)managed->manager_ctx;
          long facts[] = {
            context->magic == FDX_CONTEXT_MAGIC, offsetof(FDXContext, magic),
            offsetof(FDXContext, sidecar), context->sidecar == NULL, sizeof(FDXContext),
            context->origin.struct_bytes, sizeof(FDXOrigin), context->origin.device.device_type,
            context->origin.flags == FDX_ORIGIN_HAS_BACKEND, FDX_EXTENSION_CUBECL_KERNEL,
            FDX_EXTENSION_NATIVE_MODULE, FDX_EXTENSION_RUNTIME_COMPILATION,
            FDX_EXTENSION_RAW_STREAM, FDX_EXTENSION_SAME_DEVICE_ASYNC_COPY, FDX_EXTENSION_PEER_COPY
          };
          return facts[which];
        }
    """
    library = tmp_path / "reader.so"
    compile_library(source, library)
    managed = structs.managed_in(marked().__dlpack__(max_version=(1, 3)))
    facts = [ctypes.CDLL(library).describe(ctypes.byref(managed), n) for n in range(15)]
    assert facts == [1, 0, 8, 1, CONTEXT_BYTES, 48, 48, 1, 1, *fdx.Extension.__members__.values()]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_forged_context_is_not_believed(version):
    genuine = structs.managed_in(marked().__dlpack__(max_version=version))
    forged = ctypes.create_string_buffer(ctypes.string_at(genuine.manager_ctx, CONTEXT_BYTES))
    for context in (ctypes.addressof(forged), genuine.manager_ctx):
        producer = SyntheticProducer(np.ones(2), version=version, manager_ctx=context)
        assert fdx.origin_of(producer.capsule()) is None
        assert fdx.from_dlpack(producer).origin.backend is None


def read_around_an_unreadable_context():
    page = mmap.mmap(-1, mmap.PAGESIZE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, 0) == 0
    for version in VERSIONS:
        producer = SyntheticProducer(np.ones(2), version=version, manager_ctx=address)
        tensor = fdx.from_dlpack(producer)
        print(fdx.origin_of(producer.capsule()), tensor.origin.backend, fdx.recover(producer))


def test_a_foreign_context_is_never_read():
    assert run_python(__file__).split() == ["None"] * 6


@pytest.mark.parametrize("version", VERSIONS)
def test_our_deleter_with_a_wrong_magic_is_an_error(version):
    producer = SyntheticProducer(np.ones(2))
    capsule = fdx.from_dlpack(producer).__dlpack__(max_version=version)
    ctypes.c_uint32.from_address(structs.managed_in(capsule).manager_ctx).value = 0xBAD
    for read in (fdx.origin_of, fdx.from_dlpack):
        with pytest.raises(errors.MalformedTensorError, match="magic 0xbad"):
            read(capsule)
    assert producer.deletions == 1


def test_an_edited_export_loses_its_attachments():
    capsule = marked().__dlpack__()
    structs.managed_in(capsule).dl_tensor.shape[0] = 2
    assert fdx.from_dlpack(capsule).origin.backend is None


@pytest.mark.parametrize("place", SOURCES)
def test_recover_after_a_framework_has_rewrapped_it(place):
    if place == "numpy":
        need_versioned_numpy()
    array = convert_to(place, marked(place.partition("@")[2] or "cpu"), copy=False)
    assert fdx.origin_of(array.__dlpack__(max_version=(1, 0))) is None
    assert fdx.from_dlpack(array).origin.backend is None
    assert fdx.recover(array).origin.backend is TABLE
    for other in (array[:2], array[1:], array.T, array.reshape(-1), -array):
        assert fdx.recover(other) is None


def test_recover_gives_the_original_or_nothing():
    tensor = marked()
    array = np.from_dlpack(tensor)
    assert fdx.recover(array) is fdx.recover(tensor) is tensor
    assert fdx.recover(array.view("i4")) is fdx.recover(array.view(">f4")) is None
    assert fdx.recover(fdx.to_numpy(fdx.empty(2, "f4"))) is None
    rival = fdx.from_dlpack(array).with_backend(Backend("other"))
    assert fdx.recover(array) is None
    del rival
    assert fdx.recover(array) is tensor
    with pytest.raises(errors.NotAnArrayError):
        fdx.recover("text")


def test_a_second_table_replaces_the_first():
    other = Backend("other")
    array = fdx.to_numpy(marked().with_backend(other))
    assert fdx.recover(array).origin.backend is other
    with pytest.raises(errors.BadArgumentError, match="Backend"):
        marked().with_backend("mylib")


def test_memory_that_was_freed_and_reused_recovers_nothing():
    memory = np.ones(4)
    tensor = fdx.from_dlpack(memory).with_backend(TABLE)
    assert fdx.recover(memory) is tensor
    del tensor
    gc.collect()
    assert fdx.recover(memory) is None


def test_device_uuid():
    ours = DeviceUuid(TEXT)
    instance = DeviceUuid(TEXT.replace("GPU", "mig"))
    for same in (bytes(ours), uuid.UUID(TEXT[4:]), f" {TEXT.upper()}\n", ours, instance):
        assert DeviceUuid(same) == ours and hash(DeviceUuid(same)) == hash(ours)
    assert (str(ours), bytes(ours)[:2]) == (TEXT, b"\0\x11")
    assert str(pickle.loads(pickle.dumps(instance))) == TEXT.replace("GPU", "MIG")
    assert DeviceUuid(bytes(16)) < ours <= DeviceUuid(b"\xff" * 16)
    assert DeviceUuid(bytes(16)) != 0
    for wrong in (0, 10**31, b"short", TEXT[:-1], "cuda:0"):
        with pytest.raises(errors.BadArgumentError, match="not a device UUID"):
            DeviceUuid(wrong)


def test_an_unknown_uuid():
    assert fdx.find_device(TEXT) is None
    for spelling in (TEXT, DeviceUuid(TEXT), uuid.UUID(TEXT[4:])):
        with pytest.raises(errors.UnsupportedDeviceError, match="not visible"):
            fdx.empty(1, "f4", device=spelling)


def test_no_devices_without_a_gpu():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert run_python("-m", "fdx", "devices", "--json", **hidden) == "[]"
    assert run_python("-m", "fdx", "devices", **hidden) == "No CUDA GPU is visible."
    assert bool(fdx.devices()) == any("@cuda" in place for place in PLACES)


@pytest.mark.gpu
def test_the_uuid_is_that_of_every_other_tool(torch, cupy):
    (gpu, *_), tensor = fdx.devices(), fdx.from_dlpack(cupy.ones(1))
    assert str(gpu.uuid) in subprocess.check_output(["nvidia-smi", "-L"], text=True)
    assert gpu.uuid == DeviceUuid(torch.cuda.get_device_properties(0).uuid)
    # CuPy reads it as a C string, and so stops at a zero byte.
    assert bytes(gpu.uuid).split(b"\0")[0] == cupy.cuda.runtime.getDeviceProperties(0)["uuid"][:16]
    assert gpu.compute_capability == torch.cuda.get_device_capability(0)
    origin = fdx.origin_of(tensor.__dlpack__())
    assert origin == (gpu.device, gpu.uuid, gpu.compute_capability, gpu.extensions, None)
    assert origin.features == fdx.capability.cuda_features(gpu.compute_capability)
    for spelling in (gpu, gpu.uuid, str(gpu.uuid), torch.cuda.get_device_properties(0).uuid):
        assert fdx.to_torch(np.ones(1), device=spelling).device == torch.device("cuda", 0)
    assert gpu.supports(fdx.Extension.RUNTIME_COMPILATION | fdx.Extension.RAW_STREAM)
    assert not gpu.supports(fdx.Extension.CUBECL_KERNEL)
    assert not gpu.supports(fdx.Extension.PEER_COPY, peer=gpu)


@pytest.mark.gpu
def test_listing_devices_starts_no_context():
    wanted = str(fdx.devices()[-1].uuid)
    (record,) = json.loads(
        run_python("-m", "fdx", "devices", "--json", CUDA_VISIBLE_DEVICES=wanted)
    )
    assert (record["ordinal"], record["uuid"]) == (0, wanted)
    script = """
        import fdx
        from fdx.cuda.bindings import driver
        fdx.devices()[0].extensions
        print(driver().cuDevicePrimaryCtxGetState(0)[2])
    """
    assert run_script(script) == "0"


@pytest.mark.gpu
def test_recover_orders_the_tensor_after_the_framework(torch, cupy):
    from gpu_support import LONG, delay

    tensor = marked("cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        array = fdx.to_torch(tensor)
        delay(side, LONG // 10)
        array.fill_(7)
        assert (fdx.to_numpy(fdx.recover(array)) == 7).all()


if __name__ == "__main__":
    read_around_an_unreadable_context()
