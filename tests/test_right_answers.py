"""Data that can mislead a shrunk discriminant: the defaults do as well as a peer suited to it."""

import functools

import numpy as np
import pytest
from common import Batched, Functional, blobs, further
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

from jaxmpa import MPAClassifier

ROWS = 4000  # of each draw; those that do not train are the test rows
SLOTS = 1000  # training rows are padded to this many, so that few shapes are compiled


USUAL = ["Functional paper", "Batched shared"]
OTHERS = ["Functional shared", "Batched paper", "MPAClassifier paper", "MPAClassifier shared"]


@pytest.fixture(params=[*USUAL, *further(*OTHERS)])
def make(request):
    interface, rule = request.param.split()
    interfaces = {"Functional": Functional, "Batched": Batched, "MPAClassifier": MPAClassifier}
    return functools.partial(interfaces[interface], rule=rule)


def trained(model, X, y, weight=1.0):
    """``model`` fitted to the rows, which are followed by rows of weight 0."""
    weights = np.zeros(SLOTS)
    weights[: len(y)] = weight
    return model.fit(np.resize(X, (SLOTS, X.shape[1])), np.resize(y, SLOTS), weights)


def lead(make, peer, draw, n_train):
    """Our test accuracy on raw features less the peer's on standardised ones, over six draws."""
    leads = []
    for seed in range(6):
        X, y = draw(np.random.default_rng(seed))
        train, test = (X[:n_train], y[:n_train]), (X[n_train:], y[n_train:])
        theirs = make_pipeline(StandardScaler(), peer).fit(*train).score(*test)
        leads.append(trained(make(), *train).score(*test) - theirs)
    return np.mean(leads)


@pytest.mark.parametrize(
    ("n_train", "deviation", "share"),
    [(200, 15, 0.5), (200, 150, 0.5), (80, 15, 0.5), (400, 15, 0.2)],
)
def test_a_signal_in_the_difference_of_two_columns(make, n_train, deviation, share):
    def draw(rng):
        y, a = rng.random(ROWS) < share, rng.normal(80, deviation, ROWS)
        b = a - 2 * y + rng.normal(size=ROWS)
        return np.column_stack([a, b, rng.normal(size=(ROWS, 8))]), y

    assert lead(make, LinearDiscriminantAnalysis(), draw, n_train) > -0.02


@pytest.mark.parametrize(
    ("n_train", "change", "peer"),
    [
        (1000, 0.02, LinearSVC(C=100)),
        (1000, 0.005, LinearSVC(C=100)),
        (200, 0.05, LinearDiscriminantAnalysis()),
    ],
    ids=str,
)
def test_whether_one_column_exceeds_another(make, n_train, change, peer):
    def draw(rng):
        a = rng.lognormal(4, 0.5, ROWS)
        b = a * (1 + change * rng.normal(size=ROWS))
        return np.column_stack([a, b, rng.normal(size=(ROWS, 8))]), b > a

    assert lead(make, peer, draw, n_train) > -0.02


@pytest.mark.parametrize(("n_train", "signal"), [(160, 0.2), (100, 0.2), (160, 0.1)])
def test_sources_mixed_across_channels(make, n_train, signal):
    def draw(rng):
        y, mixing = rng.random(ROWS) < 0.5, rng.normal(size=(32, 32)) / 32**0.5 + np.eye(32) / 2
        return rng.normal(size=(ROWS, 32)) @ mixing + signal * np.outer(y, rng.normal(size=32)), y

    assert lead(make, LinearDiscriminantAnalysis(), draw, n_train) > -0.02


@pytest.mark.parametrize("n_train", [16, 40])
def test_few_rows_are_still_shrunk(make, n_train):
    def draw(rng):
        return blobs(ROWS, 32, gap=3.0, seed=rng)

    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    assert lead(make, peer, draw, n_train) > -0.02


def with_sentinels(rng, value=-9999, shares=0.2, columns=(1,), signals=(3,), unit=1):
    """Ten columns, some of which hold ``value`` in a share of the rows, or of each class's."""
    y = rng.integers(0, 2, ROWS)
    X = rng.normal(size=(ROWS, 10))
    X[:, : len(signals)] += np.outer(y, signals)
    X *= unit
    for column in columns:
        X[rng.random(ROWS) < np.broadcast_to(shares, 2)[y], column] = value
    return X, y


@pytest.mark.parametrize(
    "kind",
    [
        *({"shares": share} for share in (0.01, 0.03, 0.1, 0.2, 0.3)),
        *({"value": value, "shares": 0.025} for value in (-99, -999)),
        *({"value": value} for value in (9999, 1e12)),
        {"value": -1, "unit": 1e-4},
        {"columns": (1, 2, 3), "shares": 0.01},
        {"columns": (1, 2, 3), "shares": 0.1},
        {"shares": (0.004, 0.04)},
        {"shares": (0.02, 0.2)},
        {"columns": (0,), "signals": (1.5, 1.5, 1.5, 1.5)},
    ],
    ids=str,
)
def test_sentinels_in_training_and_test_alike(make, kind):
    assert lead(make, LogisticRegression(), functools.partial(with_sentinels, **kind), 1000) > -0.01


def test_the_only_signal_is_kept_despite_its_sentinels(make, rng):
    """Nine rows in ten can be told apart as well as ever, and the tenth is a guess."""
    X, y = with_sentinels(rng, shares=0.1, columns=(0,))
    assert trained(make(), X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9 * 0.933 + 0.05 - 0.02


def small_tables(n_train):
    """Twenty draws of equal classes in two columns, and test rows for them all."""
    return zip(*blobs(n_train, 2, batch=(20,)), strict=True), blobs(ROWS, 2, seed=1)[0]


@pytest.mark.parametrize(
    ("n_train", "wish"), [(12, {1: 2}), (20, {1: 2}), (30, {1: 2}), (20, {0: 2}), (16, {1: 5})]
)
def test_a_class_weight_moves_the_plane_on_few_rows(make, n_train, wish):
    draws, test = small_tables(n_train)
    moves = []
    for X, y in draws:
        weights = np.ones(n_train), compute_sample_weight(wish, y)
        ours = [trained(make(), X, y, w).predict(test).mean() for w in weights]
        theirs = [LogisticRegression().fit(X, y, w).predict(test).mean() for w in weights]
        moves.append([ours[1] - ours[0], theirs[1] - theirs[0]])
    ours, theirs = np.mean(moves, axis=0)
    assert ours == pytest.approx(theirs, rel=0.35)


@pytest.mark.parametrize(
    ("counts", "weights"), [((9, 11), None), ((9, 11), "balanced"), ((4, 16), "balanced")]
)
def test_neither_chance_nor_a_balanced_imbalance_moves_the_plane(make, rng, counts, weights):
    y = np.repeat([0, 1], counts)
    X = rng.normal(size=(len(y), 2)) + 4 * y[:, None]  # with no errors, nothing is tilted
    model = trained(make(learning_rate=0.0), X, y, compute_sample_weight(weights, y))
    low, high = model.decision_function(np.stack([X[y == 0].mean(0), X[y == 1].mean(0)]))
    assert high > 0
    assert -low == pytest.approx(high, rel=1e-3)
