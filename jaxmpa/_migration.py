"""Open the estimators that earlier versions pickled. Today's pickles hold only plain data."""

import sys
import types
from typing import Any

import numpy as np

FORMAT_VERSION = 1
"""Of an estimator's pickle. Those of jaxmpa 0.1 and 0.2 have none."""


class Record:
    """Stands in for any private class or function that those name, and holds what it was given."""

    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> Any:
        self = super().__new__(cls)
        self.fields = fields
        return self


class _FormerModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "MPAClassifierCV":
            return getattr(sys.modules["jaxmpa"], name)
        if name in ("_Group", "View", "Stack", "PointsOnDemand", "TrainingSet"):
            return Record
        raise AttributeError(name)


for _name in ("views", "stacking", "points", "one_vs_one"):
    sys.modules[f"jaxmpa.model_selection.{_name}"] = _FormerModule(_name)
sys.modules["jaxmpa.tuning"] = _FormerModule("tuning")


def _group(members: list[int], view: Record, fits: Any) -> dict[str, Any]:
    """Of ``MPAClassifierCV``. The knots of its ranks were evenly spaced."""
    origin, dtype, knots, basis = view.fields
    view_ = {"origin": origin, "dtype": dtype, "knots": knots, "basis": basis}
    if knots is not None:
        ranks = [own.searchsorted(own, "left") + own.searchsorted(own, "right") for own in knots]
        view_ |= {"ranks": np.array(ranks), "out_of": 2 * knots.shape[1]}
    flat = {
        name: a if name == "kind" else a.reshape(fits.status.size, *a.shape[3:])
        for name, a in fits.boundary.as_dict().items()
    }
    return {"members": members, "view": view_, "boundaries": flat}


def _points(points: Any) -> Any:
    """Of ``MPAClassifier``: arrays, or what it takes to train a pair again."""
    if not isinstance(points, Record):
        return points
    key, data, config, counts = vars(points)["_compute"].args
    X, origin, classes, codes, weight = data.fields
    rows = np.add(X[: len(codes), : len(origin)], origin, dtype=float)
    table = {"X": rows, "codes": codes, "weight": weight, "n_classes": len(classes)}
    settings = {name: value for name, value in vars(config).items() if name[0] != "_"}
    x64 = X.dtype == np.float64
    return {"key": key, "config": settings, "table": table, "x64": x64, "counts": counts}


def current(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled estimator's ``state`` as this version holds it."""
    state = dict(state)
    if (version := state.pop("jaxmpa_format", 0)) > FORMAT_VERSION:
        raise ValueError(
            f"this estimator was pickled in the newer format {version}; upgrade jaxmpa"
        )
    if version == FORMAT_VERSION:
        return state
    points = state.pop("points_", None)
    if "coef_" in state:
        state["_points"] = _points(points)
    if "_fits" in state:
        state["_boundaries"] = state.pop("_fits").boundary.as_dict()
        state["_origin"] = state["_origin"][None].astype(float)
    if "_groups" in state:
        state["_groups"] = [_group(*group.fields) for group in state["_groups"]]
        names = "units", "slopes", "intercept", "loss"
        state["_stack"] = dict(zip(names, state["_stack"].fields, strict=True))
    unknown = {"kept_epoch_": None} if "classes_" in state else {}
    return unknown | state
