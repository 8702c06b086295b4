"""Large float64 tables are scored where they lie, with the results that a copy would give."""

import tracemalloc

import jax
import numpy as np
import pytest
from common import KEY, blobs

import jaxmpa

N = 30_000


@pytest.fixture(scope="module")
def far_fit():
    """A fit 100,000 from zero, whose last column is constant and so has weight 0."""
    X, y = blobs()
    X[:, 2] = 1
    return jaxmpa.fit(KEY, (X + 1e5).astype(np.float32), 2 + 3 * y)


def table(order="C"):
    X, y = blobs(N, seed=1)
    return np.array((X + 1e5).astype(np.float32), float, order=order), 2 + 3 * y


@pytest.mark.parametrize("order", ["C", "F"])
def test_float64_is_scored_as_float32_is_and_stays_precise_far_from_zero(far_fit, order):
    X, y = table(order)
    origin, normal, shift = (
        np.asarray(getattr(far_fit.boundary, name), float) for name in ("origin", "normal", "shift")
    )
    exact = (X - origin) @ normal + shift
    for rows in (X, X.astype(np.float32)):
        scores = jaxmpa.decision_function(far_fit, rows)
        assert isinstance(scores, jax.Array)
        assert scores.dtype == np.float32
        np.testing.assert_allclose(scores, exact, atol=2e-6)
    labels = np.where(exact > 0, 5, 2)
    np.testing.assert_array_equal(jaxmpa.predict(far_fit, X), labels)
    assert float(jaxmpa.accuracy(far_fit, X, y)) == pytest.approx((labels == y).mean())


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_row_that_is_not_finite_is_noticed_even_in_a_column_of_weight_zero(far_fit, order):
    X, y = table(order)
    X[[0, 77, 5000, -1], [0, 2, 2, 1]] = np.inf, np.nan, -np.inf, 1e300
    undefined = np.isnan(jaxmpa.decision_function(far_fit, X))
    assert np.flatnonzero(undefined).tolist() == [0, 77, 5000, N - 1]
    assert np.isnan(jaxmpa.accuracy(far_fit, X, y))
    assert np.isfinite(jaxmpa.accuracy(far_fit, X, y, sample_weight=~undefined))
    with pytest.raises(ValueError, match="NaN or infinity"):
        jaxmpa.predict(far_fit, X)


def test_each_fit_of_a_batch_scores_its_own_table_and_a_failed_one_gives_nan(far_fit):
    X, _ = table()
    fits = jax.tree.map(lambda leaf: np.stack([leaf] * 3), far_fit)
    fits.boundary.normal[1] *= -1
    fits.boundary.normal[2] = np.nan
    tables = np.stack([X, X[::-1], X])
    scores = np.asarray(jaxmpa.decision_function(fits, tables))
    expected = jaxmpa.decision_function(fits, tables.astype(np.float32))
    np.testing.assert_allclose(scores, expected, atol=2e-6)
    assert np.isnan(scores).any(1).tolist() == [False, False, True]


def test_the_table_is_not_copied():
    plane = jaxmpa.boundaries.Hyperplane(
        *(np.ones(s, np.float32) for s in (40, (1, 40), 40, (), ()))
    )
    fit = jaxmpa.Fit(plane, np.arange(2, dtype=np.int32), *np.zeros(3, np.int8))
    X = np.ones((N, 40))
    jaxmpa.predict(fit, X)
    tracemalloc.start()
    jaxmpa.predict(fit, X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.nbytes / 10
