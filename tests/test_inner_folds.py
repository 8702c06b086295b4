"""The held-out rows of ``MPAClassifierCV`` are new to the models that score them."""

import numpy as np
import pytest
import sklearn
from common import assert_same, blobs
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from sklearn.preprocessing import StandardScaler

from jaxmpa import MPAClassifierCV
from jaxmpa.estimators.tuned.copies import originals

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_copies_share_a_number_and_other_rows_do_not(rng, jitter):
    (X, y), source = blobs(100, 8), rng.permutation(np.arange(100).repeat(3))
    found = originals(X[source] + jitter * rng.normal(size=(300, 8)), y[source], rng)
    assert (np.equal.outer(found, found) == np.equal.outer(source, source)).all()


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_oversampling_is_like_weighting(rng, jitter):
    y, y_test = (np.arange(1050) < 50).astype(int), np.arange(4000) % 2
    X, X_test = (rng.normal(size=(len(a), 8)) + np.outer(2 * a, np.eye(8)[0]) for a in (y, y_test))
    weighted = MPAClassifierCV(class_weight="balanced").fit(X, y)
    rows = np.arange(1050).repeat(1 + 19 * y)
    copied = MPAClassifierCV().fit(X[rows] + jitter * rng.normal(size=(2000, 8)), y[rows])
    assert copied.score(X_test, y_test) > weighted.score(X_test, y_test) - 0.02
    losses = [log_loss(y_test, model.predict_proba(X_test)) for model in (copied, weighted)]
    assert losses[0] < losses[1] + 0.05


def test_weights_on_discrete_features_are_counts(rng):
    model = MPAClassifierCV().fit([[0], [0], [1], [1]], [0, 1, 0, 1], [900, 100, 100, 900])
    assert_same(model.predict_proba([[0], [1]])[:, 1], np.array([0.1, 0.9]), 0.02)
    cells = np.indices((3, 3, 2)).reshape(3, -1).T
    positives = rng.binomial(200, 1 / (1 + np.exp(1 - cells @ [1, -0.7, 1.2])))
    X, y, counts = np.vstack([cells, cells]), np.arange(36) // 18, np.r_[200 - positives, positives]
    expanded = MPAClassifierCV().fit(X.repeat(counts, 0), y.repeat(counts)).predict_proba(cells)
    assert_same(MPAClassifierCV().fit(X, y, counts).predict_proba(cells), expanded, 0.04)


@pytest.mark.parametrize("kind", ["counts", "half rare"])
def test_a_wide_table_of_words(rng, kind):
    y, shift = np.arange(1100) % 2, rng.normal(size=1100)
    if kind == "counts":
        X = rng.poisson(np.exp(rng.normal(-2, 1.2, 1100) + 0.3 * np.outer(y, shift)))
    else:
        X = rng.normal(size=(1100, 1100)) + 0.22 * np.outer(y, shift)
        X[:, 550:] = rng.random((1100, 550)) < 0.02
    scaled = StandardScaler().fit(X[:100]).transform(X)
    peer = LogisticRegression().fit(scaled[:100], y[:100]).score(scaled[100:], y[100:])
    assert MPAClassifierCV().fit(X[:100], y[:100]).score(X[100:], y[100:]) > peer - 0.03 > 0.7


@pytest.mark.optimised
def test_a_thin_tail_that_decides_the_class(rng):
    X, rare = rng.normal(size=(20_000, 8)), rng.random(20_000) < 0.005
    X[:, 0] = rare * np.exp(X[:, 0])
    model = MPAClassifierCV().fit(X, rng.random(20_000) < np.where(rare, 0.95, 0.01))
    assert model.predict_proba(X[rare])[:, 1].mean() > 0.8


def test_folds_that_each_hold_a_whole_class_give_no_confidence(rng):
    X, y = rng.normal(size=(600, 4)), np.arange(300) // 100
    assert MPAClassifierCV(cv=KFold(3)).fit(X[:300], y).predict_proba(X[300:]).max(1).mean() < 0.45


def subjects(rng):
    """Each of 30 subjects has its own look and one label, so new subjects cannot be told."""
    groups = np.arange(300) // 10
    return rng.normal(size=(30, 8))[groups] + 0.5 * rng.normal(size=(300, 8)), groups % 2, groups


def test_groups_keep_a_subject_from_vouching_for_itself(rng):
    X, y, groups = subjects(rng)
    mixed, apart = (
        MPAClassifierCV().fit(X, y, groups=given).cv_results_["log_loss"].min()
        for given in (None, np.char.add("subject ", groups.astype(str)))
    )
    assert mixed < 0.35 and apart > 0.55


def test_groups_arrive_by_metadata_routing(rng):
    X, y, groups = subjects(rng)
    with sklearn.config_context(enable_metadata_routing=True):
        model = MPAClassifierCV("planes").set_fit_request(groups=True)
        given = {"cv": GroupKFold(3), "params": {"groups": groups}}
        found = cross_validate(model, X, y, **given, return_estimator=True, return_indices=True)
    rows = found["indices"]["train"][0]
    expected = MPAClassifierCV("planes").fit(X[rows], y[rows], groups=groups[rows])
    assert_same(found["estimator"][0].predict_proba(X), expected.predict_proba(X), 0)


@pytest.mark.parametrize(
    "groups", [np.zeros(60), np.arange(59), np.zeros((60, 2)), [np.nan] * 60, blobs()[1]]
)
def test_bad_groups_are_named(groups):
    with pytest.raises(ValueError, match="groups"):
        MPAClassifierCV().fit(*blobs(), groups=groups)
