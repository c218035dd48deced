"""The shape of the source: a folder imports only from those before it, and names are not reused."""

import ast
import re
from collections import Counter

from support import ROOT

PACKAGE = ROOT / "fdx"
LAYERS = [
    *("errors", "abi", "core", "host", "cuda", "capability", "frameworks", "exchange"),
    *("formats", "kernels", "tree", "functions", "sharing", "conformance", "commands"),
]
SOURCES = [path for path in PACKAGE.glob("*/**/*") if path.suffix in (".py", ".pyx", ".pxd")]


def imported_layers(path):
    """Also those that import_module names."""
    text = path.read_text()
    if path.suffix == ".py":  # What only a type checker sees does not count.
        tree = ast.parse(text)
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
        text = ast.unparse(tree)
    found = re.findall(r"^\s*(?:from|c?import) fdx\.(\w+)", text, flags=re.M)
    found += re.findall(r"import_module\(f?['\"]fdx\.(\w+)", text)
    for names in re.findall(r"^\s*from fdx c?import (.+)", text, flags=re.M):
        found += names.split(", ")
    return set(found)


def test_imports_run_one_way():
    backward = {}
    for path in SOURCES:
        allowed = LAYERS[: LAYERS.index(path.relative_to(PACKAGE).parts[0]) + 1]
        if later := imported_layers(path) - set(allowed):
            backward[str(path)] = later
    assert len(SOURCES) > 100 and backward == {}


def test_calls_to_later_layers_come_from_few_places():
    callers = {path.stem for path in SOURCES if "fdx.core.later" in path.read_text()}
    assert callers == {"attachment", "capi", "device", "snapshots", "streams", "tensor"}


def test_a_module_name_means_one_thing():
    """These have the same role wherever they stand."""
    roles = {"__init__", "errors", "framework"}
    names = Counter(path.stem for path in SOURCES if path.suffix != ".pxd")
    assert {name for name, count in names.items() if count > 1} == roles
