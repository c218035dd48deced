"""`fdx devices`: the visible GPUs."""

import argparse
import json

from fdx.core.identity import Extension
from fdx.cuda.gpus import devices


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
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
