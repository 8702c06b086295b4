"""Tables are padded to a few shapes, and no result shows it."""

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, further, keys
from sklearn.feature_selection import RFE

import jaxmpa
from jaxmpa import Config, CurvedMPAClassifier, MPAClassifier
from jaxmpa._data.padding import Shapes

PAPER = {"learning_rate": 0.01, "max_epochs": 3}
MODELS = {
    "default": (MPAClassifier(), Config()),
    "shared": (MPAClassifier(rule="shared"), Config(rule="shared")),
    "paper": (MPAClassifier(preset="paper", **PAPER), Config.paper(**PAPER)),
    "oriented": (CurvedMPAClassifier(), Config(boundary="oriented")),
}


def unpadded(X, y, config, fit=jax.jit(jaxmpa.fit)):  # noqa: B008
    """Under the caller's own jit, a table keeps its shape."""
    return fit(KEY, X, y, config)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("name", "n", "d"),
    [("default", 70, 5), ("paper", 8, 11)]
    + further(("shared", 70, 5), ("paper", 70, 5), ("oriented", 70, 5), ("default", 8, 11)),
)
def test_an_estimator_trains_what_fit_does_on_the_bare_table(name, n, d):
    (model, config), n_updates = MODELS[name], 0
    for seed in range(8):
        X, y = blobs(n, d, gap=1.0, seed=seed)
        X[:, 1] = np.exp(2 * X[:, 1]) if seed % 2 else 3.0
        bare, points = unpadded(X, y, config), model.fit(X, y).points_[0]
        scores = jaxmpa.decision_function(bare, X) * getattr(bare.boundary, "gain", 1)
        np.testing.assert_allclose(model.decision_function(X), scores, rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(points, bare.points, rtol=1e-6, atol=1e-6)
        assert_same(jaxmpa.fit(KEY, X, y, config), bare, 1e-6)
        n_updates += bare.n_updates
    assert n_updates > 0 or n < d


@pytest.mark.thorough
def test_pairs_of_classes_are_padded_alike_whether_they_are_wide_or_tall(rng):
    y = np.repeat([0, 1, 2], [4, 5, 30])
    X = rng.normal(size=(len(y), 11)) + y[:, None] / 2
    model = MPAClassifier(preset="paper", **PAPER).fit(X, y)
    for pair, coef, points in zip(model.pairs_, model.coef_, model.points_, strict=True):
        own = np.isin(y, pair)
        bare = unpadded(X[own], y[own], Config.paper(**PAPER))
        np.testing.assert_allclose(-coef / np.linalg.norm(coef), bare.plane.normal, atol=1e-4)
        np.testing.assert_allclose(points, bare.points, atol=1e-4)


def test_eliminating_features_one_by_one_takes_few_programs(programs):
    X, y = blobs(120, 30)
    assert RFE(MPAClassifier(), n_features_to_select=5).fit(X, y).estimator_.coef_.shape == (1, 5)
    assert 0 < len(programs) <= 2


def test_near_identical_calls_share_one_program(programs):
    X, y = blobs(200, 14, batch=(12,))
    jaxmpa.fit(KEY, X[0], y[0])
    jaxmpa.fit(KEY, X[0, :190], y[0, :190] > 0)
    jaxmpa.fit(KEY, X[0], y[0] + 0.5, sample_weight=1 + y[0])
    MPAClassifier().fit(X[0, :, :13], np.arange(200) % 3)
    jaxmpa.fit_batch(keys(7), X[0], y[0], Config(alpha=np.arange(7.0)))
    jaxmpa.fit_batch(keys(12), X, y)
    jaxmpa.cross_val_score(KEY, X[0], y[0])
    assert len(programs) == 1


@pytest.mark.parametrize("n_fits", [1, 40, 1000])
def test_padded_shapes_hold_the_table_and_keep_it_wide_or_tall(rng, n_fits):
    for most, fewer in np.exp(rng.uniform(0.7, 9, (1000, 2, 2))).astype(int):
        n, d = np.minimum(most, fewer).tolist()
        if most.min() <= 4096:
            for widen in (True, False):
                rows, columns = Shapes(n_fits, *most.tolist(), widen).of(n, d)
                assert n <= rows
                assert d <= columns if widen else d == columns
                assert (rows < columns) == (n < d)
                assert min(rows, columns) <= 4096
            assert n < d or Shapes(n_fits, n, d, True).of(n, d)[1] < max(2 * d, 17)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused_even_in_a_column_of_weight_zero(bad):
    X, y = blobs(120, 5)
    X[:, 2] = 0
    model = MPAClassifier().fit(X, y)
    X[7, 2] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.predict(X)
