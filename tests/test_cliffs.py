"""Repeated rows, few rows and wild cells cost the defaults no more than they cost a simple peer."""

import numpy as np
import pytest
import robustness
from common import KEY, Batched, Functional
from recipes import Recipe, recipes
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmpa
from jaxmpa import CurvedMPAClassifier, MPAClassifier, MPAClassifierCV

pytestmark = pytest.mark.thorough


class OneFold:
    """``cross_val_score`` with the face of an estimator."""

    def fit(self, X, y, sample_weight=None):
        self.data = X, y, np.ones(len(y)) if sample_weight is None else sample_weight
        return self

    def score(self, X, y):
        n = len(self.data[1])
        X, y, weight = map(np.concatenate, zip(self.data, (X, y, np.ones(len(y))), strict=True))
        fold = np.arange(n), np.arange(n, len(y))
        return float(jaxmpa.cross_val_score(KEY, X, y, cv=[fold], sample_weight=weight)[0])


def shared():
    return MPAClassifier(rule="shared")


def logistic():
    return make_pipeline(StandardScaler(), LogisticRegression())


MANY_CLASSES = [MPAClassifier, shared, CurvedMPAClassifier, MPAClassifierCV, OneFold]
EVERY_INTERFACE = pytest.mark.parametrize("make", [Functional, Batched, *MANY_CLASSES])


def percent(make, draw, count=6):
    """The mean test accuracy over tables from ``draw(rng)``, which gives training and test data."""
    tables = (draw(np.random.default_rng(seed)) for seed in range(count))
    return 100 * np.mean([make().fit(*train).score(*test) for train, test in tables])


def shifted(rng, n, shift):
    y = np.arange(n) % 2
    return rng.normal(size=(n, len(shift))) + np.outer(y, shift), y


@EVERY_INTERFACE
@pytest.mark.parametrize("kind", ["twice", "bootstrap", "jittered"])
def test_copies_of_rows_are_no_new_evidence(make, kind):
    def draw(rng, copied=True):
        (X, y), test = (shifted(rng, n, np.full(100, 0.25)) for n in (100, 1000))
        counts = rng.multinomial(100, np.full(100, 0.01)) if kind == "bootstrap" else 0 * y + 2
        if not copied:
            return (X, y, counts), test
        X, y = X.repeat(counts, 0), y.repeat(counts)
        return (X + (kind == "jittered") * 0.05 * rng.normal(size=X.shape), y), test

    assert percent(make, draw) > percent(make, lambda rng: draw(rng, copied=False)) - 2


@pytest.mark.parametrize("make", MANY_CLASSES)
@pytest.mark.parametrize("rows", [1, 2])
def test_one_or_two_rows_in_each_of_many_classes(make, rows):
    def draw(rng):
        centres, labels = 1.5 * rng.normal(size=(10, 10)), (np.arange(10 * rows), np.arange(500))
        return [(centres[y % 10] + rng.normal(size=(len(y), 10)), y % 10) for y in labels]

    assert percent(make, draw) > percent(logistic, draw) - 3


@EVERY_INTERFACE
@pytest.mark.parametrize("n", [200, 255, 256])
def test_a_threshold_on_a_skewed_column_at_any_number_of_rows(make, n):
    def draw(rng):
        X = rng.normal(size=(n + 1000, 10))
        X[:, 0] = np.exp(X[:, 0])
        return [(rows, (rows[:, 0] > 1).astype(int)) for rows in (X[:n], X[n:])]

    assert percent(make, draw) > percent(logistic, draw) - 3


@EVERY_INTERFACE
def test_one_sentinel_in_the_column_that_matters(make):
    def draw(rng):
        X, y = shifted(rng, 3000, 3 * np.eye(10)[0])
        X[:, 1:][rng.random((3000, 9)) < 0.2] = X[7, 0] = -9999
        return (X[:1000], y[:1000]), (X[1000:], y[1000:])

    assert percent(make, draw, 3) > 91.3  # the best possible is 93.3


@EVERY_INTERFACE
@pytest.mark.parametrize("positives", [1, 2])
def test_a_far_class_is_no_outlier(make, positives):
    def draw(rng):
        y, far = (np.arange(200) < positives).astype(int), np.full(10, 100)
        return (rng.normal(size=(200, 10)) + np.outer(y, far), y), shifted(rng, 400, far)

    assert percent(make, draw, 3) == 100


def test_a_wild_cell_in_a_pair_whose_weight_is_nearly_all_in_two_rows():
    recipe = Recipe(24, 300, "normal", "shift", "wild cell", 0, classes=8, weights="uneven")
    assert robustness.leads(recipe, [MPAClassifier()], 1)[0] > -5


@pytest.mark.optimised
def test_a_small_draw_of_recipes():
    models = [MPAClassifier(), shared()]
    leads = np.array([robustness.leads(recipe, models, 4) for recipe in recipes(40, seed=2027)])
    assert leads.mean(0).min() > 0
    assert leads.min() > -8
