"""The suites as a parametrized pytest function."""

import atexit
import os
from collections.abc import Callable, Sequence
from importlib import import_module

from fdx.conformance.adapters import AdapterError, NoGpuError
from fdx.conformance.reports.expectations import Expectations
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
    """Make a pytest function with one parameter for each conformance case.

    An unsupported case is a skip, and an expected failure is an xfail. A blocked case fails with
    a message that says that the fault is not DLPack's.

    Args:
        target: The adapter, named as for `load_adapter`. It loads when the first case runs.
        cases: Patterns, which may have wildcards. Only the cases whose id contains one are run.
        expected: A file that lists the failures which do not count.
        timeout: The seconds after which a case counts as hung.

    Returns:
        The test. Assign it to a name that starts with `test_`.

    Raises:
        AdapterError: A pattern matches no case, the timeout is not positive, or the file of
            expected failures has a bad line.

    Examples:
        >>> from fdx.conformance import pytest_suite
        >>> test_dlpack = pytest_suite("numpy", cases="producer")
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
        if result.outcome == "blocked":
            pytest.fail(f"not a DLPack fault: {result.detail}\n\n{result.script}", pytrace=False)
        if result.outcome == "expected":
            pytest.xfail(result.detail)
        if result.outcome != "pass":
            pytest.skip(f"{result.status}: {result.detail}")

    parametrize = pytest.mark.parametrize("case", selected, ids=[case.id for case in selected])
    return parametrize(test)  # type: ignore[no-any-return]
