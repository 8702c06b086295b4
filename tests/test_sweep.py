"""Each row of a sweep is the single fit that it stands for."""

import itertools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import KEY, assert_same, blobs

import jaxmpa
from jaxmpa import Config, Status

X, Y = blobs(60, 3, batch=(2,))
X_TEST, Y_TEST = blobs(40, 3, seed=1, batch=(2,))
FRAME = pd.DataFrame(X[0])
COUNTS = "n_epochs", "kept_epoch", "n_updates", "status"


@pytest.mark.parametrize("config", [Config(start="means"), Config.paper()], ids=["best", "last"])
def test_rows_are_single_fits(programs, config):
    grid = {"rule": ["paper", "shared"], "learning_rate": [0.01, 0.1], "max_epochs": [0, 2, 5]}
    tests = {"X_test": X_TEST, "y_test": Y_TEST}
    found = jaxmpa.sweep(KEY, np.exp(X), Y, config, grid=grid, n_seeds=2, **tests)
    assert len(programs) == 2
    assert list(found.table) == [
        "dataset",
        "seed",
        *grid,
        "train_accuracy",
        "test_accuracy",
        *COUNTS,
    ]
    rows = pd.DataFrame(found.table)
    expected = itertools.product(range(2), *grid.values(), range(2))
    assert list(rows[["dataset", *grid, "seed"]].itertuples(index=False)) == list(expected)
    assert rows.kept_epoch.any()
    for i, row in rows[rows.max_epochs > 0].iterrows():
        own, data = config.replace(**row[list(grid)]), (np.exp(X[row.dataset]), Y[row.dataset])
        fit = jaxmpa.fit(jax.random.split(KEY, 2)[row.seed], *data, own)
        assert found.config(i) == own
        assert_same(found.fit(i), fit, 1e-3)
        assert list(row[list(COUNTS)]) == [getattr(fit, name) for name in COUNTS]
        assert row.train_accuracy == pytest.approx(float(jaxmpa.accuracy(fit, *data)))
        tested = jaxmpa.accuracy(fit, X_TEST[row.dataset], Y_TEST[row.dataset])
        assert row.test_accuracy == pytest.approx(float(tested))
    assert not rows[rows.max_epochs == 0][list(COUNTS)].any(axis=None)


def test_polars_takes_text_none_and_flags():
    grid = {"patience": [None, 2], "rule": ["shared"], "shuffle": [True], "alpha": np.ones(1)}
    frame = pl.DataFrame(jaxmpa.sweep(KEY, X[0], Y[0], grid=grid).table)
    assert frame["patience"].is_nan().to_list() == [True, False]
    assert frame.select("rule", "shuffle", "alpha").row(0) == ("shared", True, 1.0)
    assert frame["test_accuracy"].is_nan().all()


def test_datasets_of_different_lengths():
    data = [X[0], X[1, :41]], [Y[0], Y[1, :41]]
    found = jaxmpa.sweep(KEY, *data, X_test=X_TEST[0], y_test=Y_TEST[0])
    alone = jaxmpa.fit(jax.random.split(KEY, 1)[0], X[1, :41], Y[1, :41])
    assert_same(found.fit(-1), alone)
    assert_same(found.table["train_accuracy"][1], jaxmpa.accuracy(alone, X[1, :41], Y[1, :41]))


def test_a_failed_fit_is_a_row_with_its_status():
    with pytest.warns(jaxmpa.FitWarning) as caught:
        table = jaxmpa.sweep(KEY, X, Y * [[1], [0]], grid={"learning_rate": [0.1, -1]}).table
    assert len(caught) == 1
    assert table["status"].tolist() == [0, Status.BAD_SETTING, Status.ONE_CLASS, Status.BAD_SETTING]
    assert np.isnan(table["train_accuracy"]).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"grid": {"rate": [1]}}, "rate.*learning_rate"),
        ({"grid": {"alpha": []}}, "alpha.*at least one"),
        ({"grid": {"alpha": 1}}, "alpha.*list"),
        ({"grid": {"rule": "paper"}}, "rule.*list"),
        ({"grid": {"rule": ["best"]}}, "rule"),
        ({"grid": [{"alpha": [1]}]}, "dict"),
        ({"sample_weight_test": Y_TEST}, "sample_weight_test"),
        ({"n_seeds": 0}, "n_seeds"),
        ({"X_test": X_TEST}, "y_test"),
        ({"X_test": X_TEST[..., :2], "y_test": Y_TEST}, "features"),
        ({"X": [FRAME] * 2, "X_test": [FRAME[[2, 1, 0]]] * 2, "y_test": Y}, "different orders"),
        ({"X": X[None]}, "one leading axis"),
        ({"config": Config(alpha=np.ones(2))}, "go in grid"),
    ],
)
def test_bad_arguments_are_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        jaxmpa.sweep(KEY, **{"X": X, "y": Y} | changes)


def test_unknown_test_labels_draw_a_warning():
    with pytest.warns(jaxmpa.FitWarning, match="label unknown"):
        table = jaxmpa.sweep(KEY, X, Y, X_test=X_TEST, y_test=Y_TEST + [[0], [5]]).table
    assert np.isnan(table["test_accuracy"]).tolist() == [False, True]
