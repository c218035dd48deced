"""Cases for stream ordering on CUDA. A write is held back, so a missing wait reads old values."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import gpu, table_cases
from fdx.conformance.suites.arrays import counting, make, read
from fdx.conformance.suites.cases import case
from fdx.conformance.suites.device_cases import host_copy
from fdx.conformance.suites.exporting import address_in, export, values_in
from fdx.conformance.suites.importing import offer, take
from fdx.conformance.suites.steps import outside
from fdx.conformance.suites.verdicts import (
    Skipped,
    optional,
    require,
    require_device,
    require_values,
)
from fdx.conformance.synthetic import NegotiatingProducer

_EARLY = "the consumer's stream read the old values"
_UNORDERED, _PER_THREAD_STREAM = -1, 2


def _on_stream(adapter: Adapter, stream: int) -> AbstractContextManager[Any]:
    if adapter.use_stream is None:
        raise Skipped("the adapter has no use_stream")
    with outside("the adapter's use_stream"):
        return adapter.use_stream(stream)


def unordered(adapter: Adapter) -> None:
    """stream=-1 exports without ordering."""
    require_device(adapter, "cuda")
    array = make(adapter, counting())
    with optional("it does not take stream=-1"):
        capsule = export(array, stream=_UNORDERED)
    require_values(values_in(capsule), counting())


def producer_orders(adapter: Adapter, stream: int | str | None) -> None:
    """The stream that the consumer names waits for the producer's pending write."""
    require_device(adapter, "cuda")
    keywords = {} if stream == "omitted" else {"stream": stream}
    if stream == "new":
        keywords["stream"] = gpu.new_stream()
    reader = int(keywords.get("stream") or gpu.LEGACY_STREAM)
    write = gpu.LateWrite(counting(start=100))
    with _on_stream(adapter, write.stream):
        array = make(adapter, counting())
        # This also warms the path up: a first call may wait for the whole GPU.
        may_refuse = stream not in (None, "omitted")
        with optional(f"it does not take stream={stream}") if may_refuse else nullcontext():
            first = export(array, **keywords)
        address = address_in(first)
        write.queue(address)
        capsule = export(array, **keywords)
        require(write.is_seen(address, reader), _EARLY, harm="values")
    del capsule


def copy_orders(adapter: Adapter, to_host: bool) -> None:
    """A copy holds the pending write: on the consumer's stream, or on the host when it returns."""
    require_device(adapter, "cuda")
    write, reader = gpu.LateWrite(counting(start=100)), gpu.new_stream()

    def copy(array: Any) -> Any:
        return host_copy(array) if to_host else export(array, stream=reader, copy=True)

    with _on_stream(adapter, write.stream):
        array = make(adapter, counting())
        shared = export(array)
        with optional("it does not copy"):
            warm_up = copy(array)
        write.queue(address_in(shared))
        capsule = copy(array)
        if to_host:
            require_values(values_in(capsule), counting(start=100), "the host read the old values")
        else:
            require(write.is_seen(address_in(capsule), reader), _EARLY, harm="values")
    del warm_up


def table_orders(adapter: Adapter) -> None:
    """Work on the stream that current_work_stream names comes after the pending write."""
    require_device(adapter, "cuda")
    table = table_cases.find_table(adapter)
    write = gpu.LateWrite(counting(start=100))
    with _on_stream(adapter, write.stream):
        array = make(adapter, counting())
        first = export(array)
        address, reader = address_in(first), table_cases.work_stream(adapter)
        write.queue(address)
        table_cases.export_managed(table, array)
        seen = write.is_seen(address, reader or gpu.LEGACY_STREAM)
        require(seen, "the work stream read the old values", f"{reader:#x}", "values")


class _BusyProducer(NegotiatingProducer):
    """Its values arrive late, and only the stream that the consumer names waits for them."""

    write: gpu.LateWrite

    def __dlpack__(self, **keywords: Any) -> Any:
        capsule = super().__dlpack__(**keywords)
        self.write.queue(self.address)
        if keywords.get("stream") != _UNORDERED:
            self.write.precede(keywords.get("stream") or gpu.LEGACY_STREAM)
        return capsule


def consumer_orders(adapter: Adapter, own_stream: bool) -> None:
    """The consumer names the stream on which it will read, and never names stream 0."""
    require_device(adapter, "cuda")
    producer = _BusyProducer(counting(), device=adapter.dl_device)
    producer.write = gpu.LateWrite(counting(start=100))
    with _on_stream(adapter, gpu.new_stream()) if own_stream else nullcontext():
        read(adapter, take(adapter, offer(adapter)))  # A first call may wait for the whole GPU.
        found = read(adapter, take(adapter, producer))
    streams = [request.get("stream") for request in producer.requests]
    require(0 not in streams, "it passed stream=0, which the standard forbids on CUDA")
    require_values(found, counting(start=100), f"it read early, having passed {streams}")


PRODUCER_CASES = [
    case("producer.stream.omitted", producer_orders, stream="omitted"),
    case("producer.stream.none", producer_orders, stream=None),
    case("producer.stream.legacy", producer_orders, stream=gpu.LEGACY_STREAM),
    case("producer.stream.per-thread", producer_orders, stream=_PER_THREAD_STREAM),
    case("producer.stream.handle", producer_orders, stream="new"),
    case("producer.stream.unordered", unordered),
    case("producer.stream.copy", copy_orders, to_host=False),
    case("producer.stream.to-host", copy_orders, to_host=True),
    case("producer.stream.table", table_orders),
]
CONSUMER_CASES = [
    case("consumer.stream.default", consumer_orders, own_stream=False),
    case("consumer.stream.own", consumer_orders, own_stream=True),
]
