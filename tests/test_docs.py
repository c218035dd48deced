"""Every Python block in the docs runs, top to bottom within its page."""

import re

import pytest
from support import PLACES, ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORKS = {"numpy", "torch", "jax"}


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
