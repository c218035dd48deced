"""The suites as a parametrized pytest function."""

import atexit
import os
from collections.abc import Callable, Sequence
from importlib import import_module

from fdx.conformance.adapters import AdapterError, NoGpuError
from fdx.conformance.reports.results import Expectations
from fdx.conformance.suites import suite
from fdx.conformance.suites.cases import Case
from fdx.conformance.suites.runner import TIMEOUT, Worker


def pytest_suite(
    target: str,
    *,
    cases: str | Sequence[str] = (),
    expected: str | os.PathLike[str] | None = None,
    timeout: float = TIMEOUT,
) -> Callable[..., None]:
    """A test with one parameter for each case. Assign it to a name that starts with test_.

    The arguments are those of `check`. "Unsupported" is a skip, and an expected failure an xfail.
    """
    pytest = import_module("pytest")
    selected, expectations = suite.select(cases), Expectations(expected)
    worker, load_errors = Worker(target, timeout), list[AdapterError]()
    atexit.register(worker.close)

    def test(case: Case) -> None:
        try:
            if not load_errors:
                worker.start()
        except AdapterError as error:
            load_errors.append(error)  # Loading is slow, so it is not tried for each case.
        for problem in load_errors:
            if isinstance(problem, NoGpuError):
                pytest.skip(str(problem))
            pytest.fail(str(problem), pytrace=False)
        result = worker.run(case, expectations)
        if result.outcome == "fail":
            pytest.fail(f"{result.detail}\n\n{result.script}", pytrace=False)
        if result.outcome == "expected":
            pytest.xfail(result.detail)
        if result.outcome != "pass":
            pytest.skip(f"{result.status}: {result.detail}")

    parametrize = pytest.mark.parametrize("case", selected, ids=[case.id for case in selected])
    return parametrize(test)  # type: ignore[no-any-return]
