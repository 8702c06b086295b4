"""Each cross-validation job against the plain loop over MPAClassifier that it replaces."""

import itertools
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from common import KEY, assert_same, blobs, further, keys
from plain_loops import conditions, fold_models, fold_scores
from sklearn import metrics as peer_metrics
from sklearn import model_selection
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)

import jaxmpa
from jaxmpa import Config, FitWarning, MPAClassifier, Status
from jaxmpa._batch import batch, progress
from jaxmpa._pairs.samples import ABSENT, Samples
from jaxmpa.model_selection import metrics

GROUPS = np.arange(63) % 7


def test_metrics_are_scikit_learns_with_ties_weights_and_padding(rng):
    codes, weight = rng.integers(ABSENT, 2, (20, 30), np.int8), rng.random((20, 30))
    scores = np.where(codes[:, None] == ABSENT, np.nan, rng.normal(size=(20, 2, 30)).round())
    test = Samples(codes, codes, weight, 2)
    for name, metric in (metrics.OF_CLASSES | metrics.OF_SCORES).items():
        given = scores if name in metrics.OF_SCORES else scores > 0
        peer = vars(peer_metrics)[f"{name}_score"]
        for (i, j), found in np.ndenumerate(metric(given, test)):
            live = codes[i] != ABSENT
            assert_same(
                found, peer(codes[i, live], given[i, j, live], sample_weight=weight[i, live])
            )


@pytest.mark.parametrize(
    ("cv", "scoring", "n_classes"),
    [
        (StratifiedKFold(4), "accuracy", 2),
        (ShuffleSplit(3, test_size=0.3, random_state=0), "roc_auc", 2),
        (TimeSeriesSplit(3), "accuracy", 2),
        (StratifiedKFold(4, shuffle=True, random_state=1), "accuracy", 4),
        (GroupKFold(3), "balanced_accuracy", 3),
    ],
)
def test_fold_scores_are_those_of_separate_fits(x64, cv, scoring, n_classes):
    X, y = conditions(63, n_classes)
    groups = GROUPS if isinstance(cv, GroupKFold) else None
    scores = jaxmpa.cross_val_score(KEY, X, y, cv=cv, groups=groups, scoring=scoring)
    assert_same(scores, fold_scores(X, y, cv.split(X, y, groups), scoring), 1e-6)


def test_a_class_that_a_training_fold_lacks_is_never_predicted(x64):
    X, y = conditions(63, 4)
    folds = [(np.flatnonzero(y != 1), np.arange(63))]
    assert_same(jaxmpa.cross_val_score(KEY, X, y, cv=folds), fold_scores(X, y, folds), 1e-6)


def test_each_pair_is_scored_on_its_own_rows(x64):
    X, y = conditions(103, 4)  # enough that no pair borrows its scale from the other classes
    folds, found = list(StratifiedKFold(4).split(X, y)), {}
    for scoring in ("accuracy", "roc_auc"):
        found[scoring] = jaxmpa.cross_val_score(KEY, X, y, cv=4, scoring=scoring, pairwise=True)
        for pair, scores in zip(itertools.combinations(range(4), 2), found[scoring], strict=True):
            own = [[rows[np.isin(y[rows], pair)] for rows in fold] for fold in folds]
            assert_same(scores, fold_scores(X, y, own, scoring), 1e-6)
    mean = jaxmpa.cross_val_score(KEY, X, y, cv=4, scoring="roc_auc")
    assert_same(mean, found["roc_auc"].mean(0), 1e-6)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 4.0}])
def test_weights_are_worked_out_in_each_training_fold(x64, rng, class_weight):
    X, y = conditions(63, 3)
    weight = rng.uniform(0.2, 2, 63) * (rng.random(63) > 0.1)
    given = {"sample_weight": weight, "class_weight": class_weight}
    expected = fold_scores(X, y, GroupKFold(3).split(X, y, GROUPS), **given)
    X[weight == 0] = np.nan
    scores = jaxmpa.cross_val_score(KEY, X, y, cv=GroupKFold(3), groups=GROUPS, **given)
    assert_same(scores, expected, 1e-6)


def test_subjects_with_their_own_rows_labels_runs_and_weights(x64, rng):
    lengths, names = (63, 50, 41), np.array(["car", "face", "house"])
    Xs, ys = zip(*(conditions(n, 2 + (n > 41), seed=n) for n in lengths), strict=True)
    ys, runs = [names[::-1][y] for y in ys], [np.arange(n) // 16 for n in lengths]
    weights, cv = [rng.uniform(0.5, 2, n) for n in lengths], LeaveOneGroupOut()
    given = {"cv": cv, "groups": runs, "sample_weight": weights}
    scores = jaxmpa.cross_val_score(KEY, [np.stack([X, X[::-1]]) for X in Xs], ys, **given)
    labels = jaxmpa.cross_val_predict(KEY, list(map(pd.DataFrame, Xs)), ys, **given)
    assert scores.shape == (3, 2, 4)
    assert np.isnan(scores).sum() == 2 and np.isnan(scores[2, :, 3]).all()  # it has three runs
    for i, (X, y, run, weight) in enumerate(zip(Xs, ys, runs, weights, strict=True)):
        for j, table in enumerate((X, X[::-1])):
            expected = fold_scores(table, y, cv.split(X, y, run), sample_weight=weight)
            assert_same(scores[i, j, : len(expected)], expected, 1e-6)
        params = {"cv": cv, "groups": run, "params": {"sample_weight": weight}}
        assert (
            labels[i] == model_selection.cross_val_predict(MPAClassifier(), X, y, **params)
        ).all()


def test_labels_with_leading_axes_get_their_own_folds(x64, rng):
    X, y = conditions(63, 2)
    ys = np.stack([y, np.sort(y), np.arange(63) % 5 == 0])
    scores = jaxmpa.cross_val_score(KEY, np.stack([X, -X[::-1]])[:, None], ys, cv=4)
    for (i, table), (j, y) in itertools.product(enumerate((X, -X[::-1])), enumerate(ys)):
        assert_same(scores[i, j], fold_scores(table, y, StratifiedKFold(4).split(X, y)), 1e-6)


def test_keys_settings_text_labels_and_chunks():
    (X, y), rates = blobs(60), np.array([0.0, 0.1, 1.0])
    stack, config = np.stack([X, X[::-1]]), Config(learning_rate=rates[:, None], keep="last")
    options = {"chunk_size": 4, "memory_budget": 2e5}
    scores = jaxmpa.cross_val_score(keys(2), stack, np.array(["a", "b"])[y], config, **options)
    assert scores.shape == (3, 2, 5)
    for fold, (train, test) in enumerate(StratifiedKFold(5).split(X, y)):
        fit = jaxmpa.fit(keys(2)[1], stack[1, train], y[train], config.replace(learning_rate=1.0))
        assert_same(scores[2, 1, fold], jaxmpa.accuracy(fit, stack[1, test], y[test]))


@pytest.mark.parametrize("preset", ["paper", *further("default")])
def test_column_sets_of_any_length(x64, preset):
    X, y = conditions(30, 3, d=40, gap=0.3)  # a pair trains on 13 or 14 rows
    sets = [[5, -1, 7], np.arange(40) % 3 == 0, [2], np.arange(20, 40)]
    sets, config = (sets, Config()) if preset == "default" else (sets[::2], Config.paper())
    given = {"cv": 3, "features": sets, "method": "decision_function"}
    scores = jaxmpa.cross_val_predict(KEY, np.stack([-X, X]), y, config, **given)
    for found, columns in zip(scores[1], sets, strict=True):
        for model, test in fold_models(
            X[:, columns], y, StratifiedKFold(3).split(X, y), preset=preset
        ):
            assert_same(found[test], model.decision_function(X[test][:, columns]), 1e-6)


def test_a_searchlight_copies_little_compiles_little_and_shows_progress(
    rng, tmp_path, programs, monkeypatch, capsys
):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (40, 50_000))
    X[:], y = rng.normal(size=X.shape), np.arange(40) % 2
    X[:, 0], X[3, 1] = X[:, 0] + 9 * y, np.nan
    sets = [[0, 9], [1, 9], *(rng.choice(49_998, k, False) + 2 for k in rng.integers(1, 6, 3000))]
    given = {"features": sets, "cv": 2, "memory_budget": 8e6}
    with pytest.warns(FitWarning, match="2 of 6004 fits failed"):
        first = jaxmpa.cross_val_score(KEY, X, y, progress=False, **given)
    assert len(programs) == 1 and not capsys.readouterr().err
    assert first[0].min() == 1 and abs(first[2:].mean() - 0.5) < 0.02
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    tracemalloc.start()
    with pytest.warns(FitWarning):
        jaxmpa.cross_val_score(KEY, X, y, **given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
    assert "6004/6004" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"memory_budget": 1e5}], ids=["at once", "in chunks"])
def test_training_once_and_testing_on_many(x64, monkeypatch, options):
    X = np.stack([conditions(63, 3, noise=i)[0] for i in range(6)]).reshape(2, 3, 63, 3)
    y, trained, solve = conditions(63, 3)[1], [], batch._solve
    monkeypatch.setattr(batch, "_solve", lambda c, **k: trained.append(c.count) or solve(c, **k))
    sets = [[0, 1, 2], [2]]
    given = {"X_test": X[:, :, None], "features": sets, "cv": 3}
    scores = jaxmpa.cross_val_score(KEY, X[:, None], y, **given, **options)
    assert (
        scores.shape == (2, 3, 3, 2, 3) and sum(trained) == 2 * 3 * 2 * 3 * 3
    )  # the last for the pairs
    for subject, time, (k, columns) in itertools.product(range(2), range(3), enumerate(sets)):
        tables = X[subject][..., columns]
        models = fold_models(tables[time], y, StratifiedKFold(3).split(y, y))
        expected = [[m.score(table[test], y[test]) for table in tables] for m, test in models]
        assert_same(scores[subject, :, time, k], np.transpose(expected), 1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_out_of_fold_predictions_and_fits(x64, n_classes):
    X, y = conditions(63, n_classes)
    y = 10 * y - 5
    labels = jaxmpa.cross_val_predict(KEY, X, y, cv=4)
    assert (labels == model_selection.cross_val_predict(MPAClassifier(), X, y, cv=4)).all()
    scores = jaxmpa.cross_val_predict(KEY, X, y, cv=4, method="decision_function")
    fits = jaxmpa.cross_val_fit(KEY, X, y, cv=4)
    assert fits.shape == ((4,) if n_classes == 2 else (6, 4))
    for fold, (model, test) in enumerate(fold_models(X, y, StratifiedKFold(4).split(X, y))):
        assert_same(scores[test], model.decision_function(X[test]), 1e-6)
        own = fits[..., fold]
        assert_same(own.points.reshape(model.points_.shape), model.points_, 1e-6)
        assert (own.classes == model.classes_[model.pairs_].squeeze()).all()


def test_the_fits_of_column_sets_are_padded_with_zeros(x64):
    X, y = conditions(28, 2, d=20)
    sets = [np.arange(20), [4, 2, 9]]
    fits = jaxmpa.cross_val_fit(KEY, X, np.array(["no", "yes"])[y], cv=2, features=sets)
    assert fits.shape == (2, 2) and fits.classes[0, 0].tolist() == [0, 1]
    for fit, columns in zip(fits, sets, strict=True):
        model, _ = next(fold_models(X[:, columns], y, StratifiedKFold(2).split(X, y)))
        coef = np.pad(model.coef_[0], (0, 20 - len(columns)))
        assert_same(fit[0].plane.normal, coef / np.linalg.norm(coef), 1e-6)
        assert np.abs(jaxmpa.decision_function(fit[0], fit[0].points)).max() < 1e-6


def test_a_splitter_sees_the_callers_data():
    X, y = blobs(60)
    X = pd.DataFrame(X)
    y = np.array(["no", "yes"])[y]
    days = np.repeat(["mon", "tue"], 30)
    seen = []

    class ByDay:
        def split(self, X, y, groups):
            seen.append((X, y, groups))
            yield np.flatnonzero(groups == "mon"), groups == "tue"

    jaxmpa.permutation_test_score(KEY, X, y, cv=ByDay(), groups=days, n_permutations=2)
    assert len(seen) == 3 and (seen[0][1] == y).all() and (seen[1][1] != y).any()
    assert all(a is X and sorted(b) == sorted(y) and c is days for a, b, c in seen)


def test_a_test_row_cannot_reach_the_fit():
    X, y = blobs(60)
    wild, cv = X.copy(), [(np.arange(40), np.arange(40, 60))]
    wild[50:] *= 1e6
    assert_same(*(jaxmpa.cross_val_fit(KEY, rows, y, cv=cv) for rows in (X, wild)), 0)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_timestamps_and_folds_that_repeat_rows(rng, n_classes):
    X, y = conditions(63, n_classes)
    resampled = [(rng.integers(40, size=200), rng.integers(40, 63, 100)) for _ in range(3)]
    for rows, folds in ((X + 1.7e9, list(KFold(3).split(X))), (X, resampled)):
        expected = fold_scores(rows, y, folds)
        assert_same(jaxmpa.cross_val_score(KEY, rows, y, cv=folds), expected, 1e-6)
        assert_same(jaxmpa.cross_val_score(KEY, rows, y, cv=folds, X_test=rows), expected, 1e-6)
        assert expected.mean() > 1.2 / n_classes


@pytest.mark.optimised
def test_hundreds_of_classes_stay_within_the_budget():
    X, y = conditions(3000, 300, d=2, gap=300.0)
    tracemalloc.start()
    scores = jaxmpa.cross_val_score(
        KEY, X, y, cv=[(np.arange(2400), np.arange(2400, 3000))], memory_budget=64e6
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6  # every pair's score of every test row would take 215 MB
    assert scores.mean() > 0.95


@pytest.mark.parametrize("n_classes", [2, 3])
def test_several_metrics_and_functions_of_labels_and_scores(x64, rng, n_classes):
    X, codes = conditions(63, n_classes)
    y, weight = np.array(["a", "b", "c"])[codes], rng.uniform(0.5, 2, 63)

    def hinge(labels, scores, sample_weight):
        return peer_metrics.hinge_loss(labels, scores, sample_weight=sample_weight)

    given = {"cv": 3, "sample_weight": weight}
    listed = ["accuracy", "average_precision", hinge]
    found = jaxmpa.cross_val_score(KEY, X, y, scoring=listed, **given)
    assert list(found) == ["accuracy", "average_precision", "hinge"]
    for name in listed[:2]:
        assert_same(found[name], jaxmpa.cross_val_score(KEY, X, y, scoring=name, **given), 1e-9)
    models = fold_models(X, y, StratifiedKFold(3).split(X, y), weight)
    expected = [hinge(y[test], m.decision_function(X[test]), weight[test]) for m, test in models]
    assert_same(found["hinge"], np.array(expected), 1e-6)
    assert (
        list(jaxmpa.cross_val_score(KEY, X, y, scoring=np.array(listed[:2]), **given)) == listed[:2]
    )
    named = {"plain": "accuracy", "own": hinge}
    tests = jaxmpa.permutation_test_score(KEY, X, y, scoring=named, n_permutations=3, **given)
    assert_same(tests["own"].score, found["hinge"].mean(), 1e-9)
    assert tests["plain"].permutation_scores.shape == (3,)


def test_failed_folds():
    X, y = blobs(60)
    broken = np.where(np.arange(60)[:, None] == 3, np.nan, X)
    both = np.stack([X, broken])
    with pytest.raises(ValueError, match="NaN"):
        jaxmpa.cross_val_score(KEY, broken, y)
    with pytest.raises(ValueError, match="float32"):
        jaxmpa.cross_val_fit(KEY, X + 1e9, y)
    with pytest.raises(ValueError, match="cannot predict.*NaN"):
        jaxmpa.cross_val_predict(KEY, both, y)
    with pytest.warns(FitWarning, match="NaN"):
        scores = jaxmpa.cross_val_predict(KEY, both, y, method="decision_function")
    assert np.isnan(scores).mean(1).tolist() == [0, 1]
    with pytest.warns(FitWarning, match="1 of 10 fits failed"):
        assert np.isnan(jaxmpa.cross_val_score(KEY, X, y, X_test=both)).sum(1).tolist() == [0, 1]
    with pytest.warns(FitWarning, match="one class"):
        assert np.isnan(jaxmpa.cross_val_score(KEY, X, [y, 0 * y])).sum(1).tolist() == [0, 5]
    with pytest.warns(FitWarning, match="one class"):
        fits = jaxmpa.cross_val_fit(KEY, X, [y, 0 * y])
    assert (fits.status[1] == Status.ONE_CLASS).all() and np.isnan(fits.points[1]).all()
    with pytest.warns(FitWarning, match="roc_auc is undefined"):
        jaxmpa.cross_val_score(KEY, X, np.sort(y), cv=KFold(5), scoring="roc_auc")
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        jaxmpa.cross_val_score(KEY, X, y, groups=GROUPS[:60])


X, Y = blobs(60)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"scoring": "f1"}, "scoring"),
        ({"y": 0 * Y}, "two classes"),
        ({"y": None}, "labels are needed"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": np.where(Y, np.nan, 0)}, "NaN"),
        ({"y": [None, "a"] * 30}, "missing"),
        ({"y": Y[:-1]}, "60 rows and y has 59"),
        ({"X": [X, X[:50]], "y": [Y, Y]}, "50 rows and y has 60"),
        ({"X": [X, X[:, :2]]}, "differ only in their rows"),
        ({"X": [X, X], "y": [Y, Y, Y]}, "do not broadcast"),
        ({"X": X[0]}, "must have shape"),
        ({"groups": GROUPS}, "groups has 63"),
        ({"sample_weight": Y - 1}, "negative"),
        ({"class_weight": {2: 1.0}}, "class_weight"),
        ({"features": 2}, "list of arrays"),
        ({"features": [0, 1]}, "list of arrays"),
        ({"features": [[0], []]}, r"features\[1\]"),
        ({"features": [[0], [3]]}, r"features\[1\] does not fit 3 columns"),
        ({"features": [[1, 0, 1]]}, "mask of 0 and 1"),
        ({"X": pd.DataFrame(X), "X_test": pd.DataFrame(X)[[2, 0, 1]]}, "different orders"),
        ({"X": [pd.DataFrame(X), pd.DataFrame(X)[[2, 0, 1]]]}, "different orders"),
        ({"y": np.ma.masked_equal(np.arange(60) % 3, 2)}, "masked"),
        ({"scoring": []}, "scoring"),
        ({"scoring": peer_metrics.get_scorer("f1")}, "labels and scores"),
        ({"features": []}, "at least one"),
        ({"X_test": X[:, :2]}, "X_test has 2 features"),
        ({"X_test": X[:50]}, "X_test has 50 rows"),
        ({"cv": [([0, 1], [60])]}, "cv must give"),
        ({"cv": [([0, 1], [])]}, "test rows"),
        ({"cv": [(np.flatnonzero(Y), [0])]}, "one class"),
        ({"memory_budget": 0}, "memory_budget"),
    ],
)
def test_bad_arguments_are_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        jaxmpa.cross_val_score(KEY, **{"X": X, "y": Y, **changes})


def test_other_refusals():
    with pytest.raises(ValueError, match="exactly one test set"):
        jaxmpa.cross_val_predict(KEY, X, Y, cv=TimeSeriesSplit(3))
    with pytest.raises(ValueError, match="method"):
        jaxmpa.cross_val_predict(KEY, X, Y, method="predict_proba")
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda X: jaxmpa.cross_val_score(KEY, X, Y))(X)
