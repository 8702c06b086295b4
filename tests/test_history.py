import dataclasses

import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("history", ["epoch", "update"])
@pytest.mark.parametrize("base", [Config(max_epochs=6), Config.perceptron(max_epochs=6)])
def test_recording_changes_no_result(x64, base, history):
    X, y = blobs(batch=(3,))
    plain = jaxmpa.fit_batch(keys(3), X, y, base)
    recorded = jaxmpa.fit_batch(keys(3), X, y, base.replace(history=history))
    assert plain.history is None
    assert recorded.history.errors.shape == (3, 7 if history == "epoch" else 361)
    assert_same(dataclasses.replace(recorded, history=None), plain, 1e-9)


def test_entry_t_is_the_fit_after_t_epochs():
    X, y = blobs()
    config = Config.paper(learning_rate=0.05, max_epochs=3)
    history = jaxmpa.fit(KEY, X, y, config.replace(max_epochs=5, history="epoch")).history
    fit = jaxmpa.fit(KEY, X, y, config)
    assert_same(history.points[3], fit.points)
    assert_same(history.errors[3], 60 * (1 - jaxmpa.accuracy(fit, X, y)))


def test_rows_and_targets_are_the_callers_despite_shuffling_and_weights():
    X, y = blobs()
    weight = np.arange(60) % 4 > 0
    fit = jaxmpa.fit(KEY, X, y, Config(max_epochs=6, history="update"), sample_weight=weight)
    rows, targets = (
        np.asarray(a)[1 : fit.n_updates + 1] for a in (fit.history.row, fit.history.target)
    )
    members = np.linalg.norm(targets[:, None] - X, axis=-1).argmin(1)
    assert_same(targets, X[members])
    assert len(rows) > 20
    assert (weight[rows] & weight[members] & (y[rows] != y[members])).all()


def test_too_long_a_history_is_refused():
    with pytest.raises(ValueError, match="lower max_epochs"):
        jaxmpa.fit(KEY, *blobs(5000, 20), Config.paper(history="update"))


def test_an_array_of_times_adds_its_axes_after_the_batchs():
    config = Config.paper(learning_rate=0.3, max_epochs=2, history="epoch")
    fits, times = jaxmpa.fit_batch(keys(5), *blobs(), config), np.array([[0, 2], [1, -1]])
    found = fits.at(times)
    assert found.shape == (5, 2, 2)
    assert found.kept_epoch[0].tolist() == [[0, 2], [1, 2]]
    for i, j in np.ndindex(2, 2):
        assert_same(found[:, i, j], fits.at(times[i, j]), 0)
        assert_same(found.points[:, i, j], fits.history.points[:, times[i, j]], 0)
    with pytest.raises(IndexError):
        fits.at([3])
