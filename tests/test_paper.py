"""Training under ``Config.paper()`` is the paper's algorithm."""

import jax
import numpy as np
import oracle
import pytest
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config

pytestmark = pytest.mark.optimised


def pool_of(X, y, config):
    """The fit's random members, which the oracle cannot draw for itself, as rows of X."""
    state = jaxmpa.init(KEY, X, y, config)
    pool = np.asarray(state.start.frame.leave(state.task.pool))
    nearest = np.linalg.norm(pool[:, :, None] - X, axis=-1).argmin(-1)
    np.testing.assert_allclose(pool, X[nearest], atol=1e-12)
    assert (y[nearest] == [0, 1]).all()
    return X[nearest]


@pytest.mark.parametrize("d", [1, 2, 3, 5, 10])
def test_every_update_matches_the_oracle(x64, d):
    X, y = blobs(70, d, gap=1.0, seed=d)
    X += 3
    config = Config.paper(learning_rate=0.1, max_epochs=4, alpha=1.9, history="update")
    fit, pool = jaxmpa.fit(KEY, X, y, config), pool_of(X, y, config)
    points, (normals, offsets) = np.asarray(fit.history.points), map(np.asarray, fit.history.plane)
    steps = list(
        oracle.train(X, y, points[0], lambda e, i: pool[(i + e) % 64, 1 - y[i]], 0.1, 4, 1.9)
    )
    assert len(steps) == fit.n_updates > 50
    for t, (_, expected, normal, offset, _) in enumerate(steps, 1):
        np.testing.assert_allclose(points[t], expected, atol=1e-9)
        np.testing.assert_allclose(np.append(normals[t], offsets[t]), [*normal, offset], atol=1e-9)
    assert np.asarray(fit.history.row)[1 : len(steps) + 1].tolist() == [s[0] for s in steps]
    assert np.abs(points[-1] - points[0]).max() > 0.01
    assert d == 1 or any(step[-1] for step in steps), "the guard never fired"

    for engine in ("seek", "lanes"):
        batch = jaxmpa.fit_batch(KEY, X, y, config.replace(history=None), engine=engine)
        np.testing.assert_allclose(batch.points, steps[-1][1], atol=1e-9)
        np.testing.assert_allclose(np.append(*batch.plane), np.append(*steps[-1][2:4]), atol=1e-9)


@pytest.mark.parametrize(("start", "centre"), [("means", np.mean), ("medians", np.median)])
def test_the_start_is_a_regular_simplex_on_the_bisector(start, centre):
    X, y = blobs(61, 4)
    fit = jaxmpa.fit(KEY, X, y, Config.paper(max_epochs=0, start=start, spread=3.0))
    low, high, points = centre(X[y == 0], 0), centre(X[y == 1], 0), np.asarray(fit.points)
    np.testing.assert_allclose(
        fit.plane.normal, (high - low) / np.linalg.norm(high - low), atol=1e-5
    )
    np.testing.assert_allclose(np.linalg.norm(points - points.mean(0), axis=1), 3, atol=1e-5)
    np.testing.assert_allclose((points - (low + high) / 2) @ (high - low), 0, atol=1e-5)
    assert np.ptp(np.linalg.norm(points[:, None] - points, axis=-1)[np.triu_indices(4, 1)]) < 1e-5
    assert fit.n_epochs == fit.n_updates == 0


@pytest.mark.oldest
@pytest.mark.parametrize("d", [2, 3])
def test_own_points_keep_their_order_and_face_the_larger_label(x64, rng, d):
    X, y = blobs(40, d)
    start = rng.normal(size=(d, d))
    both = np.stack([start, start[::-1]])
    config = Config.paper(learning_rate=0.05, max_epochs=3)
    fits, pool = jaxmpa.fit_batch(KEY, X, y, config, initial_points=both), pool_of(X, y, config)
    for i, points in enumerate(both):
        *_, last = oracle.train(
            X, y, points, lambda e, i: pool[(i + e) % 64, 1 - y[i]], 0.05, 3, 0.5
        )
        np.testing.assert_allclose(fits.points[i], last[1], atol=1e-9)
        np.testing.assert_allclose(fits.plane.normal[i], last[2], atol=1e-9)


@pytest.mark.oldest
def test_table_1(sweep):
    assert sweep.X_train.shape == (500, 80, 2)
    fits = jaxmpa.fit_batch(keys(500), sweep.X_train, sweep.y_train, Config.paper())
    assert abs(jaxmpa.accuracy(fits, sweep.X_train, sweep.y_train).mean() - 0.9762) < 0.005
    assert abs(jaxmpa.accuracy(fits, sweep.X_test, sweep.y_test).mean() - 0.9760) < 0.005
    clean = np.asarray(fits.n_updates) == 0
    assert 0.5 < clean.mean() < 1
    assert (np.asarray(fits.n_epochs)[clean] == 1).all()


def test_the_guard_prevents_the_collapse():
    X, y = blobs(100, 2, gap=2.0)
    config = Config.paper(learning_rate=1e-3, max_epochs=5000, alpha=np.array([[0.0], [0.5]]))
    points = np.asarray(jaxmpa.fit_batch(keys(8), X, y, config).points)
    unguarded, guarded = np.linalg.norm(points[:, :, 0] - points[:, :, 1], axis=-1)
    assert np.median(unguarded) < 0.1 < 0.45 < guarded.min()


def test_the_plane_stays_on_the_points_in_float32():
    X, y = blobs(200, 6, gap=0.5)
    fit = jaxmpa.fit(KEY, X, y, Config.paper(learning_rate=0.01, max_epochs=1000))
    assert fit.n_updates > 50_000
    assert np.abs(jaxmpa.decision_function(fit, fit.points)).max() < 1e-4


@pytest.mark.parametrize("config", [Config.paper(learning_rate=0.05, max_epochs=5), Config()])
def test_a_loop_of_epochs_is_the_fit(config):
    X, y = blobs()
    state = jaxmpa.init(KEY, X, y, config)
    while not state.done:
        state = jaxmpa.train_epoch(state)
    assert_same(state.result(), jaxmpa.fit(KEY, X, y, config))
    assert_same(jax.jit(jaxmpa.train_epoch)(state).progress, state.progress, 0)
