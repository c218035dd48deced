"""Cases for devices: __dlpack_device__, the struct's `device`, and the keywords that name one."""

from contextlib import suppress
from typing import Any

from fdx.conformance import structs
from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import arrays, importing, steps
from fdx.conformance.suites.arrays import counting, make
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.exporting import address_in, checked, export, require_refusal, values_in
from fdx.conformance.suites.importing import offer, take
from fdx.conformance.suites.steps import Blocked
from fdx.conformance.suites.verdicts import (
    Failure,
    Skipped,
    optional,
    refusal_of,
    require,
    require_device,
    require_values,
)
from fdx.conformance.synthetic import NegotiatingProducer, SyntheticProducer
from fdx.conformance.validate.validation import summarize, validate
from fdx.core.device import Device

CPU = (1, 0)
# No machine has these ordinals, so a library that does support the device cannot touch the memory.
CUDA, ROCM = (2, 99), (10, 99)
_ELSEWHERE = {"cuda": CUDA, "opencl": (4, 99), "metal": (8, 99), "rocm": ROCM}
_MISTAKEN = "it takes another device's memory for its own"


def agrees(adapter: Adapter) -> None:
    """__dlpack_device__ names the device that is in the struct."""
    array = make(adapter, counting())
    capsule = export(array)
    found = checked(capsule).device
    require(found == adapter.dl_device, "the struct names another device", f"{found}", "values")
    steps.begin("__dlpack_device__")
    for error in validate(array).errors:
        if error.rule.startswith("device-"):
            raise Failure(error.remedy, f"{error.field} is {error.value}")


def own_device(adapter: Adapter) -> None:
    """dl_device may name the array's own device, and then nothing is copied."""
    array = make(adapter, counting())
    first = export(array)
    second = export(array)
    capsule = export(array, dl_device=adapter.dl_device)
    require_values(values_in(capsule), counting())
    if address_in(first) == address_in(second):
        require(address_in(capsule) == address_in(first), "it copies within one device")


def foreign_device(adapter: Adapter, device: tuple[int, int]) -> None:
    """A dl_device that the producer cannot serve is an exception: for its type, a BufferError."""
    other_ordinal = device[0] == CUDA[0]
    if other_ordinal:
        require_device(adapter, "cuda")
    array, found = make(adapter, counting()), list[Any]()
    refusal = refusal_of(lambda: found.append(validate(export(array, dl_device=device)).device))
    if refusal is None:
        require(found == [device], "it ignores dl_device", f"it gave {found[0]} for {device}")
    elif not (other_ordinal or isinstance(refusal, BufferError)):
        raise Failure("it refuses with something other than BufferError", summarize(refusal))


def to_host(adapter: Adapter) -> None:
    """dl_device=CPU gives a host copy of a GPU array, and with copy=False a BufferError."""
    require_device(adapter, "cuda")
    array = make(adapter, counting())
    require_values(values_in(host_copy(array)), counting())
    require_refusal(array, BufferError, max_version=structs.VERSION, dl_device=CPU, copy=False)


def host_copy(array: Any) -> Any:
    with optional("it does not copy to the host", BufferError):
        capsule = export(array, dl_device=CPU, copy=True)
    require(checked(capsule).device == CPU, "the capsule is not on the CPU")
    return capsule


class RemoteProducer(NegotiatingProducer):
    """A producer on another device, which copies its values to the host if it is asked to.

    Its pointer leads to host memory with other values, so that a misreading shows without a crash.
    """

    def __init__(self, where: tuple[int, int], claimed: tuple[int, int] | None = None) -> None:
        super().__init__(counting(start=100))
        self.where, self.claimed = where, claimed or where
        self.on_host = NegotiatingProducer(counting())

    def describe(self, *, legacy: bool = False, copy: bool = False) -> SyntheticProducer:
        described = super().describe(legacy=legacy, copy=copy)
        described.managed.dl_tensor.device = self.where
        return described

    def __dlpack__(self, **keywords: Any) -> Any:
        if tuple(keywords.pop("dl_device", None) or ()) != CPU or self.claimed == CPU:
            return super().__dlpack__(**keywords)
        if keywords.get("copy") is False:
            raise BufferError("the values reach the host only as a copy")
        return self.on_host.__dlpack__(**{**keywords, "copy": True})

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.claimed


def _device_of(array: Any) -> tuple[Any, ...] | None:
    with suppress(Exception):
        return tuple(array.__dlpack_device__())
    return None


def require_kept_on(adapter: Adapter, array: Any, producer: RemoteProducer) -> None:
    """The array says that it is on the producer's device, or at least it cannot be read."""
    found, where = _device_of(array), producer.where
    if found is None:
        try:
            arrays.read(adapter, array)
        except Blocked:
            return
    particulars = f"a tensor on {Device(*where)} is {f'on {found}' if found else 'read'}"
    if where != producer.claimed:
        cause = "it trusts __dlpack_device__ over the struct"
        require(found == where, cause, particulars, "unchecked")
    require(found and found[0] == where[0], _MISTAKEN, particulars, "values")
    require(found == where, "it ignores device_id", particulars, "values")


def elsewhere(adapter: Adapter, where: tuple[int, int], claimed: Any = None) -> None:
    """A tensor on another device is refused or stays there, and is never read as host memory."""
    require_device(adapter, "cpu")
    importing.require_support(adapter)
    producer, taken = RemoteProducer(where, claimed), list[Any]()
    if refusal_of(lambda: taken.append(take(adapter, producer))) is None:
        require(not producer.on_host.exports, "it moves a tensor to the host unasked")
        require_kept_on(adapter, taken.pop(), producer)
    streams = [request.get("stream") for request in producer.requests]
    if where[0] == ROCM[0]:
        require(1 not in streams and 2 not in streams, "it names a CUDA stream for ROCm")
    importing.require_release(producer)


def _host_argument(adapter: Adapter) -> Any:
    """What the library calls the host, which the array API keeps in an array's `device`."""
    require_device(adapter, "cpu")
    device = getattr(take(adapter, offer(adapter)), "device", None)
    if device is None:
        raise Skipped("its arrays have no `device` attribute")
    return device


def stays(adapter: Adapter) -> None:
    """`device` may name the device that the tensor is on."""
    array = take(adapter, offer(adapter), device=_host_argument(adapter))
    require_values(arrays.read(adapter, array), counting())


def fetches(adapter: Adapter) -> None:
    """With the host as `device`, another device's tensor is copied by its producer, or refused."""
    host, producer = _host_argument(adapter), RemoteProducer(ROCM)
    taken = list[Any]()
    if refusal_of(lambda: taken.append(take(adapter, producer, device=host))) is not None:
        return
    require(_device_of(taken[0]) != producer.where, "it ignores the `device` keyword")
    require_values(arrays.read(adapter, taken[0]), counting(), _MISTAKEN)
    refusal = refusal_of(lambda: take(adapter, producer, device=host, copy=False))
    require(refusal is not None, "it copies to the host under copy=False", harm="values")


def unknown_device(adapter: Adapter) -> None:
    """A `device` that does not exist is an exception."""
    stays(adapter)
    assert adapter.from_dlpack is not None
    importer, producer = adapter.from_dlpack, offer(adapter)
    refusal = refusal_of(lambda: importer(producer, device="no such device"))
    require(refusal is not None, "it ignores the `device` keyword")


PRODUCER_CASES = [
    case("producer.device.agrees", agrees),
    case("producer.device.own", own_device),
    case("producer.device.foreign", foreign_device, device=(4, 0)),
    case("producer.device.foreign-id", foreign_device, device=CUDA),
    case("producer.device.to-host", to_host),
]
CONSUMER_CASES = [
    *(case(f"consumer.device.{name}", elsewhere, where=at) for name, at in _ELSEWHERE.items()),
    case("consumer.device.in-struct", elsewhere, where=ROCM, claimed=CPU),
    case("consumer.device.own", stays),
    case("consumer.device.to-host", fetches),
    case("consumer.device.unknown", unknown_device),
]
