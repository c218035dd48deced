"""One target under libFuzzer. tools/fuzz.py runs this: TARGET SECONDS [libFuzzer's arguments]."""

import os
import signal
import sys
import time
from importlib import import_module

import atheris

from fuzzing.choices import Choices

INPUT_SECONDS = 5  # Of CPU time. libFuzzer's own limit reads the clock, which a busy machine fools.
LAZY_MODULES = ["formats", "sharing", "capability", "conformance.validate.validation"]

target, seconds, *arguments = sys.argv[1:]
with atheris.instrument_imports(include=["fdx"], enable_loader_override=False):
    for name in LAZY_MODULES:
        import_module(f"fdx.{name}")
try_input = import_module(f"fuzzing.{target}").try_input
end = time.process_time() + float(seconds)


def run(data: bytes) -> None:
    start = time.process_time()
    try_input(Choices(data))
    now = time.process_time()
    assert now - start < INPUT_SECONDS, f"this input took {now - start:.0f} s of CPU time"
    if now > end:
        os.kill(os.getpid(), signal.SIGUSR1)  # libFuzzer prints its totals, and ends.


atheris.Setup([target, *arguments], run)
atheris.Fuzz()
