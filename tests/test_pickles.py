"""Estimators that earlier versions pickled still open, and today's pickles name nothing private."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from common import assert_same, blobs
from sklearn.base import clone

import jaxmpa
from jaxmpa import CurvedMPAClassifier, MPAClassifier, MPAClassifierCV

SECOND = Path(__file__).parent / "data/estimators_0.2.0.pickle"


def classes_named_by(model):
    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    named = set()
    Noting(io.BytesIO(pickle.dumps(model))).load()
    return {name for name in named if not name.startswith("numpy")}


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("case", range(6))
def test_estimators_pickled_by_the_first_release(case):
    """Both estimators on 2, 3 and 4 classes. They held a boundary for each class."""
    saved = pickle.loads((Path(__file__).parent / "data/estimators_0.1.0.pickle").read_bytes())
    model, X, y, scores, labels = saved[case].values()
    for opened in (model, pickle.loads(pickle.dumps(model))):
        assert_same(opened.decision_function(X), scores, 1e-5)
        assert (opened.predict(X) == labels).all()
    fresh = type(model)(max_epochs=10)
    assert (model.get_params(), repr(model)) == (fresh.get_params(), repr(fresh))
    with jax.enable_x64(True):  # with the default epochs, these are the programs of other tests
        expected = type(model)().fit(X, y).decision_function(X)
        for stale in (clone(model), model):
            refitted = stale.set_params(max_epochs="auto").fit(X, y)
            assert_same(refitted.decision_function(X), expected, 0)


@pytest.mark.oldest
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("number", range(11))
def test_estimators_pickled_by_the_second_release(number):
    name, case = list(pickle.loads(SECOND.read_bytes()).items())[number]
    for model in (case["model"], pickle.loads(pickle.dumps(case["model"]))):
        assert_same(model.decision_function(case["X"]), case["scores"], 1e-5)
        assert (model.predict(case["X"]) == case["labels"]).all()
        assert model.kept_epoch_ is None and repr(clone(model)) == repr(model)
        if "probabilities" in case:
            assert_same(model.predict_proba(case["X"]), case["probabilities"], 1e-5)
        elif name == "plane, points on demand":  # these were never stored, and are trained anew
            planes = zip(model.points_, case["points"], model.coef_, model.intercept_, strict=True)
            for points, then, coef, intercept in planes:
                assert np.abs(points @ coef + intercept).max() < 1e-9
                assert np.abs(points - then).max() < 0.5
        else:
            assert_same([*model.points_], case["points"], 1e-9)


def test_an_old_pickle_opens_before_anything_is_imported(tmp_path):
    (path := tmp_path / "one.pickle").write_bytes(b"cjaxmpa.tuning\nMPAClassifierCV\n.")
    code = "import pickle, sys; [pickle.load(open(p, 'rb')) for p in sys.argv[1:]]"
    assert (
        subprocess.run([sys.executable, "-W", "ignore", "-c", code, path, SECOND]).returncode == 0
    )


@pytest.mark.parametrize("most", [10, 10**9], ids=["points on demand", "points held"])
@pytest.mark.parametrize("make", [MPAClassifier, CurvedMPAClassifier, MPAClassifierCV])
def test_a_pickle_holds_plain_data_and_a_version(monkeypatch, make, most):
    monkeypatch.setattr(jaxmpa.estimators.points, "MOST_COORDINATES", most)
    model = make().fit(blobs()[0], np.arange(60) % 3)
    assert classes_named_by(model) == {f"jaxmpa.{make.__name__}"}
    with pytest.raises(ValueError, match="newer format 2; upgrade"):
        make().__setstate__({**model.__getstate__(), "jaxmpa_format": 2})
