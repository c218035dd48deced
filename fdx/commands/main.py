"""The `fdx` command."""

import argparse
from collections.abc import Sequence

from fdx.commands import abi, check, devices, doctor, matrix
from fdx.conformance import AdapterError
from fdx.conformance.header_layout import HeaderError
from fdx.errors import ExchangeError

_COMMANDS = {
    "matrix": (matrix, "convert between the installed frameworks"),
    "doctor": (doctor, "show the versions, the GPUs and the state of each shortcut"),
    "devices": (devices, "list the visible GPUs"),
    "check": (check, "run the DLPack conformance suites on libraries"),
    "abi": (abi, "print the struct layouts, or compare a dlpack.h"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fdx", description="Checked, zero-copy tensor exchange.")
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, (module, summary) in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=summary))
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:
        return 1
    except (ExchangeError, AdapterError, HeaderError, OSError) as error:
        parser.exit(2, f"fdx: {error}\n")
