"""Every Python block of the manual runs, as does every example in a docstring."""

import dataclasses
import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import jaxmpa

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def case(page):
    large_batches = page.stem in ("many-fits", "decoding")
    marks = [pytest.mark.optimised] * large_batches
    marks += [pytest.mark.thorough] * (page.stem not in ("README", "quickstart"))
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(map(case, filter(blocks, PAGES))))
def test_the_code_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    assert "jaxmpa" in namespace


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(jaxmpa.__path__, "jaxmpa.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    for name in jaxmpa.estimators.__all__:  # which give jaxmpa itself as their module
        tests = doctest.DocTestFinder().find(
            getattr(jaxmpa, name), globs={name: getattr(jaxmpa, name)}
        )
        results += map(doctest.DocTestRunner().run, tests)
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_the_reference_covers_every_public_name_and_setting():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = [*jaxmpa.__all__, *jaxmpa.Status.__members__]
    names += [field.name for field in dataclasses.fields(jaxmpa.Config)]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []
    rules = (ROOT / "docs" / "own-rules.md").read_text("utf-8")
    assert [name for name in jaxmpa.rules.__all__ if f"`{name}`" not in rules] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_importing_changes_no_option_and_touches_no_device():
    check = """
import os, sys, jax, jax._src.xla_bridge as bridge
options, environment = dict(jax.config.values), dict(os.environ)
import jaxmpa
assert options.items() <= jax.config.values.items() and environment == dict(os.environ)
assert not bridge.backends_are_initialized()
assert not {"sklearn", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0
