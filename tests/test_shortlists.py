"""Skipping the rows that are out of reach changes no fit."""

import jax
import numpy as np
import pytest
from common import KEY, EveryRow, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config
from jaxmpa._engines import lanes, shortlists
from jaxmpa.rules import PaperRule, SharedRule

pytestmark = [pytest.mark.optimised, pytest.mark.thorough]


def test_only_a_rule_that_states_a_bound_has_one():
    class Other(PaperRule):
        def choose_point(self, points, x):
            return super().choose_point(points, -x)

    class Both(Other, EveryRow):
        pass

    rules = PaperRule, Other, EveryRow, Both, SharedRule
    assert [rule().has_bound for rule in rules] == [True, True, False, False, False]


@pytest.mark.parametrize(("engine", "d"), [("lanes", 2), ("lanes", 4), ("seek", 5)])
def test_fits_are_the_same_with_and_without(x64, rng, monkeypatch, uncached, engine, d):
    """At rates from those where no bound breaks to those where nearly every one does."""
    size = 3 * lanes.CPU_LANES
    X, y = blobs(40, d, gap=rng.uniform(0.5, 5, (size, 1, 1)), batch=(size,))
    settings = {"learning_rate": np.geomspace(1e-4, 1, size), "margin": rng.choice([0, 0.3], size)}
    config = Config.paper(**settings, max_epochs=6, schedule="linear", step_budget=5.0)
    given = {"sample_weight": rng.choice([0, 1, 2], y.shape), "engine": engine, "chunk_size": size}
    expected = jaxmpa.fit_batch(keys(size), X, y, config.replace(rule=EveryRow()), **given)

    attempts, train = {}, shortlists.train  # by each problem's own rate

    def note(*seen):
        for rate, running, length, room in zip(*map(np.asarray, seen), strict=True):
            if running:
                attempts.setdefault(rate, []).append((length, room))

    def counting(run, *arguments):
        def counted(tasks, now):
            after = run(tasks, now)
            room = jax.vmap(tasks.config.algorithm.room)(after.model)
            jax.debug.callback(note, tasks.config.learning_rate, now.running, tasks.n_rows, room)
            return after

        return train(counted, *arguments)

    monkeypatch.setattr(shortlists, "train", counting)
    fits = jaxmpa.fit_batch(keys(size), X, y, config, **given)
    assert_same(fits, expected, 1e-7)
    lengths, room = np.transpose([own[0] for own in attempts.values()])
    assert np.median(lengths) < 10
    assert 0 < np.mean(room <= 0) < 1
    again = sum(len(own) > 1 for own in attempts.values())
    assert again < len(attempts)
    assert again or (engine, d) == ("lanes", 4)  # whose wider lists are all too long


def test_a_fit_that_breaks_down_still_ends():
    class Broken(PaperRule):
        def update(self, model, mistake, config):
            return super().update(model, mistake._replace(rate=mistake.rate * np.nan), config)

    with pytest.raises(ValueError, match="not finite"):
        jaxmpa.fit(KEY, *blobs(), Config.paper(rule=Broken()))
