import gc
import os
import tempfile

import jax
import numpy as np
import pytest

import jaxmpa
from jaxmpa._backend import calls, compiler
from jaxmpa._batch import batch
from jaxmpa._fit.program import solve_chunk

gc.set_threshold(100_000)  # tracing makes objects by the million
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_disable_most_optimizations", True)  # our own programs override it
OPTIMISED = dict(compiler.OPTIONS)
compiler.OPTIONS["xla_backend_optimization_level"] = 0


def pytest_configure(config):
    """Unless one is named, a temporary folder of programs, which the workers inherit."""
    if "JAXMPA_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAXMPA_CACHE_DIR"] = folder.name


@pytest.fixture(autouse=True)
def optimisation(request, monkeypatch):
    """Tests spend most of their time in LLVM, so only those marked ``optimised`` get all of it."""
    if request.node.get_closest_marker("optimised"):
        for name, value in OPTIMISED.items():
            monkeypatch.setitem(compiler.OPTIONS, name, value)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def sweep():
    return jaxmpa.datasets.blobs_sweep()


@pytest.fixture
def uncached(monkeypatch):
    """Training is compiled anew, as a test needs if it has patched the code that is traced."""
    monkeypatch.setenv("JAXMPA_CACHE_DIR", "")
    monkeypatch.setattr(batch, "_solve", calls.program(solve_chunk))


@pytest.fixture
def programs(monkeypatch):
    """The distinct training programs that are called, whether or not they were compiled before."""
    seen, solve = set(), batch._solve

    def noted(chunk, **static):
        leaves, structure = jax.tree.flatten(chunk)
        seen.add((structure, *((a.shape, a.dtype) for a in leaves), *static.items()))
        return solve(chunk, **static)

    monkeypatch.setattr(batch, "_solve", noted)
    return seen


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
