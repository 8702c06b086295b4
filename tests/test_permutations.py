"""The permutation test: its shuffles, their folds, and the rate of false alarms."""

import jax
import numpy as np
import pytest
import scipy.stats
from common import KEY, assert_same, blobs
from plain_loops import conditions, fold_scores
from sklearn import model_selection
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

import jaxmpa
from jaxmpa import Config
from jaxmpa._data.dataset import ABSENT, Dataset
from jaxmpa.model_selection import PermutationTest
from jaxmpa.model_selection.folds import Splitter
from jaxmpa.model_selection.permutations import Shuffles

pytestmark = pytest.mark.thorough

GROUPS = np.arange(63) % 7


def labelling(y, groups=None, weight=None):
    return Dataset(np.zeros((len(y), 1)), y, groups, weight).labellings[0]


def shuffled(y, groups, numbers, weight=None):
    return y[Shuffles(labelling(y, groups, weight), [0, 0]).sources(numbers)]


def test_labels_move_uniformly_within_groups_and_skip_absent_rows():
    y, weight = blobs(63)[1], np.arange(63) % 10 > 0
    drawn = shuffled(y, GROUPS, range(2000), weight)
    assert (drawn[0] == y).all() and (drawn[:, ~weight] == y[~weight]).all()
    assert (shuffled(y, GROUPS, range(5, 9), weight) == drawn[5:9]).all()
    for own in (np.arange(7)[:, None] == GROUPS) & weight:
        assert (drawn[:, own].sum(1) == y[own].sum()).all()
        assert np.abs(drawn[:, own].mean(0) - y[own].mean()).max() < 0.05


def test_whole_groups_exchange_labels_if_each_has_one(rng):
    subject, diagnosis = rng.permutation(np.repeat(np.arange(6), np.arange(2, 8))), np.arange(6) % 3
    drawn = shuffled(diagnosis[subject], subject, range(3000))
    by_subject = drawn[:, np.unique(subject, return_index=True)[1]]
    assert (drawn == by_subject[:, subject]).all() and (
        np.sort(by_subject) == np.sort(diagnosis)
    ).all()
    counts = np.unique(by_subject, axis=0, return_counts=True)[1]
    assert len(counts) == 90 and scipy.stats.chisquare(counts).pvalue > 0.01


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    "cv",
    [
        StratifiedKFold(4),
        StratifiedKFold(3, shuffle=True, random_state=0),
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.StratifiedShuffleSplit(2, random_state=0),
        model_selection.StratifiedGroupKFold(3),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        model_selection.GroupShuffleSplit(2, random_state=0),
        model_selection.LeavePGroupsOut(2),
        GroupKFold(3),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_each_permutation_gets_the_folds_that_scikit_learn_would_give_it(cv, rng):
    for y in (rng.choice(3, 63, p=[0.2, 0.3, 0.5]), GROUPS % 3):
        one, splitter = labelling(y, GROUPS), Splitter(cv)
        sources = Shuffles(one, [0, 0]).sources(range(12))
        found = splitter.shuffled(y, one, sources, splitter.folds(y, one))
        for source, *sides in zip(sources, *found, strict=True):
            for ours, theirs in zip(
                sides, zip(*cv.split(y, y[source], GROUPS), strict=True), strict=True
            ):
                assert [rows[rows != ABSENT].tolist() for rows in ours] == [
                    r.tolist() for r in theirs
                ]


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("cv", "options"), [(KFold(3), {}), (StratifiedKFold(3), {"memory_budget": 3e5})]
)
def test_the_scores_are_those_of_the_plain_loop(x64, rng, cv, options):
    X, y = conditions(63, 3, gap=3.0)
    weights = {"sample_weight": rng.uniform(0.5, 2, 63), "class_weight": "balanced"}
    given = {"cv": cv, "groups": GROUPS, "n_permutations": 9, **weights, **options}
    score, null, pvalue = jaxmpa.permutation_test_score(KEY, X, y, **given)
    drawn = shuffled(y, GROUPS, range(10))
    own = weights["sample_weight"]
    of_class = np.bincount(y, own) / np.bincount(y)  # this part of a weight follows the label
    expected = [
        fold_scores(
            X, z, cv.split(X, z), **weights | {"sample_weight": own / of_class[y] * of_class[z]}
        ).mean()
        for z in drawn
    ]
    assert_same(np.append(score, null), np.array(expected), 1e-6)
    assert float(pvalue) == 1 / 10


def test_rare_positives_give_a_p_value_for_every_key(rng):
    X, y = rng.normal(size=(40, 3)), np.arange(40) % 10 == 0
    for seed in range(300):
        given = {"cv": 2, "scoring": "roc_auc", "n_permutations": 19}
        _, null, pvalue = jaxmpa.permutation_test_score(jax.random.key(seed), X, y, **given)
        assert np.isfinite(null).all() and 0 < pvalue <= 1


def test_patients_and_controls(rng):
    subject = np.repeat(np.arange(12), 5)
    X, y = rng.normal(size=(60, 3)) + 5 * (subject % 2)[:, None], subject % 2
    halves = [(subject < 6, subject >= 6), (subject >= 6, subject < 6)]
    given = {"cv": halves, "groups": subject, "n_permutations": 199}
    assert jaxmpa.permutation_test_score(KEY, X, y, **given).pvalue < 0.03
    with pytest.raises(ValueError, match="nothing can be permuted"):
        jaxmpa.permutation_test_score(KEY, X, y, groups=y)


def test_the_correction_takes_each_permutations_best_score():
    null = np.array([[0.5, 0.9, 0.4], [0.7, 0.3, 0.5], [np.nan] * 3, [0.1, 0.1, 0.1]])
    test = PermutationTest(np.array([0.8, 0.7, np.nan, 0.2]), null, None)
    assert_same(test.corrected_pvalue, np.array([2 / 4, 3 / 4, np.nan, 1]))


def test_a_failed_dataset_has_no_p_value():
    X, y = blobs(60)
    with pytest.warns(jaxmpa.FitWarning, match="NaN"):
        result = jaxmpa.permutation_test_score(KEY, [X, X * np.nan], y, n_permutations=2)
    assert np.isnan([result.pvalue, result.corrected_pvalue]).tolist() == [[False, True]] * 2


COUNT, ROWS = 400, 36
SUBJECT = np.arange(ROWS) // 3


def null_designs():
    """Studies of pure noise, as arguments that replace those of two plain classes."""
    rng = np.random.default_rng(1)
    noise, three = rng.normal(size=(2, COUNT, ROWS, 3)), np.arange(ROWS) % 3
    lengths = rng.integers(27, ROWS + 1, COUNT)
    yield "two classes", {}
    yield "three classes", {"y": three}
    yield "pairs", {"y": three, "pairwise": True}
    yield "weights", {"sample_weight": rng.uniform(0.1, 2, (COUNT, ROWS))}
    rare = np.arange(ROWS) % 6 == 0
    yield "weights that balance", {"y": rare, "sample_weight": 1 + 4 * rare}
    yield (
        "those, uneven",
        {"y": rare, "sample_weight": (1 + 4 * rare) * rng.uniform(0.5, 2, (COUNT, ROWS))},
    )
    yield "rare", {"y": three == 0, "class_weight": "balanced", "scoring": "balanced_accuracy"}
    yield "X_test", {"X_test": noise[0] + noise[1]}
    yield "features", {"features": [[0], [1, 2]]}
    yield (
        "ragged",
        {
            "X": [X[:n] for X, n in zip(noise[0], lengths, strict=True)],
            "y": [rng.permutation(n) % 2 for n in lengths],
        },
    )
    # Folds of whole groups are balanced for some labellings only, so each study draws its own.
    diagnoses = rng.permuted(np.tile(np.arange(ROWS // 3) % 2, (COUNT, 1)), axis=1)
    by_subject = {"y": diagnoses[:, SUBJECT], "groups": SUBJECT, "cv": GroupKFold(3)}
    yield "whole groups", {"X": noise[0] + 2 * noise[1][:, SUBJECT], **by_subject}


@pytest.mark.parametrize("design", dict(null_designs()).values(), ids=dict(null_designs()))
def test_one_study_of_noise_in_twenty_is_significant(design, rng):
    X = np.random.default_rng(1).normal(size=(COUNT, ROWS, 3))
    given = {"X": X, "y": np.arange(ROWS) % 2, "cv": 3, "n_permutations": 19, **design}
    test = jaxmpa.permutation_test_score(KEY, config=Config(rule="shared"), chunk_size=64, **given)
    assert np.mean(np.asarray(test.pvalue) < 0.051) < 0.08
    # Accuracies often tie, which raises p. With ties broken at random it must be uniform.
    ties = np.isclose(test.permutation_scores, test.score[..., None]).sum(-1)
    broken = np.asarray(test.pvalue) - rng.random(ties.shape) * (1 + ties) / 20
    assert 0.02 < np.mean(broken <= 0.05) < 0.08
    assert scipy.stats.kstest(broken.reshape(COUNT, -1)[:, 0], "uniform").pvalue > 0.001
    error = test.score.std() / COUNT**0.5
    assert abs(test.score.mean() - test.permutation_scores.mean()) < 3 * error


def test_one_map_of_noise_in_twenty_is_significant_anywhere(rng):
    X, y = rng.normal(size=(COUNT, ROWS, 6)), np.arange(ROWS) % 2
    given = {"features": [np.arange(i, i + 3) for i in range(4)], "cv": 3, "scoring": "roc_auc"}
    test = jaxmpa.permutation_test_score(
        KEY, X, y, Config(rule="shared"), n_permutations=19, **given
    )
    studies = [PermutationTest(*one) for one in zip(*map(np.asarray, test), strict=True)]
    corrected = np.array([study.corrected_pvalue for study in studies])
    assert 0.02 < np.mean(corrected.min(1) < 0.051) < 0.08 < np.mean(test.pvalue.min(1) < 0.051)
