"""The process in which the library under test runs. It reads case ids, and answers in JSON."""

import faulthandler
import gc
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn, TextIO

from fdx.conformance.adapters import Adapter, AdapterError, NoGpuError
from fdx.conformance.loading import load_adapter
from fdx.conformance.suites import steps
from fdx.conformance.suites.suite import CASES
from fdx.conformance.validate.validation import summarize
from fdx.cuda import bindings


def main(target: str) -> NoReturn:
    # Whatever the library prints goes to stderr, and it cannot read our requests.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        adapter = load_adapter(target)
    except Exception as error:
        reason = str(error) if isinstance(error, AdapterError) else summarize(error)
        _say(answers, error=reason, no_gpu=isinstance(error, NoGpuError))
        os._exit(0)
    gc.freeze()  # The cases collect often, and a framework's modules make that slow.

    # Where it is safe, a fork stands in for importing the library again after each failure.
    while _can_fork() and (child := os.fork()):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == 0:
            os._exit(0)
        _say(answers, exit=status)
    _serve(adapter, requests, answers)
    os._exit(0)


def _can_fork() -> bool:
    """Neither a thread nor CUDA survives a fork."""
    return (
        sys.platform == "linux"
        and len(os.listdir("/proc/self/task")) == 1
        and b"libcuda.so" not in Path("/proc/self/maps").read_bytes()
    )


def _serve(adapter: Adapter, requests: TextIO, answers: TextIO) -> None:
    no_gpu = adapter.device == "cuda" and not bindings.driver_installed()
    _say(answers, pid=os.getpid(), name=adapter.name, version=str(adapter.version), no_gpu=no_gpu)
    steps.listeners.append(lambda step: _say(answers, reached=step))
    for line in requests:
        _say(answers, verdict=CASES[line.strip()].run(adapter))


def _say(answers: TextIO, **message: Any) -> None:
    print(json.dumps(message), file=answers, flush=True)
