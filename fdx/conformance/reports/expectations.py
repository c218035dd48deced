"""The file of expected failures."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from fdx.conformance.adapters import AdapterError
from fdx.conformance.reports.results import Run


class Expectations:
    """Lines of a library and a case, as names or shell-style patterns. `#` starts a comment."""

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
        name = library.lower()
        return any(
            (name == libraries or fnmatchcase(name, libraries)) and fnmatchcase(case, cases)
            for libraries, cases in self._patterns
        )


def expected_lines(runs: Sequence[Run]) -> Iterator[str]:
    """A file that lists each failed or blocked case of these runs, and no other library's."""
    for run in runs:
        for result in run.results:
            if result.is_fault:
                reason = " ".join(result.detail.split())
                yield f"{glob.escape(run.library)} {result.case}  # {reason}\n"
