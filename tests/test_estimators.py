import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from common import assert_same, blobs
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxmpa
from jaxmpa import Config, CurvedMPAClassifier, MPAClassifier, MPAClassifierCV
from jaxmpa.config import FIELDS
from jaxmpa.rules import SharedRule


class Timid(SharedRule):
    def update(self, model, mistake, config):
        return super().update(model, mistake._replace(rate=mistake.rate / 3), config)


def like_the_perceptron(estimator):
    reason = "one long step is not several short"
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks([MPAClassifier()], expected_failed_checks=like_the_perceptron)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.thorough
@parametrize_with_checks([CurvedMPAClassifier()], expected_failed_checks=like_the_perceptron)
def test_scikit_learn_checks_of_a_curve(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "config"),
    [
        (MPAClassifier(random_state=3), Config()),
        (MPAClassifier(random_state=3, rule="shared"), Config(rule="shared")),
        (MPAClassifier(random_state=3, shrinkage=0.9), Config(shrinkage=0.9)),
        (MPAClassifier(random_state=3, rule=Timid()), Config(rule=Timid())),
        (MPAClassifier(random_state=3, preset="paper", max_epochs=9), Config.paper(max_epochs=9)),
        (
            MPAClassifier(random_state=3, frame="scaled", keep="last", max_epochs=2),
            Config(frame="scaled", keep="last", max_epochs=2),
        ),
    ],
)
def test_it_is_the_functional_fit(model, config):
    X, y = blobs()
    fit = jaxmpa.fit(jax.random.key(3), X, y, config)
    model.fit(X, y)
    assert_same(model.points_[0], fit.points)
    assert_same(np.append(model.coef_, model.intercept_), np.append(*fit.plane) * fit.boundary.gain)
    assert model.n_iter_ == fit.n_epochs
    assert model.kept_epoch_.tolist() == [fit.kept_epoch]


def test_many_classes_on_a_raw_frame():
    X, y = load_wine(return_X_y=True, as_frame=True)
    y = pd.Series(np.array(["barolo", "grignolino", "barbera"])[y], dtype="category")
    assert cross_val_score(MPAClassifier(), X, y).mean() > 0.95
    model = MPAClassifier().fit(X, y)
    assert model.points_.shape == (3, 13, 13)
    assert model.feature_names_in_.tolist() == list(X)


@pytest.mark.parametrize("make", [MPAClassifier, CurvedMPAClassifier])
def test_pickles_hold_no_device_arrays(make):
    X, y = blobs()
    model = make().fit(X, y)
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    "setting",
    [
        *({"class_weight": w} for w in ({0: -1, 1: -1}, {0: 1, "1": 2}, {0: "a"}, "even", [1, 2])),
        {"alpha": [1, 2]},
        {"rule": "x"},
        {"rule": jaxmpa.Config.perceptron().algorithm},
        {"shrinkage": "much"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        MPAClassifier(**setting).fit(*blobs())


def test_balanced_classes_count_the_weights_of_their_rows(rng):
    X, y = blobs()
    weight = rng.uniform(1, 2, len(y)) * (1 + 4 * y)
    expected = MPAClassifier().fit(X, y, weight / np.bincount(y, weight)[y])
    assert_same(MPAClassifier(class_weight="balanced").fit(X, y, weight).coef_, expected.coef_)


def test_shrinkage_reaches_a_curve():
    X, y = blobs()
    X[:, 1] += 3 * X[:, 0]
    fit = jaxmpa.fit(jax.random.key(0), X, y, Config(boundary="oriented", shrinkage=1.0))
    assert_same(CurvedMPAClassifier(shrinkage=1.0).fit(X, y).points_[0], fit.points, 1e-3)


def test_meta_estimators():
    X, y = blobs(120, gap=3.0)
    pipeline = make_pipeline(StandardScaler(), MPAClassifier())
    grid = {"mpaclassifier__learning_rate": [0.01, 0.1]}
    assert GridSearchCV(pipeline, grid, scoring="roc_auc", n_jobs=2).fit(X, y).best_score_ > 0.9
    probabilities = CalibratedClassifierCV(MPAClassifier()).fit(X, y).predict_proba(X)[:, 1]
    assert probabilities[y == 1].mean() > 0.7 > 0.3 > probabilities[y == 0].mean()


def test_folds_and_clones_share_one_compilation(programs):
    cross_val_score(MPAClassifier(), *blobs(641, 7))  # 512 and 513 training rows
    assert len(programs) == 1


EVERY_ESTIMATOR = pytest.mark.parametrize(
    "make", [MPAClassifier, CurvedMPAClassifier, MPAClassifierCV]
)


def test_every_setting_of_a_config_is_a_parameter():
    plane, curve = (set(make().get_params()) for make in (MPAClassifier, CurvedMPAClassifier))
    assert set(FIELDS) - plane == {"boundary", "n_points", "history"}
    assert set(FIELDS) - curve == {"rule", "alpha", "spread", "history"}


@EVERY_ESTIMATOR
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_sparse_table_gives_the_result_of_the_dense_one(make, form, rng):
    kinds = rng.integers(4, size=(90, 3))
    hot, y = OneHotEncoder().fit_transform(kinds).asformat(form), kinds[:, :2].sum(1) // 3
    expected = make().fit(hot.toarray(), y).decision_function(hot.toarray())
    assert_same(make().fit(hot, y).decision_function(hot), expected, 1e-9)


@EVERY_ESTIMATOR
def test_a_sparse_table_past_the_limit_is_refused_as_it_is(make):
    with pytest.raises(ValueError, match="4096"):
        make().fit(scipy.sparse.eye_array(10**6), np.arange(10**6) % 2)


def test_a_plane_predicts_without_making_rows_dense(monkeypatch):
    X, y = blobs()
    model, rows = MPAClassifier().fit(X, y), scipy.sparse.csr_array(X)
    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", None)
    assert (model.predict(rows) == model.predict(X)).all()
    with pytest.raises(ValueError, match="NaN"):
        model.predict(rows * np.nan)


@EVERY_ESTIMATOR
def test_a_fit_that_raises_changes_nothing(make):
    X, y = blobs()
    bad = np.full((60, 5), np.nan), np.arange(60) % 3
    for model in (fresh := make(), fitted := make().fit(X, y)):
        with pytest.raises(ValueError, match="NaN"):
            model.fit(*bad)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_same(fitted.decision_function(X), make().fit(X, y).decision_function(X), 0)


@pytest.mark.parametrize(
    "model", [MPAClassifier(), MPAClassifierCV("planes", cv=StratifiedKFold(3))]
)
@pytest.mark.parametrize("dtype", [object, "str", "string"])
def test_a_text_label_may_be_missing_from_a_row_of_weight_zero(model, dtype):
    X, y = blobs()
    labels = pd.Series([None] * 3 + np.array(["a", "b"])[y[3:]].tolist(), dtype=dtype)
    expected = model.fit(X[3:], labels[3:]).decision_function(X)
    assert_same(model.fit(X, labels, np.arange(60) > 2).decision_function(X), expected)
    with pytest.raises(ValueError, match="missing"):
        model.fit(X, labels)


def test_labels_as_bytes():
    X, y = blobs(gap=20.0)
    labels = np.array([b"a", b"b"])[y]
    assert (MPAClassifier().fit(X, labels).predict(X) == labels).all()


def test_a_flat_curve_has_the_points_of_the_plane():
    X, y = blobs()
    flat = CurvedMPAClassifier(boundary="hyperplane").fit(X, y)
    assert_same(flat.points_, MPAClassifier().fit(X, y).points_)


@pytest.mark.parametrize("make", [MPAClassifier, CurvedMPAClassifier])
def test_points_need_a_fit(make):
    with pytest.raises(NotFittedError):
        _ = make().points_
