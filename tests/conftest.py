import os
import re
from collections import Counter

import pytest

# JAX would take most of the GPU before torch and CuPy get any.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytest.register_assert_rewrite("support")

from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    from support import PLACES

    if item.get_closest_marker("gpu") and not {"torch@cuda", "cupy@cuda"} <= set(PLACES):
        pytest.skip("needs a CUDA GPU, with torch and CuPy")


def pytest_terminal_summary(terminalreporter):
    """Say in one line why tests were skipped."""
    counts, missing = Counter(), set()
    for report in terminalreporter.stats.get("skipped", ()):
        module = re.search(r"could not import '(\w+)", report.longrepr[2])
        if "gpu" in getattr(report, "keywords", ()):  # A skipped module has none.
            counts["need a GPU"] += 1
        elif module:
            counts["need a missing package"] += 1
            missing.add(module[1])
        else:
            counts["do not apply here"] += 1
    if counts:
        causes = ", ".join(f"{count} {cause}" for cause, count in counts.most_common())
        packages = f" Missing: {', '.join(sorted(missing))}." * bool(missing)
        terminalreporter.write_line(f"Skipped: {causes}.{packages} Pass -rs for each reason.")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def x64(jax):
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)
