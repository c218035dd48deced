"""The `fdx` command."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from fdx.conformance import matrix
from fdx.core.dtypes import as_dtype
from fdx.errors import ExchangeError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fdx", description="Checked, zero-copy tensor exchange.")
    commands = parser.add_subparsers(required=True, metavar="command")
    _add_matrix(commands.add_parser("matrix", help="convert between the installed frameworks"))
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except ExchangeError as error:
        parser.exit(2, f"fdx: {error}\n")
    except BrokenPipeError:
        return 1


def _add_matrix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", action="append", help="only this dtype; may be repeated")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(run=_run_matrix)


def _run_matrix(arguments: argparse.Namespace) -> int:
    dtypes = [as_dtype(name).name for name in arguments.dtype or matrix.DTYPES]
    cells = list(matrix.survey(dtypes))
    if arguments.json:
        print(json.dumps([asdict(cell) for cell in cells], indent=2))
    else:
        print(*matrix.report(cells), sep="\n")
    return any(cell.outcome == "WRONG" for cell in cells)
