"""Ways of seeing a table's features, learned from its training rows without their labels."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import ndtri

from jaxmpa._fit import padding
from jaxmpa._prepare.frame import round_off
from jaxmpa.model_selection.one_vs_one import TrainingSet
from jaxmpa.status import Status

FEATURES = ("raw", "ranks")
"""The names of the views."""

_KNOTS = 128  # quantiles that describe a column
_MANY_COLUMNS = 1024  # beyond these, a boundary for every pair, fold and candidate takes gigabytes


class View(NamedTuple):
    """A map from rows to the features that a candidate sees.

    Attributes:
        origin: what is first subtracted from each row.
        dtype: the type that the difference is rounded to, as the training rows were.
        knots: ``(d, count)`` quantiles by which each value is ranked, or None to leave it raw.
        basis: ``(d, n)`` axes for the span of a very wide table's rows, or None.
    """

    origin: np.ndarray
    dtype: np.dtype
    knots: np.ndarray | None
    basis: np.ndarray | None

    @staticmethod
    def of(data: TrainingSet, features: str) -> tuple["View", TrainingSet]:
        """The view that ``features`` names, and the training set as seen in it."""
        X, knots, basis = data.X[: len(data.codes)], None, None
        if not np.isfinite(X).all():  # ranks would hide it from training
            raise ValueError(Status.NOT_FINITE.message)
        if features == "ranks":
            places = np.linspace(0, len(X) - 1, min(len(X), _KNOTS)).round().astype(int)
            knots = np.where(_varies(X), np.sort(X, axis=0)[places], 0).T
            X = _normal_scores(X, knots)
        if X.shape[1] > max(len(X), _MANY_COLUMNS):
            basis = _span(X)
            X = X @ basis
        view = View(data.origin, X.dtype, knots, basis)
        if knots is None and basis is None:
            return view, data
        origin = np.zeros(X.shape[1], X.dtype)
        padded = padding.relative(X, origin, padding.training_rows(*X.shape))
        return view, data._replace(X=padded, origin=origin)

    def show(self, X: np.ndarray) -> np.ndarray:
        """The features of new rows."""
        X = padding.relative(X, self.origin, len(X)).astype(self.dtype, copy=False)
        X = X if self.knots is None else _normal_scores(X, self.knots)
        return X if self.basis is None else X @ self.basis


def _varies(X: np.ndarray) -> np.ndarray:
    """Which columns differ by more than round-off, which ranks or scaling would magnify."""
    low, high = X.min(0), X.max(0)
    return high - low > 2 * round_off(X.dtype) * np.abs(low)


def _normal_scores(X: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Each value's rank among its column's knots, as a quantile of the standard normal.

    Equal knots share their mean rank. Beyond the outermost ones the score stays level.
    """
    halves = 2 * knots.shape[1]
    quantiles = ndtri(np.arange(halves) / halves)
    scores = np.empty_like(X)
    for j, own in enumerate(knots):
        ranks = own.searchsorted(own, "left") + own.searchsorted(own, "right")
        scores[:, j] = np.interp(X[:, j], own, quantiles[ranks])
    return scores


def _span(X: np.ndarray) -> np.ndarray:
    """Axes that keep the distances between the rows, once each column is scaled."""
    sizes = np.abs(X).mean(0, dtype=float)
    zoom = np.divide(1, sizes, out=np.zeros_like(sizes), where=_varies(X))
    basis = np.linalg.qr((X * zoom).T)[0]
    # Training scales each axis, so they are mixed until none stands for a few rows alone.
    return (zoom[:, None] * np.asarray(dct(basis, norm="ortho"))).astype(X.dtype)
