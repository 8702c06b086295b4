"""More than two classes in the estimators: a fit for each pair, on the pair's own rows."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.special
from common import KEY, assert_same
from sklearn.datasets import load_iris, make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jaxmpa
from jaxmpa import CurvedMPAClassifier, MPAClassifier
from jaxmpa._batch import batch
from jaxmpa._data.padding import Shapes
from jaxmpa._pairs import scores as scoring
from jaxmpa._pairs import votes
from jaxmpa._pairs.samples import ABSENT, Samples, class_pairs
from jaxmpa.estimators.fitting import Table
from jaxmpa.estimators.points import PointsOnDemand
from jaxmpa.estimators.tuned.held_out import validated
from jaxmpa.model_selection.folds import Folds

pytestmark = pytest.mark.thorough

ESTIMATORS = [MPAClassifier, CurvedMPAClassifier]


def classes_of(sizes, d=3, gap=1.5, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(y), d)) + gap * rng.normal(size=(len(sizes), d))[y], y


@pytest.fixture
def padded_shapes(monkeypatch):
    """The (fits, rows) of every chunk that is trained."""
    seen, solve = [], batch._solve
    monkeypatch.setattr(
        batch, "_solve", lambda c, **k: seen.append((c.count, c.X.shape[1])) or solve(c, **k)
    )
    return seen


def class_scores(scores, n_classes):
    return votes.class_totals(votes.votes(scores, n_classes), class_pairs(n_classes), n_classes)


def test_the_rows_of_a_pair_are_those_of_a_mask(rng):
    for n_classes in (2, 3, 7):
        codes = rng.integers(ABSENT, n_classes, (5, 30), np.int8)
        rows, weight = rng.integers(99, size=(5, 30)), rng.random((5, 30))
        couples = list(itertools.combinations(range(n_classes), 2))
        which, pair = rng.integers(5, size=40), rng.integers(len(couples), size=40)
        found = Samples(rows, codes, weight, n_classes).of_pairs(which, pair, 33)
        for k, (i, j) in enumerate(zip(which, pair, strict=True)):
            own, live = np.isin(codes[i], couples[j]), found.codes[k] != ABSENT
            assert found.rows[k, live].tolist() == rows[i, own].tolist()
            assert found.weight[k, live].tolist() == weight[i, own].tolist()
            assert found.codes[k, live].tolist() == (codes[i, own] == couples[j][1]).tolist()


def test_class_scores_are_votes_and_then_probabilities(rng):
    scores, expected = rng.normal(size=(10, 50)) * rng.choice([1, 1e9], (10, 50)), np.zeros((5, 50))
    for (i, j), s in zip(itertools.combinations(range(5), 2), scores, strict=True):
        expected[i] += (s <= 0) + scipy.special.expit(-s) / 5
        expected[j] += (s > 0) + scipy.special.expit(s) / 5
    assert_same(class_scores(scores, 5), expected, 1e-12)


def test_unequal_pairs_take_few_shapes_and_waste_little(rng):
    assert len({Shapes(10**6, 109, 5, True).of(n, 5) for n in range(90, 110)}) == 1
    assert Shapes(10, 900, 5, True).of(50, 5) == Shapes(10, 900, 5, True).of(900, 5)  # a small job
    for _ in range(20):
        counts = rng.lognormal(5, 2, 40).astype(int) + 3
        sizes = counts[class_pairs(40)].sum(1).tolist()
        rows = np.array([Shapes(len(sizes), max(sizes), 5, True).of(n, 5)[0] for n in sizes])
        assert len(set(rows)) <= 1 + np.log(max(sizes) / min(sizes) * 9 / 8) / np.log(4)
        assert (rows >= sizes).all() and rows.sum() < 3 * sum(sizes)


@pytest.mark.parametrize("make", ESTIMATORS)
@pytest.mark.parametrize(
    ("sizes", "d"), [((20, 17, 25, 15), 3), ((60, 19, 16, 16), 40)], ids=["tall", "some wide"]
)
def test_each_pair_is_the_fit_to_its_own_rows(x64, rng, make, sizes, d):
    """From 32 rows on. A smaller pair borrows the scales of its columns from the table."""
    X, y = classes_of(sizes, d)
    weight = rng.uniform(0.5, 2, len(y))
    model = make(class_weight={1: 3.0}).fit(X, y, weight)
    assert model.pairs_.tolist() == list(map(list, itertools.combinations(range(4), 2)))
    scores = []
    for pair, points in zip(model.pairs_, model.points_, strict=True):
        own = np.isin(y, pair)
        alone = make().fit(X[own], y[own], (weight * np.where(y == 1, 3, 1))[own])
        assert_same(points, alone.points_[0], 1e-6)
        scores.append(alone.decision_function(X))
    assert_same(model.decision_function(X), class_scores(np.array(scores), 4).T, 1e-6)


@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_planes_have_the_order_and_signs_of_svc(x64, n_classes):
    X, y = classes_of([18] * n_classes, gap=20.0)
    ours, peer = MPAClassifier().fit(X, y), SVC(kernel="linear").fit(X, y)
    for k, pair in enumerate(ours.pairs_):
        own = X[np.isin(y, pair)]
        sides = [own @ model.coef_[k] + model.intercept_[k] > 0 for model in (ours, peer)]
        assert (sides[0] == sides[1]).all()


@pytest.mark.parametrize("make", ESTIMATORS)
def test_classes_between_others_are_found(make):
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    X, y = load_iris(return_X_y=True)
    assert cross_val_score(make(), X, y).mean() > cross_val_score(peer, X, y).mean() - 0.0201
    in_a_row = make_blobs(2000, centers=[[10.0 * i, 0] for i in range(5)], random_state=0)
    for X, y in (make_blobs(2000, centers=10, random_state=0), in_a_row):
        ours, theirs = (m.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) for m in (make(), peer))
        assert ours > theirs - 0.02


def test_small_pairs_do_not_pay_for_a_large_class(padded_shapes):
    X, y = classes_of([5000] + [20] * 30, gap=20.0)
    assert MPAClassifier().fit(X, y).score(X, y) > 0.99
    assert len({rows for _, rows in padded_shapes}) == 2
    assert sum(fits * rows for fits, rows in padded_shapes) < 1.5 * 30 * len(X)


def test_a_hundred_classes_are_scored_in_little_memory():
    X, y = classes_of([10] * 100, gap=50.0)
    model = MPAClassifier().fit(X, y)
    assert model.coef_.shape == (4950, 3)
    tracemalloc.start()
    predicted = model.predict(np.tile(X, (10, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predicted == np.tile(y, 10)).mean() > 0.98
    assert peak < 150e6  # every pair's score of every row would take 400 MB


def test_curves_score_alike_in_blocks_of_any_size(x64, monkeypatch):
    X, y = classes_of([18] * 4)
    model, rows = CurvedMPAClassifier().fit(X, y), np.tile(X, (3, 1))
    whole = model.decision_function(rows)
    monkeypatch.setattr(scoring, "_CAPACITY", 4)
    monkeypatch.setattr(scoring, "_ROWS", (16, 16))
    assert_same(model.decision_function(rows), whole, 1e-6)


def test_wide_pairs_keep_a_point_for_each_row():
    X, y = classes_of((4, 5, 7), d=2000)
    model = MPAClassifier().fit(X, y)
    assert [points.shape for points in model.points_] == [(9, 2000), (11, 2000), (12, 2000)]
    for points, coef, intercept in zip(model.points_, model.coef_, model.intercept_, strict=True):
        assert np.abs(points @ coef + intercept).max() < 1e-4 * np.abs(X @ coef + intercept).max()
    assert model.score(X, y) == 1


@pytest.mark.parametrize("make", ESTIMATORS)
def test_very_many_points_are_worked_out_when_read(x64, monkeypatch, make):
    X, y = classes_of((60, 9, 1, 1))
    held = make().fit(X, y).points_
    monkeypatch.setattr(jaxmpa.estimators.points, "MOST_COORDINATES", 10)
    points = pickle.loads(pickle.dumps(make().fit(X, y))).points_
    assert isinstance(points, PointsOnDemand) and points.shape == (6, *held[0].shape)
    assert_same([*points, points[-2, 1], [*points[4:]]], [*held, held[-2][1], [*held[4:]]], 1e-9)
    assert_same(points[:, 0], np.array([own[0] for own in held]), 1e-9)
    assert_same([*points[..., -1]], [own[..., -1] for own in held], 1e-9)
    with pytest.raises(IndexError, match=r"points_\[pair\]"):
        points[[0, 1], [0, 1]]


def test_pairs_are_cross_validated_for_each_candidate(x64):
    X, y = classes_of((20, 25, 27, 9))
    margins, splits = [0.1, 2.0], list(StratifiedKFold(3).split(X, y))
    params = [{"features": "raw", "margin": margin} for margin in margins]
    (found,) = validated(KEY, Table(X, y, None, 4), params, Folds.of(splits, len(y)))
    assert found.fits.shape == (2 * 6 * 3,)
    own = slice(*found.sizes.cumsum()[2:4])
    rows, scores = found.rows[own], found.scores[:, own]
    assert sorted(rows) == np.flatnonzero(np.isin(y, (1, 2))).tolist()
    everywhere = scoring.finite_scores(found.saved()["boundaries"], 0 * X[:1], X).reshape(
        2, 6, 3, -1
    )
    for (c, margin), (f, (train, test)) in itertools.product(enumerate(margins), enumerate(splits)):
        own, tested = train[np.isin(y[train], (1, 2))], np.isin(rows, test)
        expected = MPAClassifier(margin=margin).fit(X[own], y[own]).decision_function(X)
        assert_same(scores[c, tested], expected[rows[tested]], 1e-6)
        assert_same(everywhere[c, 3, f], expected, 1e-6)
