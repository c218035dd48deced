"""The results as text for a terminal."""

from collections.abc import Iterator, Sequence
from textwrap import fill, indent

from fdx.conformance.reports.results import OUTCOMES, Run, ranked

_WIDTH, _INDENT, _MAX_NAMES = 100, "    ", 12


def summary(runs: Sequence[Run]) -> Iterator[str]:
    """Each cause once, the most harmful first, with a script for its first case; then a table."""
    for title, members in ranked(runs):
        yield f"{title}\n{'=' * len(title)}"
        for run, (_, (first, *others)) in members:
            yield f"{first.status.upper()} {run.library} {first.case}: {first.detail}"
            if others:
                names = [result.case for result in others[:_MAX_NAMES]]
                names += ["..."] * (len(others) > _MAX_NAMES)
                text = f"{len(others)} more in the same way: {', '.join(names)}"
                yield indent(fill(text, _WIDTH - len(_INDENT), break_on_hyphens=False), _INDENT)
            yield indent(first.script, _INDENT)
    for run in runs:
        for result in run.results:
            if result.expected and result.status == "pass":
                yield f"PASSES NOW {run.library} {result.case}: it is listed as a failure\n"
    yield from _table(runs)


def _table(runs: Sequence[Run]) -> Iterator[str]:
    labels = [f"{run.library} {run.version}" for run in runs]
    width = max(map(len, ["library", *labels]))
    yield "library".ljust(width) + "".join(f"  {name:>5}" for name in ("causes", *OUTCOMES))
    for label, run in zip(labels, runs, strict=True):
        counts = {"causes": len(run.causes), **run.counts}
        cells = (f"  {count:>{max(len(name), 5)}}" for name, count in counts.items())
        yield label.ljust(width) + "".join(cells)
