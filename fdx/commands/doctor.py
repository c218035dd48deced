"""`fdx doctor`: what fdx finds on this machine, and which of its shortcuts are on."""

import argparse
import json
import platform
from contextlib import suppress
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any

from fdx.core.shortcuts import TESTED, verdicts
from fdx.cuda import bindings
from fdx.cuda.gpus import devices
from fdx.errors import CudaError
from fdx.frameworks.registry import REGISTRY


def shortcuts() -> dict[str, str | None]:
    """For each shortcut of an installed library, None if it is on, or else the reason why not."""
    found = {}
    for name in TESTED:
        library = name.partition(" ")[0]
        if find_spec(library):
            try:
                import_module(f"fdx.frameworks.{REGISTRY[library].module}")
                found[name] = verdicts[name]
            except (ImportError, OSError) as error:
                found[name] = f"{library} does not load: {error}"
    return found


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("fdx", "ml_dtypes", "cuda-bindings"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    for name in ("numpy", "torch", "cupy", "jax"):
        with suppress(ImportError, OSError):
            found[name] = str(import_module(name).__version__)
    return found


def _cuda() -> dict[str, Any]:
    found: dict[str, Any] = {"driver": None, "nvrtc": None, "gpus": [], "problem": None}
    with suppress(ImportError, RuntimeError, OSError):
        _, major, minor = import_module("cuda.bindings.nvrtc").nvrtcVersion()
        found["nvrtc"] = f"{major}.{minor}"
    try:
        major, minor = divmod(bindings.call("cuDriverGetVersion") // 10, 100)
        found["driver"] = f"{major}.{minor}"
        found["gpus"] = [f"{gpu.name} ({gpu.compute_capability})" for gpu in devices()]
    except CudaError as error:
        found["problem"] = str(error)
    return found


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    versions, cuda, reasons = _versions(), _cuda(), shortcuts()
    if arguments.json:
        states = {name: {"on": why is None, "reason": why} for name, why in reasons.items()}
        print(json.dumps({"versions": versions, "cuda": cuda, "shortcuts": states}, indent=2))
        return 0
    sections = {
        "Versions": versions,
        "CUDA": {
            "driver": cuda["driver"] or f"none ({cuda['problem']})",
            "NVRTC": cuda["nvrtc"] or "none",
            **{f"cuda:{index}": gpu for index, gpu in enumerate(cuda["gpus"])},
        },
        "Shortcuts": {name: f"off: {why}" if why else "on" for name, why in reasons.items()},
    }
    for title, rows in sections.items():
        print(title, *(f"  {name:<21}{text}" for name, text in rows.items()), sep="\n")
    return 0
