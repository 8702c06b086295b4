"""The estimator whose boundaries are curves."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jaxmpa._pairs.scores import finite_scores
from jaxmpa._pairs.store import FitStore
from jaxmpa._pairs.training import Trained
from jaxmpa.boundaries import Hyperplane
from jaxmpa.config import Config
from jaxmpa.estimators import points
from jaxmpa.estimators.base import Configured
from jaxmpa.estimators.fitting import train
from jaxmpa.rules import Rule


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class CurvedMPAClassifier(Configured):
    """The Moving Points Algorithm with a curved boundary (§3.6).

    Parameters
    ----------
    boundary : {"oriented", "polynomial", "spline"} or Rule, default="oriented"
        How the boundary is inferred from the points. Only "oriented" works beyond two features.
    n_points : int, default=16
        The number of moving points.
    learning_rate, max_epochs, margin, patience, schedule, shrinkage, saturation, step_cap, \
step_budget, max_visits, frame, start, shuffle, keep, class_weight, random_state
        As in :class:`MPAClassifier`.

    Attributes
    ----------
    pairs_, points_, kept_epoch_, classes_, n_iter_, n_features_in_, feature_names_in_
        As in :class:`MPAClassifier`.
    """

    boundary: str | Rule[Any] = "oriented"
    n_points: int = 16

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows whose ``sample_weight`` is not 0. All the pairs are one batch."""
        config = Config(**self._settings())
        with self._fitting(X, y, sample_weight) as (table, _):
            store, self._origin = FitStore((len(self.pairs_),)), np.zeros((1, table.X.shape[1]))

            def keep(trained: Trained, origin: np.ndarray) -> None:
                fits = trained.fits
                if type(fits.boundary) is Hyperplane:  # padding has added points too
                    rows = table.samples().pair_sizes.max()
                    planes = fits.boundary.cropped(rows, table.X.shape[1])
                    fits = dataclasses.replace(fits, boundary=planes)
                store.put((trained.pair,), fits)
                self._origin[:] = origin

            train(self._key(), config, table, keep)
            fits = store.result()
            self._boundaries, self.kept_epoch_ = fits.boundary.as_dict(), fits.kept_epoch
            self.n_iter_ = int(fits.n_epochs.max())
        return self

    @property
    def points_(self) -> Any:
        """The moving points of each curve."""
        check_is_fitted(self, "classes_")
        held, origin = self._boundaries["points"][..., : self.n_features_in_], self._origin
        if len(held) == 1 or held.size <= points.MOST_COORDINATES:
            return held + origin
        return points.PointsOnDemand(lambda pair: held[pair] + origin, held.shape)

    def _pair_scores(self, X: np.ndarray) -> np.ndarray:
        return finite_scores(self._boundaries, self._origin, X)
