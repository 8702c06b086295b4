"""The Moving Points Algorithm in JAX: a classifier trained by moving the points of its boundary."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxmpa import _migration as _migration
from jaxmpa import curves, datasets, perceptron, rules
from jaxmpa._fit.state import State
from jaxmpa.config import Config
from jaxmpa.geometry import Plane, displacement, hyperplane
from jaxmpa.model_selection import (
    cross_val_fit,
    cross_val_predict,
    cross_val_score,
    permutation_test_score,
    sweep,
)
from jaxmpa.prediction import accuracy, decision_function, predict
from jaxmpa.result import Fit, History
from jaxmpa.rules.paper import move_point
from jaxmpa.status import FitWarning, Status
from jaxmpa.storage import load, save
from jaxmpa.training import fit, fit_batch, init, train_epoch
lazy from jaxmpa.estimators import CurvedMPAClassifier, MPAClassifier, MPAClassifierCV

if TYPE_CHECKING:
    from jaxmpa import plot as plot

__all__ = [
    "Config",
    "CurvedMPAClassifier",
    "Fit",
    "FitWarning",
    "History",
    "MPAClassifier",
    "MPAClassifierCV",
    "Plane",
    "State",
    "Status",
    "accuracy",
    "cross_val_fit",
    "cross_val_predict",
    "cross_val_score",
    "curves",
    "datasets",
    "decision_function",
    "displacement",
    "fit",
    "fit_batch",
    "hyperplane",
    "init",
    "load",
    "move_point",
    "perceptron",
    "permutation_test_score",
    "predict",
    "rules",
    "save",
    "sweep",
    "train_epoch",
]


def __getattr__(name: str) -> Any:
    """``plot`` needs an extra. As a lazy import it would break ``help(jaxmpa)`` without one."""
    if name == "plot":
        return importlib.import_module("jaxmpa.plot")
    raise AttributeError(f"module 'jaxmpa' has no attribute {name!r}")
