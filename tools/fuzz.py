"""Feed fdx seeded random inputs. A crash, a hang, or an error that is not a refusal is a finding.

Run it as `tools/sanitize python tools/fuzz.py`, so that a stray read is a crash too. Needs Linux.
"""

import argparse
import mmap
import multiprocessing
import signal
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGETS = ("capsules", "formats", "stored")
BATCH = 2000  # Inputs for one process, since a SyntheticProducer is never freed.
processes = multiprocessing.get_context("fork")


class Campaign:
    """One target. Input N depends on N alone, so that its number is enough to repeat it."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        self.try_input = import_module(f"fuzzing.{name}").try_input
        self.number: Any = processes.RawValue("q", options.first)
        self.accepted: Any = processes.RawValue("q", 0)
        self.findings = 0

    def run_batch(self, deadline: float) -> None:
        for _ in range(BATCH):
            # These signals end the process, also within C. A busy machine stretches only the clock.
            signal.setitimer(signal.ITIMER_PROF, self.options.input_seconds)
            signal.setitimer(signal.ITIMER_REAL, 20 * self.options.input_seconds)
            try:
                self.accepted.value += self.try_input(Random(self.number.value))
            except Exception:
                sys.exit(traceback.format_exc())
            self.number.value += 1
            if time.monotonic() > deadline:
                return

    def watch(self, worker: Any) -> str | None:
        """Wait for the worker, and say what ended it early."""
        while worker.exitcode is None:
            pages = int(Path(f"/proc/{worker.pid}/statm").read_text().split()[1])
            if pages * mmap.PAGESIZE > self.options.megabytes << 20:
                worker.kill()
                worker.join()
                return "passed the memory limit"
            worker.join(0.05)
        if worker.exitcode in (-signal.SIGPROF, -signal.SIGALRM):
            return "passed the time limit"
        return f"failed with status {worker.exitcode}" if worker.exitcode else None

    def run(self) -> None:
        deadline = time.monotonic() + self.options.seconds
        while True:
            worker = processes.Process(target=self.run_batch, args=(deadline,))
            worker.start()
            if failure := self.watch(worker):
                print(f"{self.name}: input {self.number.value} {failure}", flush=True)
                self.findings += 1
                self.number.value += 1
            if time.monotonic() > deadline:
                break
        print(
            f"{self.name}: {self.number.value - self.options.first} inputs, "
            f"{self.accepted.value} accepted, {self.findings} findings"
        )
        sys.exit(bool(self.findings))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: all at once")
    parser.add_argument("--seconds", type=float, default=600, help="0 runs one input")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--input-seconds", type=float, default=5, help="CPU time for one input")
    parser.add_argument("--megabytes", type=int, default=2048, help="the limit for one process")
    options = parser.parse_args()
    sys.path += [str(ROOT), str(ROOT / "tests")]  # Last, so that an installed fdx wins.
    for name in ("ml_dtypes", "fdx.formats", "fdx.sharing", "fdx.conformance.validate.validation"):
        import_module(name)  # Or each batch would import it again.
    campaigns = [Campaign(name, options) for name in options.target or TARGETS]
    supervisors = [processes.Process(target=campaign.run) for campaign in campaigns]
    for supervisor in supervisors:
        supervisor.start()
    for supervisor in supervisors:
        supervisor.join()
    return any(supervisor.exitcode for supervisor in supervisors)


if __name__ == "__main__":
    sys.exit(main())
