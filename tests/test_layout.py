"""Imports point one way, and the package declares all that it imports."""

import ast
import graphlib
import re
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "jaxmpa").rglob("*.py")
}


def imports(path):
    """Every module that a file imports, inside functions and for types too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


@pytest.mark.parametrize("depth", [2, 3], ids=["packages", "modules"])
def test_there_is_no_import_cycle(depth):
    def part(module):
        return ".".join(module.split(".")[:depth])

    order = graphlib.TopologicalSorter()
    for module, path in MODULES.items():
        order.add(part(module), *{part(m) for m in imports(path) if m in MODULES} - {part(module)})
    assert list(order.static_order())[-1] == "jaxmpa"


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = project["dependencies"] + project["optional-dependencies"]["plot"]
    declared = {re.match(r"[\w-]+", line)[0] for line in required}
    imported = {name.split(".")[0] for path in MODULES.values() for name in imports(path)}
    names = {"sklearn": "scikit-learn", "mpl_toolkits": "matplotlib"}
    assert {names.get(m, m) for m in imported - sys.stdlib_module_names} - declared == {"jaxmpa"}
