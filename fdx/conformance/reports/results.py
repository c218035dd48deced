"""The results of the suites, the file of expected failures, and the summary for a terminal."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

from fdx.conformance.adapters import AdapterError
from fdx.conformance.suites.cases import Status

OUTCOMES = ("pass", "fail", "expected", "unsupported", "skipped")


class Result(NamedTuple):
    case: str
    status: Status
    detail: str
    expected: bool
    """Whether the file of expected failures lists the case."""
    script: str
    """For a failure, Python that reproduces it."""

    @property
    def outcome(self) -> str:
        """The status, or "expected" for a failure that is listed."""
        return "expected" if self.status == "fail" and self.expected else self.status


@dataclass
class Run:
    """The results for one library."""

    library: str
    version: str
    results: list[Result] = field(default_factory=list)

    @property
    def failures(self) -> list[Result]:
        """The unexpected ones."""
        return [result for result in self.results if result.outcome == "fail"]

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(result.outcome for result in self.results)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    def to_dict(self) -> dict[str, Any]:
        head = {"library": self.library, "version": self.version, "ok": self.ok}
        return {**head, "counts": self.counts, "results": [r._asdict() for r in self.results]}


class Expectations:
    """Lines of a library and a case, as shell-style patterns. `#` starts a comment."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._patterns = []
        text = "" if path is None else Path(path).read_text("utf-8-sig", errors="replace")
        for number, line in enumerate(text.splitlines(), 1):
            words = line.partition("#")[0].lower().split()
            if len(words) == 2:
                self._patterns.append(words)
            elif words:
                raise AdapterError(
                    f"{path}:{number}: give a library and a case, as in "
                    "'torch consumer.layout.reversed  # the reason'"
                )

    def covers(self, library: str, case: str) -> bool:
        return any(
            fnmatchcase(library.lower(), libraries) and fnmatchcase(case, cases)
            for libraries, cases in self._patterns
        )


def expected_lines(runs: Sequence[Run]) -> Iterator[str]:
    """A file of expected failures that lists every failure of these runs."""
    for run in runs:
        for result in run.results:
            if result.status == "fail":
                yield f"{run.library} {result.case}  # {' '.join(result.detail.split())}\n"


def summary(runs: Sequence[Run]) -> Iterator[str]:
    """The lines of each unexpected failure with its script, then of a table of counts."""
    for run in runs:
        for result in run.failures:
            yield f"FAIL {run.library} {result.case}: {result.detail}"
            yield indent(result.script, "    ")
        for result in run.results:
            if result.expected and result.status == "pass":
                yield f"PASSES NOW {run.library} {result.case}: it is listed as a failure\n"
    labels = [f"{run.library} {run.version}" for run in runs]
    width = max(map(len, ["library", *labels]))
    yield "library".ljust(width) + "".join(f"  {name:>5}" for name in OUTCOMES)
    for label, run in zip(labels, runs, strict=True):
        cells = (f"  {count:>{max(len(name), 5)}}" for name, count in run.counts.items())
        yield label.ljust(width) + "".join(cells)
