"""Cases for stream ordering on CUDA. A write is held back, so a missing wait reads old values."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fdx.conformance.adapters import Adapter
from fdx.conformance.suites import gpu, table_cases
from fdx.conformance.suites.cases import (
    Skipped,
    case,
    optional,
    require,
    require_device,
    require_values,
)
from fdx.conformance.suites.exporting import address_in, counting, export, make, values_in
from fdx.conformance.synthetic import NegotiatingProducer

_UNORDERED, _PER_THREAD_STREAM = -1, 2


def _on_stream(adapter: Adapter, stream: int) -> AbstractContextManager[Any]:
    if adapter.use_stream is None:
        raise Skipped("the adapter has no use_stream")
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
        require(write.is_seen(address, reader), "the consumer's stream read the old values")
    del capsule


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
        require(seen, f"stream {reader:#x} read the old values")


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
    assert adapter.from_dlpack is not None
    producer = _BusyProducer(counting(), device=adapter.dl_device)
    producer.write = gpu.LateWrite(counting(start=100))
    with _on_stream(adapter, gpu.new_stream()) if own_stream else nullcontext():
        warm_up = NegotiatingProducer(counting(), device=adapter.dl_device)
        adapter.to_numpy(adapter.from_dlpack(warm_up))
        found = adapter.to_numpy(adapter.from_dlpack(producer))
    streams = [request.get("stream") for request in producer.requests]
    require(0 not in streams, "it passed stream=0, which the standard forbids on CUDA")
    require_values(found, counting(start=100), f"it passed the streams {streams}, and read early")


PRODUCER_CASES = [
    case("producer.stream.omitted", producer_orders, stream="omitted"),
    case("producer.stream.none", producer_orders, stream=None),
    case("producer.stream.legacy", producer_orders, stream=gpu.LEGACY_STREAM),
    case("producer.stream.per-thread", producer_orders, stream=_PER_THREAD_STREAM),
    case("producer.stream.handle", producer_orders, stream="new"),
    case("producer.stream.unordered", unordered),
    case("producer.stream.table", table_orders),
]
CONSUMER_CASES = [
    case("consumer.stream.default", consumer_orders, own_stream=False),
    case("consumer.stream.own", consumer_orders, own_stream=True),
]
