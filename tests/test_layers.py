"""A folder imports only from those before it."""

import ast
import re

from support import ROOT

LAYERS = [
    *("errors", "abi", "core", "cuda", "capability", "frameworks", "exchange"),
    *("formats", "sharing", "conformance", "cli"),
]


def imported_layers(path):
    text = path.read_text()
    if path.suffix == ".py":  # What only a type checker sees does not count.
        tree = ast.parse(text)
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
        text = ast.unparse(tree)
    found = re.findall(r"^\s*(?:from|c?import) fdx\.(\w+)", text, flags=re.M)
    for names in re.findall(r"^\s*from fdx c?import (.+)", text, flags=re.M):
        found += names.split(", ")
    return set(found)


def test_imports_run_one_way():
    package, backward = ROOT / "fdx", {}
    paths = [path for path in package.glob("*/**/*") if path.suffix in (".py", ".pyx", ".pxd")]
    for path in paths:
        allowed = LAYERS[: LAYERS.index(path.relative_to(package).parts[0]) + 1]
        if later := imported_layers(path) - set(allowed):
            backward[str(path)] = later
    assert len(paths) > 100 and backward == {}
