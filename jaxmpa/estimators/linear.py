"""The estimator whose boundaries are planes."""

import dataclasses
import functools
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted

from jaxmpa._data.inputs import float_type
from jaxmpa._pairs.scores import linear
from jaxmpa._pairs.training import Trained
from jaxmpa.boundaries import Hyperplane
from jaxmpa.config import Config
from jaxmpa.estimators import points
from jaxmpa.estimators.base import Auto, Configured
from jaxmpa.estimators.fitting import Table, train
from jaxmpa.rules import Rule

_PRESETS = {"default": Config(), "paper": Config.paper()}
_SMALL_PRODUCT = 1 << 22  # multiplications, which take one core about a millisecond


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class MPAClassifier(Configured):
    """The Moving Points Algorithm as a linear classifier. It needs no scaled features.

    Parameters
    ----------
    rule : {"paper", "shared"} or Rule, default="paper"
        Whether a mistake moves the nearest point, or all of them; or a hyperplane rule of your own.
    preset : {"default", "paper"}, default="default"
        Start from ``Config()`` or from ``Config.paper()``.
    learning_rate, max_epochs, alpha, spread, margin, patience, schedule, shrinkage, saturation, \
step_cap, step_budget, max_visits, frame, start, shuffle, keep : default="auto"
        As in :class:`Config`; "auto" keeps the preset's value.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of each class's rows.
    random_state : int, RandomState or None, default=0
        An integer stands for ``jax.random.key(random_state)``.

    Attributes
    ----------
    pairs_ : ndarray of shape (n_pairs, 2)
        The indices in ``classes_`` of each pair of classes: (0, 1), (0, 2), ..., (1, 2), ...
        Each pair has a plane, trained on its own rows.
    coef_, intercept_ : ndarray of shape (n_pairs, n_features) and (n_pairs,)
        The planes, with the order and signs of scikit-learn's SVC: with two classes the score is
        positive for ``classes_[1]``, and with more it is positive for the *first* of a pair.
    points_ : ndarray of shape (n_pairs, n_points, n_features)
        The moving points of each plane: one for each feature, or for each of the pair's rows if
        those are fewer. If that differs between pairs, a list of arrays. If the pairs' points
        would take over 256 MB, the estimator keeps the training rows instead, and ``points_[i]``
        works out those of pair i.
    kept_epoch_ : ndarray of shape (n_pairs,)
        The epoch whose plane was kept; 0 is the untrained start.
    classes_, n_iter_, n_features_in_, feature_names_in_
        As elsewhere in scikit-learn.

    Examples
    --------
    >>> MPAClassifier().fit([[0.0], [1.0], [5.0]], ["a", "a", "b"]).predict([[4.0]]).tolist()
    ['b']
    """

    _is_linear = True
    rule: str | Rule[Any] = "paper"
    preset: str = "default"
    alpha: float | Auto = "auto"
    spread: float | Auto = "auto"

    def _config(self) -> Config:
        if not (isinstance(self.rule, Rule) or self.rule in ("paper", "shared")):
            raise ValueError(f"rule must be 'paper', 'shared' or a Rule, not {self.rule!r}")
        if self.preset not in tuple(_PRESETS):
            raise ValueError(f"preset must be 'default' or 'paper', not {self.preset!r}")
        preset, changes = _PRESETS[self.preset], self._settings()
        return preset if changes == {"rule": preset.rule} else preset.replace(**changes)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows whose ``sample_weight`` is not 0. All the pairs are one batch."""
        config, key = self._config(), self._key()
        with self._fitting(X, y, sample_weight) as (table, _):
            n_pairs, d = len(self.pairs_), table.X.shape[1]
            counts = np.minimum(np.bincount(table.codes)[self.pairs_].sum(1), d)
            held = n_pairs == 1 or counts.sum() * d <= points.MOST_COORDINATES
            self.coef_, self.intercept_ = np.empty((n_pairs, d)), np.empty(n_pairs)
            self.kept_epoch_, self.n_iter_ = np.empty(n_pairs, int), 0
            self._points: Any = points.empty(counts, d) if held else None

            def keep(trained: Trained, origin: np.ndarray) -> None:
                pair, fits, sign = trained.pair, trained.fits, 1 if n_pairs == 1 else -1
                if not isinstance(fits.boundary, Hyperplane):
                    raise ValueError(
                        "rule must train a Hyperplane; CurvedMPAClassifier takes any other"
                    )
                self.coef_[pair], self.intercept_[pair] = (
                    sign * a for a in linear(fits.boundary, origin)
                )
                self.kept_epoch_[pair] = fits.kept_epoch
                self.n_iter_ = max(self.n_iter_, int(fits.n_epochs.max()))
                for own, number in zip(fits.points, pair, strict=True) if held else ():
                    np.add(own[: counts[number], :d], origin, out=self._points[number])

            train(key, config, table, keep, points=held)
            if not held:
                kept = table._replace(X=table.X.copy())._asdict()
                x64 = bool(float_type(table.X) == np.float64)
                self._points = {"key": key, "config": vars(config), "table": kept, "x64": x64}
                self._points["counts"] = counts
        return self

    @property
    def points_(self) -> Any:
        """The moving points of each plane."""
        check_is_fitted(self, "classes_")
        if not isinstance(self._points, dict):
            return self._points
        shape = len(self.coef_), int(self._points["counts"].max()), self.coef_.shape[1]
        retrain = functools.partial(_retrained, self._points, self.coef_, self.intercept_)
        return points.PointsOnDemand(retrain, shape)

    def _pair_scores(self, X: Any) -> np.ndarray:
        # After a matrix product BLAS's threads spin for a while, and slow the next fit's pairs.
        small = (
            len(self.coef_) > 1 and not issparse(X) and len(self.coef_) * X.size < _SMALL_PRODUCT
        )
        with np.errstate(invalid="ignore"):
            scores = np.vecdot(self.coef_[:, None], X) if small else self.coef_ @ X.T
        if not np.isfinite(scores[0]).all():
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
        scores += self.intercept_[:, None]
        return -scores if len(getattr(self, "pairs_", ())) > 1 else scores


def _retrained(
    saved: dict[str, Any], coef: np.ndarray, intercept: np.ndarray, pair: int
) -> np.ndarray:
    """The points of one pair, by training it again.

    They are dropped onto the saved plane, since another version may have trained that.
    """
    found, normal = [], coef[pair]

    def keep(trained: Trained, origin: np.ndarray) -> None:
        found.append(trained.fits.points[0, : saved["counts"][pair], : len(normal)] + origin)

    with jax.enable_x64(saved["x64"]):
        train(
            saved["key"], Config(**saved["config"]), Table(**saved["table"]), keep, only_pair=pair
        )
    heights = (found[0] @ normal + intercept[pair]) / (normal @ normal or np.inf)
    return found[0] - np.outer(heights, normal)
