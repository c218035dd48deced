"""Every pair of installed frameworks and every dtype: converted, verified and timed."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from time import perf_counter_ns
from typing import Any

from fdx.capability import SupportLevel
from fdx.conformance import samples
from fdx.core.dtypes import FLOAT8_NAMES, NUMPY_NAMES
from fdx.errors import ExchangeError
from fdx.exchange import calls
from fdx.exchange.planning import plan

DTYPES = (*NUMPY_NAMES, "bfloat16", "complex32", *FLOAT8_NAMES, "float4_e2m1fn")
_OUTCOMES = {
    SupportLevel.NATIVE: "shared",
    SupportLevel.FALLBACK_COPY: "copied",
    SupportLevel.UNSUPPORTED: "refused",
}
_BATCH_NS, _BATCHES = 200_000, 5

Route = Callable[[Any], Any]


@dataclass(frozen=True)
class Cell:
    """One conversion. `outcome` is what was seen: shared, copied, refused or WRONG."""

    source: str
    target: str
    dtype: str
    outcome: str
    reason: str
    fdx_ns: int | None = None
    own_route: str | None = None
    own_ns: int | None = None


def survey(dtypes: Sequence[str] = DTYPES) -> Iterator[Cell]:
    places = samples.installed_places()
    for source in places:
        arrays = {}
        for dtype in dtypes:
            values = samples.sample_values(dtype)
            array = None if values is None else samples.make_array(source, values)
            if array is not None:
                arrays[dtype] = (array, values)
        targets = dict.fromkeys(place.partition("@")[0] for place in places)
        for target in [*targets, "fdx"]:
            if target != source.partition("@")[0]:
                for dtype, (array, values) in arrays.items():
                    yield _convert(source, target, dtype, array, values)


def _convert(source: str, target: str, dtype: str, array: Any, values: Any) -> Cell:
    route: Route = calls.from_dlpack if target == "fdx" else getattr(calls, f"to_{target}")
    level, reason = plan(array, target)
    try:
        result = route(array)
    except ExchangeError as error:
        return Cell(source, target, dtype, "refused", str(error))
    shared = samples.address_of(result) == samples.address_of(array)
    outcome = "shared" if shared else "copied"
    if not samples.same_bits(samples.read_values(result), values):
        return Cell(source, target, dtype, "WRONG", "the values changed")
    if outcome != _OUTCOMES[level]:
        return Cell(source, target, dtype, "WRONG", f"it was {outcome}, against the plan: {reason}")
    rivals = {
        name: _time(rival, array)
        for name, rival in _own_routes(source, target).items()
        if _works(rival, array, values)
    }
    best = min(rivals, key=rivals.__getitem__, default=None)
    own_ns = None if best is None else rivals[best]
    return Cell(source, target, dtype, outcome, reason, _time(route, array), best, own_ns)


def _own_routes(source: str, target: str) -> dict[str, Route]:
    """What a user would call without fdx."""
    module = import_module({"jax": "jax.numpy", "fdx": "numpy"}.get(target, target))
    routes: dict[str, Route] = {f"{module.__name__}.from_dlpack": module.from_dlpack}
    if target == "torch" and source == "numpy":
        routes["torch.from_numpy"] = module.from_numpy
    elif target == "torch" and source.startswith("cupy"):
        routes["torch.as_tensor"] = module.as_tensor
    elif target == "numpy" and source == "torch":
        routes["Tensor.numpy"] = import_module("torch").Tensor.numpy
    elif target == "numpy" and source == "torch@cuda":
        routes["Tensor.cpu().numpy"] = lambda tensor: tensor.cpu().numpy()
    elif target == "numpy" and source.startswith("cupy"):
        routes["cupy.asnumpy"] = import_module("cupy").asnumpy
    elif target in ("cupy", "numpy"):
        routes[f"{target}.asarray"] = module.asarray
    return routes if target != "fdx" or source == "numpy" else {}


def _works(route: Route, array: Any, values: Any) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return samples.same_bits(samples.read_values(route(array)), values)
        except Exception:  # Each framework refuses with a different type.
            return False


def _time(route: Route, array: Any) -> int:
    """The best of several batches, in nanoseconds a call."""
    calls_per_batch, best = 1, sys.maxsize
    for _ in range(_BATCHES):
        start = perf_counter_ns()
        for _ in range(calls_per_batch):
            route(array)
        best = min(best, max((perf_counter_ns() - start) // calls_per_batch, 1))
        calls_per_batch = max(_BATCH_NS // best, 1)
    return best


def report(cells: Sequence[Cell]) -> Iterator[str]:
    """The lines of a table for each pair, then the totals."""
    totals: Counter[str] = Counter()
    for (source, target), group in groupby(cells, lambda cell: (cell.source, cell.target)):
        yield f"{source + ' -> ' + target:<32}{'fdx':>12}{'own route':>13}"
        for cell in group:
            totals[cell.outcome] += 1
            yield f"  {cell.dtype:<21}{cell.outcome:<9}{_details(cell)}"
        yield ""
    yield ", ".join(f"{totals[name]} {name}" for name in ("shared", "copied", "refused", "WRONG"))


def _details(cell: Cell) -> str:
    if cell.fdx_ns is None:
        return cell.reason.partition(";")[0]
    times = f"{cell.fdx_ns:>9,} ns"
    if cell.own_ns is None:
        times += f"{'none':>13}"
    else:
        times += f"{cell.own_ns:>10,} ns {cell.own_ns / cell.fdx_ns:5.1f}x  {cell.own_route}"
    return times if cell.outcome == "shared" else f"{times}  ({cell.reason.partition(',')[0]})"
