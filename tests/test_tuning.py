import pickle

import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from common import assert_same, blobs
from scipy.special import expit, softmax
from sklearn.datasets import load_iris, make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxmpa import Config, MPAClassifierCV
from jaxmpa.estimators.tuned.candidates import batched, spelled_out
from jaxmpa.estimators.tuned.inner_folds import stratified_splits
from jaxmpa.estimators.tuned.stacking import Evidence, Stack
from jaxmpa.estimators.tuned.views import View

X, Y = blobs(400, 4, gap=2.0)
TEST = blobs(2000, 4, gap=2.0, seed=1)


def circles(n, seed):
    X, y = make_circles(n, noise=0.1, factor=0.5, random_state=seed)
    return np.hstack([X, np.random.default_rng(seed).normal(size=(n, 2))]), y


@pytest.fixture(scope="module")
def model():
    return MPAClassifierCV().fit(X, Y)


# One untrained plane compiles fastest, and the checks concern the estimator around it.
@parametrize_with_checks(
    [MPAClassifierCV({"max_epochs": 0, "frame": "scaled", "features": ["raw", "ranks"]})],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "a heavy row is not several rows"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_probabilities_are_near_the_true_ones(model):
    truth = expit(TEST[0].sum(1))  # of unit Gaussians whose means differ by 1 in each feature
    assert np.abs(model.predict_proba(TEST[0])[:, 1] - truth).mean() < 0.05
    assert_same(expit(model.decision_function(X)), model.predict_proba(X)[:, 1], 1e-12)


def test_it_chooses_a_plane_or_a_curve_as_the_data_asks(model):
    assert model.best_params_["boundary"] == "hyperplane"
    curved = MPAClassifierCV().fit(*circles(400, 0))
    assert curved.best_params_["boundary"] == "oriented"
    assert curved.score(*circles(2000, 1)) > 0.97
    results = curved.cv_results_
    flat = np.array([params["boundary"] == "hyperplane" for params in results["params"]])
    assert results["log_loss"][flat] == pytest.approx(np.log(2), abs=0.02)
    assert results["log_loss"].argmin() == curved.best_index_
    assert results["share"][~flat].sum() > 0.8
    assert MPAClassifierCV("planes").fit(*circles(400, 0)).score(*circles(2000, 1)) < 0.7


def test_noise_gives_no_confidence(rng):
    noise = MPAClassifierCV().fit(X, rng.permutation(Y))
    assert noise.cv_results_["log_loss"].min() > 0.67
    assert log_loss(TEST[1], noise.predict_proba(TEST[0])) < 0.72


def test_ranks_straighten_skewed_features():
    skewed = MPAClassifierCV().fit(np.exp(3 * X), Y)
    assert skewed.best_params_["features"] == "ranks"
    assert (
        skewed.score(np.exp(3 * TEST[0]), TEST[1])
        > LogisticRegression().fit(X, Y).score(*TEST) - 0.02
    )


def test_many_classes():
    rows, codes = load_iris(return_X_y=True)
    labels = np.array(["c", "a", "b"])[codes]
    model = MPAClassifierCV().fit(rows[::2], labels[::2])
    assert model.score(rows[1::2], labels[1::2]) > 0.93
    far = np.vstack([rows, 1e6 * rows, -1e6 * rows])
    probabilities, logs = model.predict_proba(far), model.predict_log_proba(far)
    assert np.isfinite(logs).all()
    assert_same(probabilities.sum(1), np.ones(len(far)), 1e-12)
    assert (model.classes_[probabilities.argmax(1)] == model.predict(far)).all()
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))
    assert (pickle.loads(pickle.dumps(model)).predict_proba(far) == probabilities).all()


def test_pairs_that_agree_give_the_softmax(rng, monkeypatch):
    model = MPAClassifierCV("planes").fit(X[:60], np.arange(60) % 3)
    logits = rng.normal(size=(3, 9))
    first, second = model.pairs_.T
    monkeypatch.setattr(model, "_pair_scores", lambda _: logits[second] - logits[first])
    assert_same(model.predict_proba(X[:9]), softmax(logits.T, axis=1), 1e-12)


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("cv", [None, KFold(5)])
def test_a_class_too_small_for_the_folds(size, cv):
    rows = np.vstack([X[: 60 - size], 12 + X[-size:]])
    labels = np.append(Y[: 60 - size], [2] * size)
    model = MPAClassifierCV(cv=cv).fit(rows, labels)
    assert (model.predict(12 + X[:20]) == 2).all()
    assert model.score(*TEST) > 0.75


def test_weights_move_the_odds(model):
    by_class = MPAClassifierCV(class_weight={0: 1, 1: 4}).fit(X, Y)
    shift = by_class.decision_function(TEST[0]) - model.decision_function(TEST[0])
    assert np.median(shift) == pytest.approx(np.log(4), abs=0.3)
    by_row = MPAClassifierCV().fit(X, Y, sample_weight=1e-3 * (1 + 3 * Y))
    assert_same(by_row.predict_proba(X), by_class.predict_proba(X), 0.01)


def test_the_seed_decides_the_fit(model):
    assert (MPAClassifierCV().fit(X, Y).predict_proba(X) == model.predict_proba(X)).all()
    assert (
        MPAClassifierCV(random_state=1).fit(X, Y).predict_proba(X) != model.predict_proba(X)
    ).any()


def test_given_folds_count_the_callers_rows():
    splits = list(KFold(5).split(X))
    expected = MPAClassifierCV("planes", cv=KFold(5)).fit(X, Y).predict_proba(X)
    shifted = [(np.append(0, train + 2), np.append(1, test + 2)) for train, test in splits]
    padded = np.pad(X, ((2, 0), (0, 0)), constant_values=np.nan), np.pad(Y, (2, 0))
    model = MPAClassifierCV("planes", cv=shifted).fit(*padded, np.arange(402) > 1)
    assert_same(model.predict_proba(X), expected, 0)


def test_folds_that_leave_a_pair_untested():
    labels = np.append(np.arange(20) % 2 + 1, np.zeros(40, int))
    rows = X[:60] + 10 * labels[:, None]
    model = MPAClassifierCV("planes", cv=TimeSeriesSplit(2)).fit(rows, labels)
    assert np.isfinite(model.predict_log_proba(rows)).all()
    assert model.score(rows, labels) > 0.9


def test_folds_are_stratified_and_fewer_for_many_rows(rng):
    codes = rng.choice(3, 1000, p=[0.8, 0.19, 0.01])
    for n, count in ((999, 5), (1000, 3)):
        splits = stratified_splits(codes[:n], np.arange(n), None, rng)
        assert len(splits) == count
        assert sorted(np.concatenate([test for _, test in splits])) == list(range(n))
        assert all(sorted([*train, *test]) == list(range(n)) for train, test in splits)
        assert (
            np.ptp([np.bincount(codes[test], minlength=3) for _, test in splits], axis=0).max() <= 1
        )


def test_candidates_that_differ_in_numbers_share_a_batch(model, programs):
    curve = {"boundary": "oriented", "start": "means"}
    grid = [curve | {"margin": np.array([0.2, 1.0])}, Config(max_epochs=0)]
    (members, curves), (others, plane) = batched(spelled_out(grid, 100))["raw"]
    assert (members, curves.margin.tolist(), others, plane.max_epochs) == ([0, 1], [0.2, 1], [2], 0)
    alone = MPAClassifierCV(curve | {"margin": 1.0}).fit(X, Y)
    together = MPAClassifierCV(grid[0]).fit(X, Y).cv_results_["log_loss"]
    assert len(programs) == 1
    assert together[1] == pytest.approx(alone.cv_results_["log_loss"][0], abs=1e-3)
    assert together[1] == pytest.approx(model.cv_results_["log_loss"][2], abs=1e-3)
    assert together[0] != together[1]


def test_points_grow_with_the_rows():
    counts = [spelled_out("auto", rows)[-1]["n_points"] for rows in (2, 1000, 2000, 5000, 10**7)]
    assert counts == [16, 16, 32, 64, 128]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"candidates": "trees"}, "candidates"),
        ({"candidates": []}, "candidates"),
        ({"candidates": [0.5]}, "candidates"),
        ({"candidates": {"C": 1}}, "'C'"),
        ({"candidates": {"margin": []}}, "margin"),
        ({"candidates": {"features": "logs"}}, "features"),
        ({"candidates": {"boundary": "wavy"}}, "boundary"),
        ({"cv": 1}, "cv"),
        ({"cv": 2.5}, "cv"),
        ({"cv": [([0, 1], [400])]}, "cv"),
        ({"cv": [([0, 1], [])]}, "cv"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        MPAClassifierCV(**settings).fit(X, Y)


@pytest.mark.parametrize("seed", range(5))
def test_the_stack_is_the_optimum_that_scipy_finds(seed):
    rng, sizes = np.random.default_rng(seed), np.array([200, 0, 3, 40])
    is_second, weight = rng.random(sizes.sum()) < 0.3, rng.exponential(size=sizes.sum())
    signal = rng.choice([-1, 0, 1, 30], (3, 4)).repeat(sizes, axis=1) * (is_second - 0.5)
    scores = (signal + rng.normal(size=signal.shape)) * np.array([[1e-3], [1], [1e6]])
    stack, losses = Stack.of(Evidence(scores, is_second, weight, sizes)), []
    for pair, own in enumerate(np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])):
        if len(set(is_second[own])) < 2:  # nothing is known, so the first candidate decides
            assert [*stack.slopes[:, pair], stack.intercept[pair]] == [1, 0, 0, 0]
            weight[own] = 0
            continue
        inputs = np.arcsinh(scores[:, own].T / stack.units[:, pair])

        def loss(c, inputs=inputs, own=own):
            return weight[own] @ np.logaddexp(0, (inputs @ c[:3] + c[3]) * (1 - 2 * is_second[own]))

        best = scipy.optimize.minimize(
            lambda c: loss(c) + (0.3 * np.sum((c[:3] - 1) ** 2) + c[3] ** 2) / 2,
            np.ones(4),
            bounds=[(0, None)] * 3 + [(None, None)],
            tol=1e-12,
        )
        assert_same(np.append(stack.slopes[:, pair], stack.intercept[pair]), best.x, 2e-3)
        losses.append(loss(best.x))
    assert stack.loss == pytest.approx(sum(losses) / weight.sum(), rel=1e-3)


def test_ranks_are_normal_scores_and_ignore_round_off(rng):
    rows = np.column_stack([rng.integers(0, 5, 60), X[:60, 0], np.where(Y[:60], 0.3, 0.1 + 0.2)])
    for dtype in (np.float32, np.float64):
        with jax.enable_x64(dtype is np.float64):
            view, seen = View.of(rows, "ranks")
            assert_same(view.show(rows), seen, 0)
        ranks = scipy.stats.rankdata(rows[:, :2], axis=0)
        assert_same(seen[:, :2], scipy.stats.norm.ppf((ranks - 0.5) / 60))
        assert not seen[:, 2].any()


def test_ranks_do_not_hide_infinity():
    with pytest.raises(ValueError, match="infinity"):
        MPAClassifierCV({"features": "ranks"}).fit(np.where(X > 3, np.inf, X), Y)


def test_a_very_wide_table_makes_a_small_model():
    rows, labels = blobs(120, 5000, gap=20.0)
    rows *= np.logspace(-6, 6, 5000)
    model = MPAClassifierCV().fit(rows[:40], labels[:40])
    assert model.score(rows[40:], labels[40:]) > 0.95
    assert len(pickle.dumps(model)) < 2 * rows[:40].nbytes
