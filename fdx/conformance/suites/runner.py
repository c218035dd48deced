"""Running cases in a worker process, so that a crash or a hang is one failed case."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import IO, Any

from fdx.conformance.adapters import AdapterError, NoGpuError
from fdx.conformance.reports.expectations import Expectations
from fdx.conformance.reports.results import Result, Run
from fdx.conformance.suites import suite
from fdx.conformance.suites.cases import Case
from fdx.conformance.suites.steps import SETTING_UP, Step
from fdx.conformance.suites.verdicts import Verdict

TIMEOUT = 20.0
_LOAD_SECONDS = 300.0
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; del sys.argv[2:]; "
    "from fdx.conformance.suites.worker import main; main(sys.argv.pop())"
)
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
# An uncaught exception, or a fatal line of glog or Abseil.
_CPP_MESSAGE = re.compile(r"^(?:\s*what\(\):|F\d{4} [^\]\n]*\])(.+)", re.MULTILINE)
_ENVIRONMENT = {
    "PYTHONMALLOC": "debug",  # Freeing without the GIL aborts, where it would corrupt by chance.
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's idle threads would rule out a fork.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


def check(
    target: str,
    *,
    cases: str | Sequence[str] = (),
    expected: str | os.PathLike[str] | None = None,
    timeout: float = TIMEOUT,
    progress: Callable[[Run, int], object] | None = None,
) -> Run:
    """Run the conformance cases on a library, in a process of its own.

    Args:
        target: The adapter, named as for `load_adapter`.
        cases: Patterns, which may have wildcards. Only the cases whose id contains one are run.
        expected: A file that lists the failures which do not count.
        timeout: The seconds after which a case counts as hung.
        progress: Called after each case, with the run so far and the number of cases.

    Returns:
        The result of each case. A crash or a hang of the library is one failed case.

    Raises:
        AdapterError: The adapter does not load, a pattern matches no case, the timeout is not
            positive, or the file of expected failures has a bad line.
        OSError: The file of expected failures cannot be read.

    Examples:
        >>> from fdx.conformance import check
        >>> run = check("numpy", cases="capsule.plain")
        >>> [(result.case, result.outcome) for result in run.results]
        [('producer.capsule.plain', 'pass'), ('consumer.capsule.plain', 'pass')]
    """
    selected, expectations = suite.select(cases), Expectations(expected)
    with closing(Worker(target, timeout)) as worker:
        worker.start()
        run = Run(worker.name, worker.version)
        for case in selected:
            run.results.append(worker.run(case, expectations))
            if progress is not None:
                progress(run, len(selected))
    return run


class Worker:
    """A process for one library. It is replaced after a failure that may have corrupted it."""

    def __init__(self, target: str, timeout: float = TIMEOUT) -> None:
        if not 0 < timeout <= threading.TIMEOUT_MAX:
            raise AdapterError(f"the timeout is {timeout}; it must be a positive number of seconds")
        self.target, self.timeout = target, timeout
        self.name = self.version = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._server: int | None = None  # The id of the process that runs the cases.

    def start(self) -> None:
        if self._server is not None:
            return
        if self._process is None:
            self._spawn()
        greeting = self._receive(_LOAD_SECONDS)
        self._server = greeting.get("pid")
        if self._server is None and not greeting.get("no_gpu"):
            reason = greeting.get("error") or f"loading it {self._ending(greeting, _LOAD_SECONDS)}"
            self.close()
            raise AdapterError(f"cannot check {self.target}: {reason}")
        if greeting["no_gpu"]:
            self.close()
            raise NoGpuError(f"{self.target} needs a CUDA GPU, and none is visible")
        self.name, self.version = greeting["name"], greeting["version"]

    def run(self, case: Case, expectations: Expectations) -> Result:
        self.start()
        assert self._process is not None and self._process.stdin is not None
        self._log.seek(0)  # The worker shares this position.
        self._log.truncate()
        with suppress(BrokenPipeError):  # Then its exit is the next message.
            self._process.stdin.write(f"{case.id}\n".encode())
        step, deadline = SETTING_UP, time.monotonic() + self.timeout
        while "reached" in (answer := self._receive(max(deadline - time.monotonic(), 0))):
            step = Step(*answer["reached"])
        if "verdict" in answer:
            verdict = Verdict(*answer["verdict"])
        else:
            verdict = Verdict.of_fault(step, "crash", self._ending(answer, self.timeout))
        if "verdict" not in answer or verdict.harm not in (None, "leak", "form"):
            self._retire(answer)
        status, detail, step_name, harm, cause = verdict
        script = case.script(self.target) if cause else ""
        listed = expectations.covers(self.name, case.id)
        return Result(case.id, status, detail, listed, script, step_name, harm, cause)

    def close(self) -> None:
        if self._process is None:
            return
        self._kill_server()
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._log.close()
        self._process = None

    def _spawn(self) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # The current folder comes last: a source tree there must not hide the built library.
        search_path = [os.path.abspath(entry) for entry in [*sys.path, "."]]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, self.target, *search_path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_ENVIRONMENT, **os.environ},
        )
        self._messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._process, self._messages), daemon=True).start()

    def _receive(self, seconds: float) -> dict[str, Any]:
        """The next message, which is empty after a hang."""
        try:
            return self._messages.get(timeout=seconds)
        except queue.Empty:
            return {}

    def _kill_server(self) -> None:
        if self._server is not None:
            with suppress(ProcessLookupError):
                os.kill(self._server, _KILL)
        self._server = None

    def _retire(self, message: dict[str, Any]) -> None:
        if "exit" not in message:
            self._kill_server()
            while "exit" not in (message := self._receive(self.timeout)) and message:
                pass  # An answer that came just too late.
        self._server = None
        if not message or "last" in message:
            self.close()

    def _ending(self, message: dict[str, Any], seconds: float) -> str:
        if "exit" not in message:
            return f"hung for {seconds:g} s"
        status = message["exit"]
        names = {-number: number.name for number in signal.Signals}
        ending = f"crashed with {names[status]}" if status in names else f"exited with {status}"
        # Any other signal comes without warning, so what was printed says nothing of its cause.
        return ending + (_last_words(self._log) if status >= 0 or status == -signal.SIGABRT else "")


def _relay(process: subprocess.Popen[bytes], messages: queue.SimpleQueue[dict[str, Any]]) -> None:
    assert process.stdout is not None
    with process.stdout:
        for line in process.stdout:
            with suppress(ValueError):  # Start-up code may print before the worker redirects it.
                message = json.loads(line)
                if isinstance(message, dict):
                    messages.put(message)
    messages.put({"exit": process.wait(), "last": True})


def _last_words(log: IO[bytes]) -> str:
    """The line that says most about a crash: C++'s message, Python's, or else the last one."""
    log.seek(max(log.seek(0, os.SEEK_END) - (1 << 16), 0))
    before, fatal, after = log.read().decode(errors="replace").partition("Fatal Python error: ")
    lines = [line.strip() for line in before.splitlines() if line.strip()]
    cause = after.partition("\n")[0]
    telling = _CPP_MESSAGE.findall(before)
    telling += [cause] * (":" in cause) + lines[-1:] * (not fatal or cause == "Aborted")
    return f": {telling[0].strip()[:300]}" if telling else ""
