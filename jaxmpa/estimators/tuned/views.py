"""Ways of seeing a table's features, learned from its training rows without their labels."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri
lazy from scipy.fft import dct

from jaxmpa._backend.arrays import round_off
from jaxmpa._data import inputs
from jaxmpa._data.tables import Tables
from jaxmpa.status import Status, raise_on_failure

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
        ranks, out_of: the rank of each knot, counted in half rows; and twice the rows.
        basis: ``(d, n)`` axes for the span of a very wide table's rows, or None.
    """

    origin: np.ndarray
    dtype: np.dtype
    knots: Any = None
    ranks: Any = None
    out_of: int = 0
    basis: Any = None

    @staticmethod
    def of(X: np.ndarray, features: str) -> tuple[View, np.ndarray]:
        """The view that ``features`` names, and the training rows as seen in it."""
        tables = Tables.of(X[None], None, np.array(X.shape[1:]), 0, centre=True)
        view, X = View(tables.origin[0], inputs.float_type(X)), tables.values[0]
        raise_on_failure(Status.NOT_FINITE * (not np.isfinite(X).all()))  # ranks would hide these
        raise_on_failure(Status.PRECISION_LOST * tables.imprecise[0])
        if features == "ranks":
            view = view._replace(**_ranking(X))
            X = view._ranked(X)
        if X.shape[1] > max(len(X), _MANY_COLUMNS):
            view = view._replace(basis=_span(X))
            X = X @ view.basis
        return view, X

    def show(self, X: np.ndarray) -> np.ndarray:
        """The features of new rows."""
        with np.errstate(over="ignore"):  # what overflows is refused when it is scored
            X = (X - self.origin).astype(self.dtype)
        X = X if self.knots is None else self._ranked(X)
        return X if self.basis is None else X @ self.basis

    def _ranked(self, X: np.ndarray) -> np.ndarray:
        """Ranks as quantiles of the standard normal. Beyond the outermost knots they stay level."""
        columns = map(np.interp, X.T, self.knots, ndtri(self.ranks / self.out_of), strict=True)
        return np.stack(list(columns), 1, dtype=X.dtype)


def _varies(X: np.ndarray) -> np.ndarray:
    """Which columns differ by more than round-off, which ranks or scaling would magnify."""
    low, high = X.min(0), X.max(0)
    return high - low > 2 * round_off(X.dtype) * np.abs(low)


def _ranking(X: np.ndarray) -> dict[str, Any]:
    """Knots whose normal scores are evenly spaced, so that even a thin tail has some.

    Equal values share their mean rank.
    """
    n, columns = len(X), np.where(_varies(X)[:, None], np.sort(X.T), 0)
    places = n * ndtr(np.linspace(-1, 1, _KNOTS) * -ndtri(0.5 / n))
    knots = columns[:, np.unique(places.astype(int))] if n > _KNOTS else columns
    ranks = [
        column.searchsorted(own, "left") + column.searchsorted(own, "right")
        for column, own in zip(columns, knots, strict=True)
    ]
    return {"knots": knots, "ranks": np.array(ranks, np.min_scalar_type(2 * n)), "out_of": 2 * n}


def _span(X: np.ndarray) -> np.ndarray:
    """Axes that keep the distances between the rows, once each column is standardised."""
    deviations = X.std(0, dtype=float)
    zoom = np.divide(1, deviations, out=np.zeros_like(deviations), where=_varies(X))
    basis = np.linalg.qr(((X - X.mean(0, dtype=float)) * zoom).T)[0][:, :-1]
    # Training scales each axis, so they are mixed until none stands for a few rows alone.
    return (zoom[:, None] * np.asarray(dct(basis, norm="ortho"))).astype(X.dtype)
