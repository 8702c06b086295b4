"""Data and comparisons for the tests."""

import jax
import numpy as np

KEY = jax.random.key(0)


def keys(count):
    return jax.random.split(KEY, count)


def blobs(n=60, d=3, gap=1.5, seed=0, batch=()):
    """Two Gaussian classes of equal size whose means lie ``gap`` apart."""
    rng = np.random.default_rng(seed)
    y = rng.permuted(np.broadcast_to(np.arange(n) % 2, (*batch, n)), axis=-1)
    return rng.normal(size=(*batch, n, d)) + (y[..., None] - 0.5) * gap / np.sqrt(d), y


def assert_same(a, b, tolerance=1e-4):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for left, right in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert np.shape(left) == np.shape(right)
        np.testing.assert_allclose(left, right, rtol=tolerance, atol=tolerance)
