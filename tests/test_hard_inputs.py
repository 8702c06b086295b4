"""Awkward data gives the right result, or a refusal with the cause, through each interface."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from common import KEY, Batched, Functional, assert_same, blobs, further
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

import jaxmpa
from jaxmpa import CurvedMPAClassifier, MPAClassifier, MPAClassifierCV


@pytest.fixture(params=[Functional, Batched, MPAClassifier, CurvedMPAClassifier, MPAClassifierCV])
def make(request):
    return request.param


OF_ITS_OWN_SHAPE = pytest.mark.parametrize(
    "make", [MPAClassifier, *further(Functional, Batched, CurvedMPAClassifier, MPAClassifierCV)]
)
ESTIMATORS = pytest.mark.parametrize(
    "make", [MPAClassifier, *further(CurvedMPAClassifier, MPAClassifierCV)]
)
X, Y = blobs(400, 4, gap=3.0)
TEST = blobs(2000, 4, gap=3.0, seed=1)


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@OF_ITS_OWN_SHAPE
def test_one_feature(make):
    model = make().fit([[0.0], [1], [2], [8], [9], [10]], [0, 0, 0, 1, 1, 1])
    assert model.predict([[-50.0], [4.5], [5.5], [50]]).tolist() == [0, 0, 1, 1]


@ESTIMATORS
def test_two_rows_with_text_labels(make):
    model = make().fit([[0.0, 0], [2, 2]], ["no", "=yes"])
    assert model.predict([[0.9, 1], [1.1, 1], [5, -3.1], [5, -2.9]]).tolist() == ["no", "=yes"] * 2


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2), (False, True), (3.0, 7.0)])
def test_label_spellings(make, labels):
    plain, model = make().fit(X, Y), make().fit(X, np.array(labels)[Y])
    assert_same(model.decision_function(X), plain.decision_function(X), 1e-5)
    assert (model.predict(X) == np.array(labels)[plain.predict(X)]).all()
    assert model.predict(X).dtype.kind == np.array(labels).dtype.kind


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((X, 0 * Y), "one class"),
        ((X[:0], Y[:0]), "no rows|0 sample"),
        ((changed(X, (5, 1), np.nan), Y), "NaN"),
        ((changed(X, (0, 0), -np.inf), Y), "infinity"),
        ((X, changed(Y, 5, np.nan)), "NaN"),
        ((X, Y, changed(Y + 1, 5, -1)), "negative"),
        ((X, Y, 0 * Y), "zero"),
        ((X, Y, Y), "one class"),
        ((X * 1e-60, Y), "float32"),
        ((X * 1e60, Y), "too large"),
        ((np.ma.masked_greater(X, 3), Y), "NaN"),
        ((X, Y[:-1]), r"400.*399"),
        ((X, np.ma.masked_array(Y, np.arange(400) == 5)), "NaN|masked"),
        ((pd.DataFrame(X).assign(town="Oslo").rename(columns=str), Y), "string"),
        ((pd.DataFrame(changed(X, (5, 1), np.nan)).astype("Float64"), Y), "NaN"),
        ((np.broadcast_to(np.float32(0), (4097, 4097)), np.arange(4097) % 2), "4096"),
    ],
)
def test_refusals(make, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make().fit(*arguments)


@pytest.mark.parametrize("make", [Functional, Batched])
def test_labels_that_the_functional_interface_cannot_hold(make):
    for y, cause in [
        (np.arange(400) % 3, "more than two"),
        (Y.astype(str), "text"),
        (Y << 40, "32"),
        (Y + 20240101.0, "32"),
    ]:
        with pytest.raises(ValueError, match=cause):
            make().fit(X, y)


@pytest.mark.parametrize("make", [Functional, Batched])
def test_the_functional_interface_refuses_a_sparse_matrix(make):
    with pytest.raises(ValueError, match="sparse"):
        make().fit(scipy.sparse.csr_array(X), Y)


def test_a_negative_rate():
    with pytest.raises(ValueError, match="learning_rate"):
        MPAClassifier(learning_rate=-1).fit(X, Y)
    config = jaxmpa.Config(learning_rate=-1.0)
    with pytest.raises(ValueError, match="learning_rate"):
        jaxmpa.fit(KEY, X, Y, config)
    assert jax.jit(jaxmpa.fit)(KEY, X, Y, config).status == jaxmpa.Status.BAD_SETTING


def test_rows_of_weight_zero_are_absent(make):
    places = [0, 0, 17, 200, 400]
    padded = (
        np.insert(X, places, np.nan, 0),
        np.insert(Y, places, 9),
        np.insert(0 * Y + 1, places, 0),
    )
    assert_same(make().fit(*padded).decision_function(X), make().fit(X, Y).decision_function(X))


@pytest.mark.parametrize("majority", [0, 1])
def test_nothing_to_separate(make, majority):
    y = np.where(np.arange(400) < 208, majority, 1 - majority)
    same = np.concatenate([np.tile(X[:8], (26, 1)), np.tile(X[:8], (24, 1))])
    for rows in (same, np.full((400, 4), 0.1)):
        model = make().fit(rows, y)
        assert np.isfinite(model.decision_function(rows)).all()
        assert (model.predict(rows) == majority).all()


@OF_ITS_OWN_SHAPE
def test_constant_duplicated_and_one_hot_columns(make):
    def widen(X):
        hot = np.eye(3)[np.arange(len(X)) % 3]
        return np.column_stack([np.full(len(X), 0.1), X, X[:, 0], hot])

    model = make().fit(widen(X), Y)
    assert model.score(widen(TEST[0]), TEST[1]) > make().fit(X, Y).score(*TEST) - 0.015
    scores = model.decision_function(widen(X))
    assert_same(model.decision_function(changed(widen(X), np.s_[:, 0], 99)), scores, 0)
    assert not hasattr(model, "coef_") or model.coef_[0, 0] == 0


def test_a_column_equal_to_the_label(make):
    model = make().fit(changed(X, np.s_[:, 2], Y), Y)
    assert model.score(changed(TEST[0], np.s_[:, 2], TEST[1]), TEST[1]) == 1


@pytest.mark.parametrize(
    "distort",
    [lambda X: X * np.logspace(-15, 15, 4), lambda X: (X / 2 + 1e6).astype(np.float32)],
    ids=["scales", "float32 far from zero"],
)
def test_units_do_not_matter(make, distort):
    model = make().fit(distort(X), Y)
    assert abs(model.score(distort(TEST[0]), TEST[1]) - make().fit(X, Y).score(*TEST)) < 0.01


def test_timestamps_in_32_bit_mode(make):
    if make in (Functional, Batched):
        for rows in (X + 1e9, changed(X + 1e9, 0, 0)):
            with pytest.raises(ValueError, match="float32"):
                make().fit(rows, Y)
    else:
        model = make().fit(X + 1e9, Y)
        assert abs(model.score(TEST[0] + 1e9, TEST[1]) - make().fit(X, Y).score(*TEST)) < 0.005


@pytest.mark.parametrize("rows", [[0], [1], [200], [399], [3, 50, 300]])
@pytest.mark.parametrize("factor", [1e6, -1e6])
def test_gross_outliers(make, rows, factor):
    model = make().fit(changed(X, rows, X[rows] * factor), Y)
    assert model.score(*TEST) > make().fit(X, Y).score(*TEST) - 0.01


@pytest.mark.parametrize("junk", [[0, -1], slice(0, 400, 20)])
def test_sentinel_values(make, junk):
    model = make().fit(changed(X, (junk, 0), 1e12), Y)
    assert model.score(*TEST) > make().fit(X, Y).score(*TEST) - 0.01


@OF_ITS_OWN_SHAPE
def test_an_outlier_among_sparse_columns_or_few_rows(make, rng):
    kinds = rng.integers(0, 40, 400)
    hot, y = np.eye(40)[kinds], kinds % 2
    assert make().fit(changed(hot, 300, 1e6), y).score(hot, y) == 1
    few, y = blobs(8, 4, gap=8.0)
    assert make().fit(changed(few, -1, few[-1] * 1e6), y).score(*blobs(400, 4, gap=8.0)) > 0.97


def test_huge_values_that_mark_a_class_are_not_junk(make):
    y = (np.arange(400) % 10 == 0).astype(int)
    assert make().fit(X + 1e5 * y[:, None], y).score(TEST[0] + 1e5 * TEST[1][:, None], TEST[1]) == 1


@OF_ITS_OWN_SHAPE
def test_a_compact_class_beside_a_long_tail(make, rng):
    incomes = np.exp(2 * rng.normal(size=(400, 1)))
    assert make().fit(incomes, incomes[:, 0] > 1).score(incomes, incomes[:, 0] > 1) > 0.95


@ESTIMATORS
def test_the_majority_of_several_classes_on_constant_columns(make):
    assert make().fit(np.ones((40, 4)), [0] * 10 + [1] * 16 + [2] * 14).predict(X[:1]) == 1


def test_rows_sorted_by_label(make):
    """In any other order too, a curve's score may differ by a point."""
    order, slack = np.argsort(Y), 0.02 if make is CurvedMPAClassifier else 0.01
    assert make().fit(X[order], Y[order]).score(*TEST) > make().fit(X, Y).score(*TEST) - slack


@pytest.mark.oldest
@ESTIMATORS
def test_one_in_a_thousand_with_balanced_weights(make, rng):
    y = (np.arange(40_040) < 40).astype(int)
    rows, rare = rng.normal(size=(len(y), 4)) + y[:, None], rng.normal(size=(4000, 4)) + 1
    ours, peer = (
        recall_score(np.ones(4000), model(class_weight="balanced").fit(rows, y).predict(rare))
        for model in (make, LogisticRegression)
    )
    assert abs(ours - peer) < 0.05


@OF_ITS_OWN_SHAPE
def test_far_more_features_than_rows(make):
    wide, y = blobs(300, 50_000, gap=20.0)
    model = make().fit(wide[:200], y[:200])
    assert model.score(wide[200:], y[200:]) > 0.95


def test_containers_and_dtypes(make, tmp_path):
    whole = np.column_stack([(10 * X[:, :3]).round(), X[:, 3] > 0])
    np.save(tmp_path / "X.npy", whole)
    frame = pd.DataFrame(whole).astype({0: "Int64", 1: "Float64", 2: "int8", 3: "boolean"})
    expected = make().fit(whole, Y).decision_function(whole)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for rows in (whole.tolist(), whole.astype(int), np.asfortranarray(whole), mapped, frame):
        for y in (Y.tolist(), pd.Series(Y, dtype="Int64")):
            assert_same(make().fit(rows, y).decision_function(rows), expected, 1e-5)


def test_a_column_of_labels():
    with pytest.warns(UserWarning, match="column-vector"):
        model = MPAClassifier().fit(X, Y[:, None])
    assert_same(model.coef_, MPAClassifier().fit(X, Y).coef_, 0)


def test_bad_rows_at_prediction(make):
    model = make().fit(X, Y)
    for rows, cause in [(X[:, :3], "features"), (X[0], "shape|2D"), (changed(X, 3, np.nan), "NaN")]:
        with pytest.raises(ValueError, match=cause):
            model.predict(rows)


def test_accuracy_on_labels_that_the_fit_does_not_know():
    assert np.isnan(jaxmpa.accuracy(jaxmpa.fit(KEY, X, Y), X, 2 * Y - 1))


def test_a_failed_fit_gives_no_plausible_number():
    failed = jax.jit(jaxmpa.fit)(KEY, X, 0 * Y)
    assert np.isnan(jaxmpa.accuracy(failed, X, 0 * Y))
    assert np.isnan(jaxmpa.decision_function(failed, X)).all()
    with pytest.raises(ValueError, match="failed fit.*one class"):
        jaxmpa.predict(failed, X)
