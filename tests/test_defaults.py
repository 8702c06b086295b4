"""``Config()`` gives a good classifier on raw data."""

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, further, keys
from sklearn.covariance import OAS
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import jaxmpa
from jaxmpa import Config

RULES = pytest.mark.parametrize("rule", ["paper", "shared"])
MOSTLY_PAPER = pytest.mark.parametrize("rule", ["paper", *further("shared")])


def deviations(X, y):
    """Within the classes, with four rows' worth of the overall ones."""
    means = np.stack([X[y == 0].mean(0), X[y == 1].mean(0)])
    within, n = (X - means[y]).var(0), len(y)
    return np.sqrt(((n - 2) * within + 4 * (within + means.var(0))) / (n + 2))


def discriminant(X, y, shrinkage):
    """Its weights for the log odds of new rows, and its centre, by a plain inverse."""
    means = np.stack([X[y == 0].mean(0), X[y == 1].mean(0)])
    scale = deviations(X, y)
    S, delta = np.cov((X - means[y]) / scale, rowvar=False, bias=True), np.diff(means, axis=0)[0]
    H = np.linalg.inv((1 - shrinkage) * S + (shrinkage + 1e-4) * np.eye(len(S)))
    w = H @ (delta / scale)
    unused = 1 - (1 - shrinkage) * np.trace(S @ H) / (len(y) - 2)
    expected = w @ (delta / scale) - (1 / np.bincount(y)).sum() * np.trace(S @ H) / unused
    variance = w @ S @ w / unused**2
    return w / scale * expected / variance, means.mean(0)


@pytest.mark.parametrize("shrinkage", [0.0, 0.3, 1.0])
def test_the_start_is_the_shrunk_discriminant(x64, rng, shrinkage):
    """These classes lie so far apart that the start has no errors, and is not tilted."""
    y = (rng.random(200) < 0.25).astype(int)
    X = (rng.normal(size=(200, 4)) + 30 * y[:, None]) @ rng.normal(size=(4, 4)) * [1, 10, 100, 1000]
    w, centre = discriminant(X, y, shrinkage)
    log_odds = (X - centre) @ w + np.log(y.sum() / (1 - y).sum())
    fit = jaxmpa.fit(KEY, X, y, Config(max_epochs=0, shrinkage=shrinkage))
    assert_same(jaxmpa.decision_function(fit, X) * fit.boundary.gain, log_odds, 0.02)


def test_the_ridge_is_the_usual_one_unless_another_separates_better(x64, rng):
    X, y = blobs(200, 4)
    X += 0.5 * X[:, :1]
    residuals = X - np.stack([X[y == 0].mean(0), X[y == 1].mean(0)])[y]
    usual = OAS(assume_centered=True).fit(residuals / deviations(X, y)).shrinkage_
    chosen, given = (Config(max_epochs=0, shrinkage=s, start="means") for s in (None, usual))
    assert_same(*(jaxmpa.fit(KEY, X, y, config).plane for config in (chosen, given)), 1e-7)
    faint = np.column_stack([20 * X[:, 0], 20 * X[:, 0] + X[:, 1] + y, X[:, 2:]])
    (w,) = LinearDiscriminantAnalysis().fit(faint, y).coef_
    assert_same(jaxmpa.fit(KEY, faint, y, chosen).plane.normal, w / np.linalg.norm(w), 2e-3)


@pytest.mark.parametrize("shrinkage", [-0.1, 1.5, np.nan])
def test_a_shrinkage_out_of_range_is_refused(x64, shrinkage):
    with pytest.raises(ValueError, match="shrinkage"):
        jaxmpa.fit(KEY, *blobs(200, 4), Config(max_epochs=0, shrinkage=shrinkage))


@RULES
def test_the_sweep(sweep, rule):
    fits = jaxmpa.fit_batch(keys(500), sweep.X_train, sweep.y_train, Config(rule=rule))
    assert jaxmpa.accuracy(fits, sweep.X_test, sweep.y_test).mean() >= 0.976


@RULES
def test_a_raw_table_against_a_scaled_svm(rule):
    X, y = load_breast_cancer(return_X_y=True)
    peer = cross_val_score(make_pipeline(StandardScaler(), LinearSVC()), X, y, cv=10).mean()
    assert jaxmpa.cross_val_score(KEY, X, y, Config(rule=rule), cv=10).mean() > peer - 0.015


@RULES
def test_the_tilt_and_training_each_beat_the_bisector_on_skewed_data(rng, rule):
    X, w = np.exp(rng.normal(size=(12, 4096, 20))), np.cos(1.7 * np.arange(20))
    y = X @ w - 1.65 * w.sum() > 2

    def before_and_after(start):
        config = Config(rule=rule, start=start, learning_rate=np.array([[0.0], [0.1]]))
        fits = jaxmpa.fit_batch(keys(12), X[:, :2048], y[:, :2048], config)
        return jaxmpa.accuracy(fits, X[:, 2048:], y[:, 2048:]).mean(1)

    (bisector, trained), (tilted, both) = map(before_and_after, ("means", "prior"))
    assert trained > bisector + 0.005
    assert both >= tilted > max(bisector + 0.005, 0.985)


@MOSTLY_PAPER
@pytest.mark.parametrize("shape", [(60, 1), (60, 2), (60, 5), (12, 30)])
def test_points_lie_on_the_plane(rng, rule, shape):
    X, y = blobs(*shape, batch=(8,))
    X = X * rng.uniform(0.5, 5, shape[1]) + 3
    X[0, :, 1:2] = 7
    fits = jaxmpa.fit_batch(keys(8), X, y, Config(rule=rule))
    assert fits.points.shape == (8, min(shape), shape[1])
    np.testing.assert_allclose(np.linalg.norm(fits.plane.normal, axis=-1), 1, atol=1e-5)
    np.testing.assert_allclose(jaxmpa.displacement(fits.plane, fits.points), 0, atol=1e-4)
    assert_same(jaxmpa.displacement(fits.plane, X), jaxmpa.decision_function(fits, X))


def test_the_earliest_epoch_that_earns_its_place_is_kept_and_patience_ends_the_rest():
    X, y = blobs(batch=(30,))
    X = np.exp(X)  # which misleads the bisector
    fits = jaxmpa.fit_batch(keys(30), X, y, Config(history="epoch", patience=3, start="means"))
    errors = np.asarray(fits.history.errors)
    to_beat = errors[:, :1] - np.sqrt(errors[:, :1]) / 2 - 3 / 4  # a quarter for each feature
    best = np.hstack([to_beat, errors[:, 1:]]).argmin(1)
    assert_same(fits.points, np.asarray(fits.history.points)[np.arange(30), best])
    assert_same(errors[np.arange(30), best], 60 * (1 - jaxmpa.accuracy(fits, X, y)))
    assert (np.asarray(fits.n_epochs) == best + 3).all()
    assert (np.asarray(fits.kept_epoch) == best).all()
    assert 0 < (best > 0).sum() < 30


def test_large_problems_run_fewer_epochs_of_the_same_schedule():
    X, y = blobs(100)
    plain = Config(keep="last", max_visits=None, max_epochs=5)
    limited = jaxmpa.fit(KEY, X, y, plain.replace(max_epochs=20, max_visits=500))
    assert_same(limited, jaxmpa.fit(KEY, X, y, plain))


def test_weights_scale_the_means_and_their_own_scale_is_immaterial(rng):
    X, y = blobs()
    weight = rng.integers(1, 4, 60)
    start = Config.paper(max_epochs=0)
    repeated = jaxmpa.fit(KEY, X.repeat(weight, 0), y.repeat(weight), start)
    assert_same(jaxmpa.fit(KEY, X, y, start, sample_weight=weight).plane, repeated.plane)
    fit = jaxmpa.fit(KEY, X, y, sample_weight=weight)
    assert_same(jaxmpa.fit(KEY, X, y, sample_weight=weight * 2.0**-60), fit)
    expected = jaxmpa.accuracy(fit, X.repeat(weight, 0), y.repeat(weight))
    assert_same(jaxmpa.accuracy(fit, X, y, sample_weight=weight), expected)


@pytest.mark.parametrize("scale", [1e-50, 1e38, 1e300])
def test_only_the_ratios_of_weights_count(rng, scale):
    X, y = blobs()
    weight = rng.uniform(0.5, 2, len(X))
    scaled = jaxmpa.fit(KEY, X, y, sample_weight=scale * weight)
    assert_same(scaled, jaxmpa.fit(KEY, X, y, sample_weight=weight))


@MOSTLY_PAPER
@pytest.mark.parametrize(("n", "d"), [(60, 3), *further((60, 1), (2, 5), (12, 30))])
def test_a_fit_starts_from_the_points_of_another(x64, rule, n, d):
    X, y = blobs(n, d, gap=1.0)
    X[:, 2:3] = 7
    trained = jaxmpa.fit(KEY, 3 * X + 1, y, Config(keep="last", margin=9.0, max_epochs=2))
    rates = Config(rule=rule, keep="last", margin=9.0, learning_rate=np.array([0, 0.1]))
    still, moved = jaxmpa.fit_batch(keys(2), 3 * X + 1, y, rates, initial_points=trained.points)
    assert_same(still.plane, trained.plane, 1e-7)
    assert rule == "shared" or np.allclose(still.points, trained.points)
    np.testing.assert_allclose(jaxmpa.displacement(moved.plane, moved.points), 0, atol=1e-7)
    assert min(n, d) < 3 or not np.allclose(moved.points, still.points)


def test_reprs_are_short():
    X, y = blobs(batch=(3,))
    fits = jaxmpa.fit_batch(keys(3), X, y, Config(history="epoch", max_epochs=6))
    assert repr(fits).startswith("Fit('hyperplane', shape=(3,), failed=0, history=History(")
    assert "status=OK, n_epochs=" in repr(fits[0]) and "kept_epoch=" in repr(fits[0])
    assert repr(jaxmpa.init(KEY, X[0], y[0])).startswith("State(PaperRule(), status=OK")
    assert len(repr(jax.tree.map(str, fits))) < 200


def test_rounding_does_not_decide_whether_a_start_is_tilted(rng):
    """With these weights, two light errors are exactly as many as it takes."""
    y = np.repeat([0, 1], [3, 9])
    X, given = rng.normal(size=(200, 12, 5)) + 0.5 * y[:, None], {"sample_weight": 3 - 2 * y}
    config = Config(max_epochs=0)
    alone = [jaxmpa.fit(KEY, table, y, config, **given).plane.normal for table in X]
    assert_same(jaxmpa.fit_batch(KEY, X, y, config, **given).plane.normal, np.stack(alone), 1e-2)


def test_narrow_numpy_integers_are_plain_settings():
    config = Config(max_epochs=np.int16(25), n_points=np.int8(16), max_visits=np.int32(10**6))
    assert_same(jaxmpa.fit(KEY, *blobs(), config), jaxmpa.fit(KEY, *blobs()), 0)
