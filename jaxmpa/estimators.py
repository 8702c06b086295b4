"""scikit-learn estimators: thin wrappers that add label encoding and one-vs-rest."""

from __future__ import annotations

import math
import numbers
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxmpa import prediction
from jaxmpa._backend.devices import preferring_cpu
from jaxmpa._batch import batch
from jaxmpa._fit import inputs, padding, precision, training
from jaxmpa._fit.problem import Problem
from jaxmpa.boundaries import Hyperplane
from jaxmpa.config import Config
from jaxmpa.result import Fit
from jaxmpa.status import Status, raise_on_failure

_FLOATS: Any = [np.float64, np.float32]


def _is_float_table(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in _FLOATS


class _MovingPoints(ClassifierMixin, BaseEstimator):
    """What the estimators share. A subclass makes the config and keeps the trained boundaries."""

    class_weight: Any
    random_state: Any

    def _config(self) -> Config:
        raise NotImplementedError

    def _keep(self, fits: Fit, origin: np.ndarray) -> None:
        raise NotImplementedError

    def _scores(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _settings(self, *names: str) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in names}
        for name, value in values.items():
            if isinstance(value, list | tuple) or getattr(value, "ndim", 0):
                raise ValueError(f"{name} must be one value, not {value!r}; try GridSearchCV")
        return {k: v for k, v in values.items() if not (isinstance(v, str) and v == "auto")}

    def _features(self, X: Any, **options: Any) -> np.ndarray:
        inputs.refuse_sparse(X, "X")
        X = inputs.as_array(X, "X") if isinstance(X, np.ma.MaskedArray) else X
        ready = _is_float_table(X)
        if ready and not options.get("ensure_all_finite", True):  # then there is nothing to check
            options = {"skip_check_array": True}
        return np.asarray(validate_data(self, X, dtype=_FLOATS, **options))

    def _live_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, ...]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        X = self._features(X, ensure_all_finite=False)
        y = np.asarray(y)
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
        weight = np.ones(len(X))
        if sample_weight is not None:
            weight = np.asarray(inputs.as_array(sample_weight, "sample_weight"), float)
        inputs.check_lengths(X, y, weight, exact=True)
        if sample_weight is None:
            return X, y, weight
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise ValueError(Status.BAD_WEIGHTS.message)
        if not weight.any():
            raise ValueError(Status.NO_ROWS.message)
        return (
            (X, y, weight) if weight.all() else (X[weight > 0], y[weight > 0], weight[weight > 0])
        )

    def _encoded(self, y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        """The classes, each row's index among them, and its weight with its class's counted in."""
        if y.dtype.kind not in "biuU":
            try:
                check_classification_targets(y)
            except TypeError as error:
                raise ValueError(f"y has missing labels or mixed types: {error}") from error
        classes = np.unique(y)
        if len(classes) < 2:
            raise ValueError(Status.ONE_CLASS.message)
        codes = classes.searchsorted(y)
        if self.class_weight is None:
            return classes, codes, weight
        given = {"classes": classes, "y": y, "sample_weight": weight}
        factors = compute_class_weight(self.class_weight, **given)
        if not (np.isfinite(factors) & (factors > 0)).all():
            raise ValueError(f"class_weight must be positive and finite, not {factors.tolist()}")
        return classes, codes, weight * factors[codes]

    def _train(self, X: np.ndarray, targets: np.ndarray, weight: np.ndarray, config: Config) -> Fit:
        """A fit for each row of ``targets``, as NumPy arrays."""
        key: Any = np.array([0, self._seed()], np.uint32)  # the words of jax.random.key(seed)
        if len(targets) == 1:
            fit = training.fit(key, X, targets[0], config, sample_weight=weight)
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], fit)
        problem = Problem.of(key, X, targets, weight, None, config)
        fits = jax.tree.map(np.asarray, batch.solve(problem, {"progress": False}))
        raise_on_failure(fits.status.max())
        return fits

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows whose ``sample_weight`` is not 0; one-vs-rest is one batch."""
        config = self._config()
        X, y, weight = self._live_rows(X, y, sample_weight)
        inputs.check_size(*X.shape)
        classes, codes, weight = self._encoded(y, weight)

        n_rows, origin = padding.training_rows(*X.shape), precision.origin_of(X)
        singled_out = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
        targets, weights = np.zeros((len(singled_out), n_rows), bool), np.zeros(n_rows)
        targets[:, : len(X)], weights[: len(X)] = codes == singled_out[:, None], weight
        with preferring_cpu():  # a GPU cannot speed up a handful of fits
            fits = self._train(padding.relative(X, origin, n_rows), targets, weights, config)

        self.classes_, self.n_iter_ = classes, int(fits.n_epochs.max())
        self.points_ = np.asarray(fits.points, float) + origin
        self._keep(fits, origin)
        return self

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral) and 0 <= int(self.random_state) < 2**32:
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores: ``(n,)`` and positive for ``classes_[1]``, or ``(n, classes)``."""
        check_is_fitted(self, "classes_")
        scores = self._scores(self._features(X, reset=False))
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


class MPAClassifier(_MovingPoints):
    """The Moving Points Algorithm as a linear classifier. It needs no scaled features.

    Parameters
    ----------
    rule : {"paper", "shared"}, default="paper"
        Whether a mistake moves the nearest point, or all of them.
    preset : {"default", "paper"}, default="default"
        Start from ``Config()`` or from ``Config.paper()``.
    learning_rate, max_epochs, alpha, spread, margin, patience, schedule : default="auto"
        As in :class:`Config`; "auto" keeps the preset's value.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of each class's rows.
    random_state : int, RandomState or None, default=0
        An integer stands for ``jax.random.key(random_state)``.

    Attributes
    ----------
    coef_, intercept_ : ndarray of shape (k, n_features) and (k,)
        The planes, where k is 1 for two classes and their number otherwise.
    points_ : ndarray of shape (k, n_points, n_features)
        The moving points of each plane.
    classes_, n_iter_, n_features_in_, feature_names_in_
        As elsewhere in scikit-learn.

    Examples
    --------
    >>> MPAClassifier().fit([[0.0], [1.0], [5.0]], ["a", "a", "b"]).predict([[4.0]]).tolist()
    ['b']
    """

    def __init__(
        self,
        *,
        rule: str = "paper",
        preset: str = "default",
        learning_rate: float | str = "auto",
        max_epochs: int | str = "auto",
        alpha: float | str = "auto",
        spread: float | str = "auto",
        margin: float | str = "auto",
        patience: int | str | None = "auto",
        schedule: Any = "auto",
        class_weight: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.rule = rule
        self.preset = preset
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.alpha = alpha
        self.spread = spread
        self.margin = margin
        self.patience = patience
        self.schedule = schedule
        self.class_weight = class_weight
        self.random_state = random_state

    def _config(self) -> Config:
        for name, choices in (("rule", ("paper", "shared")), ("preset", ("default", "paper"))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        names = "rule", "learning_rate", "max_epochs", "alpha", "spread", "margin", "patience"
        make = Config.paper if self.preset == "paper" else Config
        return make(**self._settings(*names, "schedule"))

    def _keep(self, fits: Fit, origin: np.ndarray) -> None:
        plane = jax.tree.map(lambda leaf: leaf.astype(float), fits.boundary)
        assert isinstance(plane, Hyperplane)
        self.coef_ = np.asarray(plane.normal * plane.gain[:, None])
        self.intercept_ = np.asarray(plane.shift * plane.gain) - np.vecdot(
            self.coef_, np.asarray(plane.origin) + origin
        )

    def _scores(self, X: np.ndarray) -> np.ndarray:
        return X @ self.coef_.T + self.intercept_


class CurvedMPAClassifier(_MovingPoints):
    """The Moving Points Algorithm with a curved boundary (§3.6).

    Parameters
    ----------
    boundary : {"oriented", "polynomial", "spline"} or Rule, default="oriented"
        How the boundary is inferred from the points. Only "oriented" works beyond two features.
    n_points : int, default=16
        The number of moving points.
    learning_rate, max_epochs, margin, patience, schedule, class_weight, random_state
        As in :class:`MPAClassifier`.

    Attributes
    ----------
    points_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in :class:`MPAClassifier`.
    """

    def __init__(
        self,
        *,
        boundary: Any = "oriented",
        n_points: int = 16,
        learning_rate: float | str = "auto",
        max_epochs: int | str = "auto",
        margin: float | str = "auto",
        patience: int | str | None = "auto",
        schedule: Any = "auto",
        class_weight: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.boundary = boundary
        self.n_points = n_points
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.margin = margin
        self.patience = patience
        self.schedule = schedule
        self.class_weight = class_weight
        self.random_state = random_state

    def _config(self) -> Config:
        names = "boundary", "n_points", "learning_rate", "max_epochs", "margin", "patience"
        return Config(**self._settings(*names, "schedule"))

    def _keep(self, fits: Fit, origin: np.ndarray) -> None:
        self._fits, self._origin = fits, origin

    def _scores(self, X: np.ndarray) -> np.ndarray:
        # Whole vectors only: a scalar tail would round a row by where it stands.
        data = padding.relative(X, self._origin, math.ceil(padding.bucket(len(X)) / 128) * 128)
        with preferring_cpu():
            scores = np.asarray(prediction.decision_function(self._fits, data), float)[:, : len(X)]
        if np.isnan(scores).any():
            raise ValueError("X holds values too large to score")
        return scores.T
