"""Derivatives through training equal finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config

pytestmark = pytest.mark.thorough

X, Y = blobs(30, 3, gap=1.0)
WEIGHT = np.where(np.arange(30) == 4, 0, np.random.default_rng(0).uniform(0.5, 2, 30))


def loss(fit):
    return jnp.tanh(jaxmpa.decision_function(fit, X[:9])).sum()


def assert_matches_differences(function, arguments, gradient):
    """Along a random direction in each leaf; a weight of 0 stays 0."""
    leaves, structure = jax.tree.flatten(arguments)
    rng, found = np.random.default_rng(1), []
    for i, slope in enumerate(jax.tree.leaves(gradient)):
        step = 1e-7 * rng.normal(size=np.shape(leaves[i])) * (leaves[i] != 0)
        ends = [[*leaves[:i], leaves[i] + s * step, *leaves[i + 1 :]] for s in (1, -1)]
        up, down = (function(*structure.unflatten(end)) for end in ends)
        assert np.isfinite(slope).all()
        found.append(float((up - down) / 2e-7))
        assert np.sum(np.asarray(slope) * step) / 1e-7 == pytest.approx(found[-1], 1e-4, 1e-6)
    assert np.count_nonzero(np.abs(found) > 1e-5) >= 4


@pytest.mark.parametrize(
    ("config", "own_start"),
    [
        (Config(max_epochs=3, keep="last"), False),
        (Config.paper(learning_rate=0.05, max_epochs=3), True),
        (Config(rule="shared", max_epochs=3, shrinkage=0.2, learning_rate=1.0), True),
        (Config(boundary="oriented", n_points=4, max_epochs=2, keep="last"), False),
    ],
    ids=["default", "paper", "shared", "oriented"],
)
def test_reverse_mode_through_fit(x64, rng, config, own_start):
    def function(X, weight, points, config):
        return loss(jaxmpa.fit(KEY, X, Y, config, sample_weight=weight, initial_points=points))

    rows = np.where(WEIGHT[:, None] > 0, X, 7.0)
    arguments = rows, WEIGHT, rng.normal(size=(3, 3)) if own_start else None, config
    value, gradient = jax.value_and_grad(function, (0, 1, 2, 3))(*arguments)
    assert_same(value, function(*arguments), 1e-9)
    assert_matches_differences(function, arguments, gradient)


def test_reverse_mode_through_epochs(x64):
    def function(X, weight, config):
        state = jaxmpa.init(KEY, X, Y, config, sample_weight=weight)
        return loss(jaxmpa.train_epoch(jaxmpa.train_epoch(state)).result())

    arguments = X, WEIGHT, Config(keep="last")
    gradient = jax.jit(jax.grad(function, (0, 1, 2)))(*arguments)
    assert_matches_differences(jax.jit(function), arguments, gradient)


@pytest.mark.oldest
def test_both_jacobians_under_vmap_on_wide_and_constant_data(x64):
    wide, y = blobs(6, 9)
    wide[:, 0] = 1

    def normal(rate, key):
        return jaxmpa.fit(key, wide, y, Config(learning_rate=rate, keep="last", margin=50.0)).points

    def normals(rate):
        return jax.vmap(normal, (None, 0))(rate, keys(2))

    expected = (normals(0.01 + 1e-7) - normals(0.01 - 1e-7)) / 2e-7
    assert np.abs(expected).max() > 1e-2
    assert_same(jax.jacfwd(normals)(0.01), expected)
    assert_same(jax.jacrev(normals)(0.01), expected)
