"""The results as one HTML page, with no script and nothing to fetch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape

from fdx.conformance.reports.results import OUTCOMES, Result, Run, ranked
from fdx.conformance.suites.suite import CASES

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>DLPack conformance</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }
body { margin: 2em }
h2 { margin: 1.4em 0 .4em }
table { border-collapse: collapse; margin: 1em 0 2em }
th, td { padding: .25em .7em; border: 1px solid #8884; text-align: left; vertical-align: top }
thead th { position: sticky; top: 0; background: Canvas }
tbody th { font-weight: normal; white-space: nowrap }
tbody th[colspan] { font-weight: bold; background: #8882 }
small { display: block; font-weight: normal; opacity: .7 }
summary { cursor: pointer; white-space: nowrap }
details > :not(summary) { max-width: 34em; overflow-wrap: anywhere; white-space: pre-wrap }
pre { font-size: 12px }
.cause { max-width: 70em; margin: .35em 0; padding: .35em .7em; border-left: .35em solid }
.cause summary { white-space: normal; overflow-wrap: anywhere }
.cause > :not(summary) { max-width: none }
.cause small { margin-left: 1.2em }
.values, .crash { border-color: #e33; background: #e332 }
.leak, .unchecked { border-color: #f90; background: #f902 }
.form { border-color: #aa3; background: #aa32 }
.cause.blocked { border-color: #48e }
.blocked { background: #48e3 }
.pass { background: #2a43 }
.fail { background: #e336; font-weight: bold }
.fail details > :not(summary) { font-weight: normal }
.expected { background: #f905 }
.unsupported, .skipped { color: #888 }
#only:checked ~ table .clean { display: none }
</style>
<h1>DLPack conformance</h1>
"""
_LEGEND = """<h2>Every case</h2>
<p>Open a cell for its reason. <i>Unsupported</i> is a clean refusal of something optional,
<i>blocked</i> is an error outside the library's DLPack code, <i>expected</i> is a listed failure,
and <i>skipped</i> does not apply to the adapter.</p>
<input type="checkbox" id="only"> <label for="only">Show only failures</label>"""


def render(runs: Sequence[Run]) -> str:
    parts = [*_totals(runs), *_causes(runs), _LEGEND, *_matrix(runs)]
    return _HEAD + "\n".join(parts) + "\n</html>\n"


def _label(run: Run) -> str:
    return f"{escape(run.library)}<small>{escape(run.version)}</small>"


def _totals(runs: Sequence[Run]) -> Iterator[str]:
    yield "<table><thead><tr><th>library<th>causes" + "".join(f"<th>{name}" for name in OUTCOMES)
    yield "<tbody>"
    for run in runs:
        cells = (f'<td class="{name * (count > 0)}">{count}' for name, count in run.counts.items())
        yield f"<tr><th>{_label(run)}<td>{len(run.causes)}{''.join(cells)}"
    yield "</table>"


def _causes(runs: Sequence[Run]) -> Iterator[str]:
    for title, members in ranked(runs):
        yield f"<h2>{escape(title)}</h2>"
        for run, (harm, results) in members:
            first, more = results[0], f" and {len(results) - 1} more" * (len(results) > 1)
            yield (
                f'<details class="cause {harm or "blocked"}"><summary>'
                f"<b>{escape(run.library)}</b>: {escape(first.cause)}"
                f"<small>in {escape(first.step)}; {first.case}{more}</small></summary>"
            )
            lines = (f"<li><b>{result.case}</b>: {escape(result.detail)}" for result in results)
            yield f"<ul>{''.join(lines)}</ul><pre>{escape(first.script)}</pre></details>"


def _matrix(runs: Sequence[Run]) -> Iterator[str]:
    yield "<table><thead><tr><th>case" + "".join(f"<th>{_label(run)}" for run in runs)
    sections = defaultdict(list)
    for row in zip(*(run.results for run in runs), strict=True):
        sections[tuple(row[0].case.split(".")[:2])].append(row)
    for group, section in sections.items():
        yield f"<tbody{_clean([result for row in section for result in row])}>"
        yield f'<tr><th colspan="{len(runs) + 1}">{".".join(group)}'
        for row in section:
            case = CASES[row[0].case]
            name = f'<th title="{escape(case.summary)}">{case.id.split(".", 2)[2]}'
            yield f"<tr{_clean(row)}>{name}{''.join(map(_cell, row))}"
    yield "</table>"


def _clean(results: Sequence[Result]) -> str:
    return "" if any(result.is_fault for result in results) else ' class="clean"'


def _cell(result: Result) -> str:
    text = f"fail: {result.harm}" if result.outcome == "fail" else result.outcome
    if result.detail:
        script = f"<pre>{escape(result.script)}</pre>" if result.script else ""
        text = f"<details><summary>{text}</summary><p>{escape(result.detail)}</p>{script}</details>"
    return f'<td class="{result.outcome}">{text}'
