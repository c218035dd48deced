"""`fdx check`: the conformance suites, run on libraries."""

import argparse
import json
import sys
from pathlib import Path

from fdx.conformance import built_in
from fdx.conformance.adapters import AdapterError, NoGpuError
from fdx.conformance.reports import expectations, page, terminal
from fdx.conformance.reports.results import Run
from fdx.conformance.suites import runner, suite

_LINE = 60  # Cases to a line of progress.
_MARKS = {
    "pass": ".",
    "fail": "F",
    "blocked": "B",
    "expected": "x",
    "unsupported": "u",
    "skipped": "s",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "libraries",
        nargs="*",
        metavar="LIBRARY",
        help=f"{', '.join(built_in.PLACES)}; any other module that has from_dlpack; "
        "package.module:adapter or file.py:adapter",
    )
    add("-k", "--case", action="append", default=[], help="only the cases whose id contains this")
    add("--list", action="store_true", help="list the cases, and run nothing")
    add("--json", action="store_true", help="print a JSON list in place of the summary")
    add("--html", type=Path, metavar="FILE", help="write the matrix as one page")
    add("--expected", type=Path, metavar="FILE", help="failures that do not count")
    add("--write-expected", type=Path, metavar="FILE", help="list every failure in this file")
    add("--timeout", type=float, default=runner.TIMEOUT, metavar="SECONDS", help="for each case")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    cases = suite.select(arguments.case)
    if arguments.list:
        print(*(f"{case.id:<42}{case.summary}" for case in cases), sep="\n")
        return 0
    if not arguments.libraries:
        raise AdapterError("name a library, as in `fdx check numpy torch`")
    for path in (arguments.html, arguments.write_expected):
        if path is not None and (path.is_dir() or not path.parent.is_dir()):
            raise AdapterError(f"cannot write {path}; name a file in a folder that exists")
    # A bad file is one error, not one for each library.
    expectations.Expectations(arguments.expected)

    runs, unloadable = [], False
    for target in dict.fromkeys(arguments.libraries):
        try:
            runs.append(
                runner.check(
                    target,
                    cases=arguments.case,
                    expected=arguments.expected,
                    timeout=arguments.timeout,
                    progress=_show_progress,
                )
            )
        except NoGpuError as reason:
            print(f"fdx: skipped: {reason}", file=sys.stderr)
        except AdapterError as error:
            print(f"fdx: {error}", file=sys.stderr)
            unloadable = True
    if not runs:
        return 2
    if arguments.html:
        arguments.html.write_text(page.render(runs), "utf-8", errors="replace")
    if arguments.write_expected:
        lines = "".join(expectations.expected_lines(runs))
        arguments.write_expected.write_text(lines, "utf-8", errors="replace")
    if arguments.json:
        print(json.dumps([run.to_dict() for run in runs], indent=2))
    else:
        print("", *terminal.summary(runs), sep="\n")
    if not unloadable and any(run.failures for run in runs):
        return 1
    return 2 if unloadable or not all(run.ok for run in runs) else 0


def _show_progress(run: Run, total: int) -> None:
    done = len(run.results)
    text = _MARKS[run.results[-1].outcome]
    if done % _LINE == 1:
        text = f"{run.library:<12} {text}"
    if done % _LINE == 0 or done == total:
        text += f"{' ' * (-done % _LINE)} {done}/{total}\n"
    print(text, end="", file=sys.stderr, flush=True)
