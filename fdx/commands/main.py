"""The `fdx` command."""

import argparse
from collections.abc import Sequence

from fdx.commands import abi, check, devices, doctor, matrix
from fdx.conformance import AdapterError
from fdx.conformance.header_layout import HeaderError
from fdx.errors import ExchangeError
from fdx.kernels.headers import cmake_folder, include_flags

_COMMANDS = {
    "matrix": (matrix, "convert between the installed frameworks"),
    "doctor": (doctor, "show the versions, the GPUs and the state of each shortcut"),
    "devices": (devices, "list the visible GPUs"),
    "check": (check, "run the DLPack conformance suites on libraries"),
    "abi": (abi, "print the struct layouts, or compare a dlpack.h"),
}
_QUESTIONS = {
    "--includes": (include_flags, "print the compiler flags for the headers of fdx and Python"),
    "--cmake-dir": (cmake_folder, "print the folder of the CMake package, for fdx_DIR"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fdx", description="Checked, zero-copy tensor exchange.")
    for option, (answer, summary) in _QUESTIONS.items():
        parser.add_argument(option, action="append_const", const=answer, dest="asked", help=summary)
    commands = parser.add_subparsers(dest="command", metavar="command")
    for name, (module, summary) in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=summary))
    arguments = parser.parse_args(argv)
    if bool(arguments.asked) == bool(arguments.command):
        parser.error(f"give either a command, or {' or '.join(_QUESTIONS)}")
    if arguments.asked:
        print(*(answer() for answer in arguments.asked), sep="\n")
        return 0
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:
        return 1
    except (ExchangeError, AdapterError, HeaderError, OSError) as error:
        parser.exit(2, f"fdx: {error}\n")
