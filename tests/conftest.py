import jax
import numpy as np
import pytest

import jaxmpa


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def sweep():
    return jaxmpa.datasets.blobs_sweep()


@pytest.fixture
def traces(monkeypatch):
    """A list that grows by one whenever a fit is traced for compilation."""
    seen, arrange = [], jaxmpa._fit.problem.arrange
    monkeypatch.setattr(jaxmpa._fit.problem, "arrange", lambda *a: seen.append(1) or arrange(*a))
    return seen


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
