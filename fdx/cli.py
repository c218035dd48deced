"""The `fdx` command."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from fdx.conformance import AdapterError, matrix
from fdx.conformance.abi import HeaderError
from fdx.conformance.commands import add_abi, add_check
from fdx.core.dtypes import as_dtype
from fdx.core.identity import Extension
from fdx.cuda.devices import devices
from fdx.errors import ExchangeError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fdx", description="Checked, zero-copy tensor exchange.")
    commands = parser.add_subparsers(required=True, metavar="command")
    _add_matrix(commands.add_parser("matrix", help="convert between the installed frameworks"))
    _add_devices(commands.add_parser("devices", help="list the visible GPUs"))
    add_check(commands.add_parser("check", help="run the DLPack conformance suites on libraries"))
    add_abi(commands.add_parser("abi", help="print the struct layouts, or compare a dlpack.h"))
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:
        return 1
    except (ExchangeError, AdapterError, HeaderError, OSError) as error:
        parser.exit(2, f"fdx: {error}\n")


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


def _add_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(run=_run_devices)


def _run_devices(arguments: argparse.Namespace) -> int:
    gpus = devices()
    records = [
        {
            **gpu._asdict(),
            "uuid": str(gpu.uuid),
            "extensions": [str(kind.name).lower() for kind in Extension if kind in gpu.extensions],
            "peers": [peer.ordinal for peer in gpus if gpu.supports(Extension.PEER_COPY, peer)],
        }
        for gpu in gpus
    ]
    if arguments.json:
        print(json.dumps(records, indent=2))
        return 0
    for gpu, record in zip(gpus, records, strict=True):
        memory = f"{gpu.total_memory / 2**30:.1f} GiB"
        print(f"{gpu.device}  {gpu.name}, compute capability {gpu.compute_capability}, {memory}")
        print(f"  {gpu.uuid}")
        for key in ("extensions", "peers"):
            print(f"  {key}: {', '.join(map(str, record[key])) or 'none'}")
    if not gpus:
        print("No CUDA GPU is visible.")
    return 0
