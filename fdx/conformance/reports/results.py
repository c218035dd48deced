"""The results of the suites, and their failures grouped by cause and ranked by harm."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fdx.conformance.suites.verdicts import HARMS, WRONG_VALUES, Harm, Status

OUTCOMES = ("pass", "fail", "blocked", "expected", "unsupported", "skipped")
_BLOCKED = "Not DLPack faults: the adapter or the library's other code blocked these cases"
_SECTIONS = dict[Harm | None, str]([*HARMS.items(), (None, _BLOCKED)])


class Result(NamedTuple):
    """How one case ended.

    Attributes:
        case: The case's id.
        status: "pass", "fail", "blocked", "unsupported" or "skipped". A case is blocked by an
            error in the adapter, or in code of the library that is not DLPack's.
        detail: The reason for any status but "pass".
        expected: Whether the file of expected failures lists the case.
        script: For a failed or blocked case, Python that reproduces it.
        step: For a failed or blocked case, the call that was at fault.
        harm: For a failure: "values", "crash", "leak", "unchecked" or "form", the worst first.
        cause: The part of `detail` that does not depend on the case's own values.

    Examples:
        >>> from fdx.conformance import check
        >>> (result,) = check("numpy", cases="producer.stream.handle").results
        >>> result.outcome, result.detail
        ('skipped', 'it is for cuda arrays')
    """

    case: str
    status: Status
    detail: str
    expected: bool
    script: str
    step: str = ""
    harm: Harm | None = None
    cause: str = ""

    @property
    def is_fault(self) -> bool:
        """Whether the case failed or was blocked, expectedly or not."""
        return self.status in ("fail", "blocked")

    @property
    def outcome(self) -> str:
        """The status, or "expected" for a failed or blocked case that is listed."""
        return "expected" if self.is_fault and self.expected else self.status


class Cause(NamedTuple):
    """Cases that went wrong in the same way.

    Attributes:
        harm: That of each result. It is None for blocked cases.
        results: The results, in the order in which they ran.

    Examples:
        >>> from fdx.conformance import Result, Run
        >>> leak = Result("a", "fail", "", False, "", harm="leak", cause="the deleter never ran")
        >>> (cause,) = Run("mylib", "1.0", [leak, leak._replace(case="b")]).causes
        >>> cause.harm, [result.case for result in cause.results]
        ('leak', ['a', 'b'])
    """

    harm: Harm | None
    results: list[Result]


@dataclass
class Run:
    """The results of `check` for one library.

    Attributes:
        library: The adapter's name.
        version: The library's version.
        results: The result of each case, in the order in which they ran.

    Examples:
        >>> from fdx.conformance import check
        >>> run = check("fdx", cases="consumer.offset")
        >>> run.ok, run.counts["pass"], run.causes
        (True, 5, [])
    """

    library: str
    version: str
    results: list[Result] = field(default_factory=list)

    @property
    def failures(self) -> list[Result]:
        """The unexpected failures, in the order in which they ran."""
        return [result for result in self.results if result.outcome == "fail"]

    @property
    def causes(self) -> list[Cause]:
        """The unexpectedly failed or blocked cases, grouped by cause, the most harmful first."""
        # A side that garbles a plain vector garbles everything else too.
        garbling = {
            _side(result)
            for result in self.results
            if result.case.endswith(".capsule.plain") and result.harm == "values"
        }
        groups: dict[Hashable, Cause] = {}
        for result in self.results:
            if result.is_fault and not result.expected:
                is_consequence = result.harm == "values" and _side(result) in garbling
                key = (_side(result), WRONG_VALUES) if is_consequence else _signature(result)
                groups.setdefault(key, Cause(result.harm, [])).results.append(result)
        return sorted(groups.values(), key=lambda cause: list(_SECTIONS).index(cause.harm))

    @property
    def ok(self) -> bool:
        """Whether no case failed or was blocked, apart from the expected ones."""
        return not self.causes

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each outcome."""
        counted = Counter(result.outcome for result in self.results)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    def to_dict(self) -> dict[str, Any]:
        """The run as plain data, which is what `fdx check --json` prints."""
        causes = [
            {"harm": harm, "cause": results[0].cause, "cases": [r.case for r in results]}
            for harm, results in self.causes
        ]
        head = {"library": self.library, "version": self.version, "ok": self.ok}
        results = [result._asdict() for result in self.results]
        return {**head, "counts": self.counts, "causes": causes, "results": results}


def _side(result: Result) -> str:
    is_import = result.case.startswith(("consumer.", "producer.table.import"))
    return "consumer" if is_import else "producer"


def _signature(result: Result) -> Hashable:
    """What failures with one cause have in common. Numbers in a message vary with the case."""
    words = " ".join(re.findall(r"\b[A-Za-z_]+\b", result.cause))
    if result.harm is None:
        return result.step, words
    if result.harm == "crash" and ":" not in result.cause:
        # A crash without a message tells nothing, so only like cases count as one.
        return result.harm, words, result.step, *result.case.split(".")[:2]
    return result.harm, words, _side(result)


def ranked(runs: Sequence[Run]) -> Iterator[tuple[str, list[tuple[Run, Cause]]]]:
    """The title of each harm that occurs, the worst first, with its causes in all the runs."""
    causes = [(run, cause) for run in runs for cause in run.causes]
    causes.sort(key=lambda pair: ".malformed." in pair[1].results[0].case)  # Valid input first.
    for harm, title in _SECTIONS.items():
        if members := [(run, cause) for run, cause in causes if cause.harm == harm]:
            yield title, members
