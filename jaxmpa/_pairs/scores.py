"""The scores of a batch of boundaries on rows in the caller's coordinates, on the host."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmpa._backend import calls, xla
from jaxmpa._backend.devices import preferring_cpu
from jaxmpa._data.padding import padded
from jaxmpa.boundaries import Boundary, Hyperplane
from jaxmpa.prediction import score_rows

_CAPACITY = 16  # boundaries in a call
_ROWS = 128, 1024  # in a call: whole vectors, or a row would round by where it stands
_MOST_NUMBERS = 1 << 24  # that scoring a block of rows may hold


@calls.program
def _score_each(boundaries: Boundary, X: Array, count: Array) -> Array:
    if len(X) == 1:
        return xla.each(score_rows, boundaries, X[0], count=count)
    return xla.each(lambda both: score_rows(*both), (boundaries, X), count=count)


def _by_program(boundaries: Any, X: np.ndarray, size: int) -> np.ndarray:
    leaves = jax.tree.leaves(boundaries)
    dtype, numbers = leaves[0].dtype, max(leaf[0].size for leaf in leaves)
    n_rows = _ROWS[X.shape[1] > 4 * _ROWS[0] and numbers * _ROWS[1] <= _MOST_NUMBERS]
    shape = 1 if len(X) == 1 else _CAPACITY, n_rows, boundaries.n_features
    scores = np.empty((size, X.shape[1]))
    for first in range(0, size, _CAPACITY):
        own, count = slice(first, first + _CAPACITY), min(size - first, _CAPACITY)
        some = jax.tree.map(
            lambda a, own=own: padded(a[own], (_CAPACITY, *a.shape[1:]), a.dtype), boundaries
        )
        for start in range(0, X.shape[1], n_rows):
            rows = X[own if len(X) > 1 else slice(1), start : start + n_rows]
            with preferring_cpu():
                found = _score_each(some, padded(rows, shape, dtype), np.asarray(count, np.int32))
            scores[own, start : start + n_rows] = np.asarray(found)[:count, : rows.shape[1]]
    return scores


def linear(planes: Hyperplane, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the intercepts of the planes' log odds, without columns of padding."""
    weights, intercept = planes.cropped(0, origin.shape[-1]).linear(origin)
    return weights * planes.gain[:, None], intercept * planes.gain


@np.errstate(all="ignore")
def boundary_scores(boundaries: Any, origin: np.ndarray, X: np.ndarray) -> np.ndarray:
    """``(boundaries, t, m)``, for those that were trained on rows minus ``origin (boundaries, d)``.

    ``X`` is ``(boundaries, t, m, d)``. It and ``origin`` have 1 along their first axis if shared.
    A plane gives log odds, which pairs can compare, and a row that is not finite gives NaN.
    """
    if type(boundaries) is not Hyperplane:
        size, rows = len(jax.tree.leaves(boundaries)[0]), X.reshape(len(X), -1, X.shape[3])
        scores = _by_program(boundaries, rows - origin[:, None] if origin.any() else rows, size)
        return scores.reshape(size, *X.shape[1:3]) * np.reshape(
            getattr(boundaries, "gain", 1), (-1, 1, 1)
        )
    weights, intercept = linear(boundaries, origin)
    if len(X) == 1:
        scores = (weights @ X[0].mT).swapaxes(0, 1)
    else:
        scores = (X @ weights[:, None, :, None])[..., 0]
    scores += intercept[:, None, None]
    scores[np.isinf(scores)] = np.nan
    return scores


def finite_scores(saved: dict[str, Any], origin: np.ndarray, X: np.ndarray) -> np.ndarray:
    """:func:`boundary_scores` of the finite rows ``X``, for boundaries from ``as_dict``."""
    scores = boundary_scores(Boundary.from_dict(saved), origin, X[None, None])[:, 0]
    if np.isnan(scores).any():
        raise ValueError("X holds values too large to score")
    return scores
