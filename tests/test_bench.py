"""The benchmarks run at toy size, and their baselines do the work that they claim to."""

import importlib
import json
import sys
from urllib.error import URLError

import baselines
import jax
import numba_mpa
import numpy as np
import pandas as pd
import pytest
import tables
from common import assert_same, blobs, keys
from cuda import T4
from sklearn.linear_model import LogisticRegression

import jaxmpa

pytestmark = pytest.mark.thorough


@pytest.fixture
def run(monkeypatch, capsys):
    def call(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        importlib.import_module(script).main()
        return capsys.readouterr().out

    return call


@pytest.mark.parametrize("d", [2, 5])
def test_the_numba_baseline_trains_like_jaxmpa(d):
    """Its random draws are its own, so only the start and the statistics can agree."""
    X, y = blobs(80, d, batch=(200,))
    config = jaxmpa.Config.paper(learning_rate=np.array([[0.0], [0.02]]), max_epochs=20)
    normal, offset = jaxmpa.fit_batch(keys(200), X, y, config, engine="seek").plane
    start, trained = (numba_mpa.fit(X, y, rate, 20) for rate in (0.0, 0.02))
    assert_same(start, np.column_stack([offset[0], normal[0]]))
    ours, theirs = (
        np.linalg.norm(n - start[:, 1:], axis=1).mean() for n in (normal[1], trained[:, 1:])
    )
    assert theirs == pytest.approx(ours, rel=0.15)


def test_the_vmapped_logistic_regression_is_scikit_learns():
    X, y = blobs(batch=(3,))
    expected = baselines.sklearn_loop(LogisticRegression(tol=1e-8), X, y)
    assert_same(baselines.vmapped_logistic(X, y), expected, 1e-3)


def test_a_table_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "odd.csv").write_text("a;b\n1;0\n2;1\n")
    with pytest.raises(SystemExit, match="odd.csv"):
        tables.load(tmp_path)


def test_accuracy(run):
    assert "| iris_versicolor_virginica | 9" in run(
        "accuracy", "--tables=1", "--splits=2", "--no-ablation"
    )
    assert len(importlib.import_module("accuracy").ablation()) == 8


def test_paper_without_a_network(run, tmp_path, monkeypatch):
    def unreachable(*arguments, **options):
        raise URLError("no network")

    monkeypatch.setattr("sklearn.datasets._openml.urlopen", unreachable)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    output = run("paper", "--out", tmp_path, "--seeds=2", "--splits=2")
    assert "Pima is left out" in output
    assert "Penguins, test" in output
    assert len(list(tmp_path.glob("*.*"))) == 7


@pytest.mark.optimised
def test_decoding(run):
    row = run("decoding", "--only=nilearn", "--shrink=20").splitlines()[-3].split("|")
    assert row[1].strip() == "shared rule"
    assert float(row[-2]) > 40  # chance is 25


def test_the_sweep_writes_a_row_for_each_fit(run, tmp_path):
    given = "--layouts=2", "--seeds=2", "--repeats=1", "--learning-rate=0.01", "--no-peers"
    report = json.loads(run("sweep", *given, "--json", "--csv", tmp_path / "fits.csv"))
    fits = pd.read_csv(tmp_path / "fits.csv").groupby("max_epochs").test_accuracy
    assert fits.size().to_dict() == {0: 40, 150: 40}
    assert fits.mean()[150] == pytest.approx(report["table_1"]["MPA"]["test"])


def test_first_calls(run):
    *_, programs, accuracies, _ = run("first_call", "--only=MPAClassifier, 569").split("|")
    assert int(programs) == 1 and min(map(float, accuracies.split("/"))) > 0.9


def test_one_cell_of_the_matrix():
    matrix = importlib.import_module("matrix")
    ratio, row = matrix.run(matrix.Cell("estimator", "default", 1, 60, 3, 8), seed=0, seconds=0)
    assert ratio > 0
    assert float(row[4]) > 0.99


def test_gpu(run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("gpu", "--interpret", "--job=sweep")
    output = capsys.readouterr().out
    assert all(part in output for part in ("| the sweep ", "100.0%", "Training alone"))


def test_the_kernels_tables_are_skipped_on_a_gpu_without_kernels(run, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [T4])
    assert "skipped: engine='fused' needs" in run("gpu", "--only=parity")
