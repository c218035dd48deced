"""`fdx abi`: the struct layouts, and how another dlpack.h differs."""

import argparse
import json
from pathlib import Path

from fdx.conformance import header_layout


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("header", nargs="?", type=Path, help="another project's dlpack.h")
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    differences = [] if arguments.header is None else header_layout.compare(arguments.header)
    breaking = sum(difference.breaking for difference in differences)
    if arguments.json:
        record: dict[str, object] = {
            "structs": header_layout.layouts(),
            "constants": header_layout.CONSTANTS,
        }
        if arguments.header is not None:
            record["differences"] = [difference._asdict() for difference in differences]
        print(json.dumps(record, indent=2))
    else:
        print(*header_layout.layout_lines(), *differences, sep="\n")
        if arguments.header is not None:
            print(f"{arguments.header}: differences {len(differences)}, breaking {breaking}")
    return breaking > 0
