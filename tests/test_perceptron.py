import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys
from sklearn.linear_model import Perceptron

import jaxmpa
from jaxmpa import Config, perceptron


def test_the_walk_through():
    X, y = np.array([[1, 3], [3, 2], [4, 1]]), np.array([1, -1, -1])
    config = Config.perceptron(history="update", max_epochs=5)
    fit = perceptron.fit(KEY, X, y, config, initial_weights=[2, -1, 1])
    weights = np.asarray(fit.history.weights)[:3]
    assert weights.tolist() == [[2, -1, 1], [1, -4, -1], [2, -3, 2]]
    products = weights[:, :1] + weights[:, 1:] @ X.T
    assert products.tolist() == [[4, 1, -1], [-6, -13, -16], [5, -3, -8]]
    assert jaxmpa.decision_function(fit, X).tolist() == [5, -3, -8]
    assert fit.history.row[:4].tolist() == [-1, 1, 0, -1]
    assert fit.history.errors[:4].tolist() == [1, 1, 0, 0]
    assert (fit.n_updates, fit.n_epochs) == (2, 3)


@pytest.mark.parametrize("engine", ["seek", "lanes"])
@pytest.mark.parametrize("shape", [(30, 4), (5, 9)])
def test_the_weights_are_scikit_learns(rng, engine, shape):
    X = rng.integers(-9, 10, (20, *shape))
    y = rng.permuted(np.tile(np.arange(shape[0]) % 2, (20, 1)), axis=1)
    fits = perceptron.fit_batch(keys(20), X, y, Config.perceptron(max_epochs=7), engine=engine)
    for weights, rows, labels in zip(fits.weights.tolist(), X, y, strict=True):
        peer = Perceptron(shuffle=False, max_iter=7, tol=None).fit(rows, labels)
        assert weights == [*peer.intercept_, *peer.coef_[0]]


def test_initial_weights_are_in_the_callers_units_in_any_frame():
    X, y = blobs()
    config = Config.perceptron(frame="whitened", max_epochs=0)
    fit = perceptron.fit(KEY, 5 * X + 2, y, config, initial_weights=[1, 2, 3, 4])
    assert_same(fit.weights, np.array([1, 2, 3, 4]), 1e-3)
    assert_same(np.append(*fit.plane), np.array([2, 3, 4, 1]) / np.sqrt(29), 1e-3)


def test_refusals():
    X, y = blobs()
    with pytest.raises(ValueError, match="NaN"):
        perceptron.fit(KEY, X * np.nan, y)
    with pytest.raises(ValueError, match=r"4\), not \(3,\)"):
        perceptron.fit(KEY, X, y, initial_weights=[1, 2, 3])
    with pytest.raises(ValueError, match="Config.perceptron"):
        perceptron.fit(KEY, X, y, Config())
    with pytest.raises(AttributeError, match="no points"):
        _ = perceptron.fit(KEY, X, y).points
