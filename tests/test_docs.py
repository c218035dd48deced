"""The manual's examples run, top to bottom within a page, and so do those of the docstrings."""

import dataclasses
import doctest
import enum
import inspect
import re
import runpy

import numpy as np
import pytest
from support import PLACES, ROOT, run_python

import fdx

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = {"numpy", "torch", "jax"}
TOOL = ROOT / "tools" / "docstrings"
if not TOOL.exists():
    pytest.skip("needs tools/, which the sdist leaves out", allow_module_level=True)
PUBLIC = dict(runpy.run_path(TOOL)["public_objects"](fdx))


def blocks(page, gpu):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.S | re.M)
    skipped = ("# Not runnable", *["# Needs a GPU"] * (not gpu))
    return [block for block in found if not block.startswith(skipped)]


def pages():
    for page in PAGES:
        if blocks(page, False):
            yield pytest.param(page, False, id=page.name)
        if blocks(page, True) != blocks(page, False):
            yield pytest.param(page, True, id=f"{page.name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.skipif(not set(PLACES) >= FRAMEWORKS, reason="needs torch and JAX")
@pytest.mark.parametrize(("page", "gpu"), list(pages()))
def test_the_examples_run(page, gpu, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join([*blocks(page, gpu), "print('ran')"]))
    assert run_python(script).endswith("ran")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def is_plain_data(found):
    kinds = (tuple, enum.Enum, Exception)
    return isinstance(found, type) and (issubclass(found, kinds) or dataclasses.is_dataclass(found))


def parameters(function):
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # A compiled function with a default that is not a literal.
        return re.findall(r"[(,] ?(\w+)(?=[=,)])", function.__text_signature__)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_whole(name):
    found = PUBLIC[name]
    text = inspect.cleandoc(found.__doc__ or "")
    assert text and not text.startswith((f"{found.__name__}(", "An enumeration")), "it has none"
    if not is_plain_data(found):
        assert "\nExamples:\n" in text and ">>> " in text
    if not isinstance(found, type):
        entries = re.findall(r"^    \**(\w+): \S", text, flags=re.M)
        assert [parameter for parameter in parameters(found) if parameter not in entries] == []


def examples():
    """Those of each public call and class, and of its methods. Each may use `fdx` and `np`."""
    finder, tests = doctest.DocTestFinder(), {}
    for name, found in PUBLIC.items():
        for test in finder.find(found, name, module=False, globs={"fdx": fdx, "np": np}):
            tests.setdefault(test.docstring, test)  # An object may be public under two names.
    for test in tests.values():
        if test.examples:
            needs_gpu = "import cupy" in test.docstring
            yield pytest.param(test, id=test.name, marks=[pytest.mark.gpu] * needs_gpu)


@pytest.mark.parametrize("test", list(examples()))
def test_the_docstrings_example_runs(test):
    for modules in re.findall(r">>> (?:import|from) (.+?)(?: import .*)?$", test.docstring, re.M):
        for module in modules.split(", "):
            pytest.importorskip(module.split()[0])
    output = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=output.append).failed, "".join(output)


def test_the_stubs_and_the_shared_entries_are_up_to_date():
    run_python(TOOL, "--check")


def test_the_reference_leaves_nothing_out():
    index = (ROOT / "docs" / "reference" / "index.rst").read_text()
    assert set(fdx.__all__) <= set(re.findall(r"^(?:   |\.\. auto\w+:: )(\w+)", index, flags=re.M))
