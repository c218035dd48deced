"""`fdx matrix`: every pair of frameworks and every dtype, converted, verified and timed."""

import argparse
import json
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass
from io import StringIO
from itertools import groupby
from statistics import median
from time import perf_counter_ns
from typing import Any

from fdx.capability import SupportLevel
from fdx.commands.doctor import shortcuts
from fdx.conformance import samples
from fdx.core.dtypes import as_dtype
from fdx.errors import ExchangeError
from fdx.exchange import calls
from fdx.exchange.planning import plan

_OUTCOMES = {
    SupportLevel.NATIVE: "shared",
    SupportLevel.FALLBACK_COPY: "copied",
    SupportLevel.UNSUPPORTED: "refused",
}
_BATCH_NS, _BATCHES = 200_000, 5
_LABEL, _COLUMN = 11, 14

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


def survey(dtypes: Sequence[str] = samples.DTYPES) -> Iterator[Cell]:
    places = samples.installed_places(every_library=True)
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
    own_call = "from_dlpack" if target == "fdx" else f"to_{target}"
    route: Route = getattr(calls, own_call, lambda source: calls.to(source, target))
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
        for name, rival in samples.library_at(target).own_routes(samples.library_at(source)).items()
        if _works(rival, array, values)
    }
    best = min(rivals, key=rivals.__getitem__, default=None)
    own_ns = None if best is None else rivals[best]
    return Cell(source, target, dtype, outcome, reason, _time(route, array), best, own_ns)


def _works(route: Route, array: Any, values: Any) -> bool:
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


def grid(cells: Sequence[Cell]) -> Iterator[str]:
    """One screen: a row for each source, and a column for each target."""
    targets = sorted({cell.target for cell in cells}, key=lambda name: (name == "fdx", name))
    yield "from \\ to".ljust(_LABEL) + "".join(name.ljust(_COLUMN) for name in targets).rstrip()
    for source, group in groupby(cells, lambda cell: cell.source):
        row = list(group)
        texts = (_summary([cell for cell in row if cell.target == name]) for name in targets)
        yield source.ljust(_LABEL) + "".join(text.ljust(_COLUMN) for text in texts).rstrip()
    yield ""
    yield "Each pair: dtypes shared/copied/refused, and fdx's median speed over its own route's."
    for cell in cells:
        if cell.outcome == "WRONG":
            yield f"WRONG: {cell.source} -> {cell.target}, {cell.dtype}: {cell.reason}"


def _summary(cells: Sequence[Cell]) -> str:
    counts = Counter(cell.outcome for cell in cells)
    ratios = [cell.own_ns / cell.fdx_ns for cell in cells if cell.own_ns and cell.fdx_ns]
    text = "/".join(str(counts[outcome]) for outcome in _OUTCOMES.values()) if cells else "-"
    return f"{text} {median(ratios):.{int(median(ratios) < 10)}f}x" if ratios else text


def listing(cells: Sequence[Cell]) -> Iterator[str]:
    """The lines of a table for each pair."""
    for (source, target), group in groupby(cells, lambda cell: (cell.source, cell.target)):
        yield f"{source + ' -> ' + target:<32}{'fdx':>12}{'own route':>13}"
        for cell in group:
            yield f"  {cell.dtype:<21}{cell.outcome:<9}{_details(cell)}"
        yield ""


def _details(cell: Cell) -> str:
    if cell.fdx_ns is None:
        return cell.reason.partition(";")[0]
    times = f"{cell.fdx_ns:>9,} ns"
    if cell.own_ns is None:
        times += f"{'none':>13}"
    else:
        times += f"{cell.own_ns:>10,} ns {cell.own_ns / cell.fdx_ns:5.1f}x  {cell.own_route}"
    return times if cell.outcome == "shared" else f"{times}  ({cell.reason.partition(',')[0]})"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", action="append", help="only this dtype; may be repeated")
    parser.add_argument("--list", action="store_true", help="a line for each pair and dtype")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    dtypes = [as_dtype(name).name for name in arguments.dtype or samples.DTYPES]
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Else TensorFlow prints a notice.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # The libraries print banners, and warn about their rarer dtypes.
    with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        warnings.simplefilter("ignore")
        cells = list(survey(dtypes))
    if arguments.json:
        print(json.dumps([asdict(cell) for cell in cells], indent=2))
    else:
        print(*(listing if arguments.list else grid)(cells), sep="\n")
        for name, reason in shortcuts().items():
            if reason is not None:
                print(f"The shortcut for {name} is off: {reason}.")
        totals = Counter(cell.outcome for cell in cells)
        print(", ".join(f"{totals[name]} {name}" for name in (*_OUTCOMES.values(), "WRONG")))
    return any(cell.outcome == "WRONG" for cell in cells)
