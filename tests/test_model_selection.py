import numpy as np
import pytest
import scipy.stats
from common import KEY, assert_same, blobs
from sklearn import metrics
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)

import jaxmpa
from jaxmpa import Config
from jaxmpa.model_selection.folds import Folds, Permutations

GROUPS = np.arange(63) % 7


def by_hand(X, y, config, folds, scoring):
    scores = []
    for train, test in folds:
        # Padding with absent rows lets the folds share a compilation.
        rows, weight = np.resize(train, len(y)), np.arange(len(y)) < len(train)
        fit = jaxmpa.fit(KEY, X[rows], y[rows], config, sample_weight=weight)
        method = jaxmpa.decision_function if scoring == "roc_auc" else jaxmpa.predict
        scores.append(
            getattr(metrics, f"{scoring}_score")(y[test], np.asarray(method(fit, X))[test])
        )
    return np.array(scores)


@pytest.mark.parametrize(
    ("cv", "scoring"),
    [
        (StratifiedKFold(4), "accuracy"),
        (GroupKFold(3), "balanced_accuracy"),
        (ShuffleSplit(3, test_size=0.3, random_state=0), "roc_auc"),
        (TimeSeriesSplit(3), "accuracy"),
    ],
)
def test_fold_scores_are_those_of_separate_fits(x64, cv, scoring):
    X, y = blobs(63)
    X = X.round()  # ties among the scores
    groups = GROUPS if isinstance(cv, GroupKFold) else None
    scores = jaxmpa.cross_val_score(KEY, X, y, cv=cv, groups=groups, scoring=scoring)
    assert_same(scores, by_hand(X, y, Config(), cv.split(X, y, groups), scoring), 1e-6)


def test_batch_axes_text_labels_and_chunks():
    (X, y), rates = blobs(60), np.array([0.0, 0.1, 1.0])
    stack = np.stack([X, X[::-1]])
    config = Config.paper(learning_rate=rates[:, None], max_epochs=2)
    scores = jaxmpa.cross_val_score(KEY, stack, np.array(["a", "b"])[y], config, chunk_size=7)
    assert scores.shape == (3, 2, 5)
    assert_same(
        scores[2, 1], jaxmpa.cross_val_score(KEY, stack[1], y, config.replace(learning_rate=1.0))
    )


def test_a_test_row_cannot_reach_the_fit():
    X, y = blobs(60)
    cv = [(np.arange(40), np.arange(40, 60))]
    wild = X.copy()
    wild[59] *= 1e6
    fit = jaxmpa.fit(KEY, X[:40], y[:40])
    assert_same(
        jaxmpa.cross_val_score(KEY, wild, y, cv=cv)[0], jaxmpa.accuracy(fit, wild[40:], y[40:])
    )


def test_failed_folds():
    X, y = blobs(60)
    broken = np.where(np.arange(60)[:, None] == 3, np.nan, X)
    with pytest.raises(ValueError, match="NaN"):
        jaxmpa.cross_val_score(KEY, broken, y)
    with pytest.warns(jaxmpa.FitWarning, match="NaN"):
        result = jaxmpa.permutation_test_score(KEY, np.stack([X, broken]), y, n_permutations=2)
    assert np.isnan(result.pvalue).tolist() == [False, True]
    with pytest.raises(ValueError, match="two classes, not 3"):
        jaxmpa.cross_val_score(KEY, X, np.arange(60) % 3)
    with pytest.warns(jaxmpa.FitWarning, match="roc_auc is undefined"):
        jaxmpa.cross_val_score(KEY, X, np.sort(y), cv=KFold(5), scoring="roc_auc")
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        jaxmpa.cross_val_score(KEY, X, y, groups=GROUPS[:60])
    with pytest.raises(ValueError, match="scoring"):
        jaxmpa.cross_val_score(KEY, X, y, scoring="f1")


def test_permutations_stay_within_groups_and_are_uniform():
    y = blobs(63)[1] == 1
    shuffles = Permutations(y, GROUPS, [0, 0])
    labels = shuffles.labels(0, 2000)
    assert (labels[0] == y).all()
    assert (shuffles.labels(5, 9) == labels[5:9]).all()
    for group in range(7):
        assert (labels[:, group == GROUPS].sum(1) == y[group == GROUPS].sum()).all()
        assert np.abs(labels[:, group == GROUPS].mean(0) - y[group == GROUPS].mean()).max() < 0.05


def test_stratified_folds_follow_the_labels_as_a_new_split_would():
    y = blobs(60)[1] == 1
    shuffles = Permutations(y, np.zeros(60, int), [0, 0])
    labels = shuffles.labels(1, 20)
    test = Folds.of(StratifiedKFold(5), y, None).test
    for permuted, places in zip(labels, shuffles.follow(labels), strict=True):
        assert (np.sort(places[test]) == Folds.of(StratifiedKFold(5), permuted, None).test).all()


def test_the_permutation_test_means_what_scikit_learns_does(x64):
    X, y = blobs(63, gap=3.0)
    result = jaxmpa.permutation_test_score(KEY, X, y, cv=KFold(3), groups=GROUPS, n_permutations=19)
    score, null, pvalue = result
    assert_same(score, by_hand(X, y, Config(), KFold(3).split(X), "accuracy").mean())
    labels = Permutations(y, GROUPS, [0, 0]).labels(4, 5)[0]
    assert_same(null[3], by_hand(X, labels, Config(), KFold(3).split(X), "accuracy").mean())
    assert (null.shape, float(pvalue)) == ((19,), 1 / 20)


def test_noise_gives_uniform_p_values_and_chance_accuracy(rng):
    X, y = rng.normal(size=(300, 60, 3)), np.arange(60) % 2
    score, null, pvalue = jaxmpa.permutation_test_score(
        KEY, X, y, n_permutations=49, scoring="roc_auc"
    )
    assert scipy.stats.kstest(np.asarray(pvalue) - rng.random(300) / 50, "uniform").pvalue > 0.01
    assert abs(score.mean() - 0.5) < 0.02
    assert abs(null.mean() - 0.5) < 0.01
    assert abs(jaxmpa.cross_val_score(KEY, X, y).mean() - 0.5) < 0.015
