"""What rounding the caller's columns to float32 would lose, and how centring can save them.

Tables are ``(tables, n, d)``, and ``live`` marks the rows that count, or is None if all do. A few
sampled rows pick out the columns in doubt, and only those are read whole.
"""

from typing import Any

import numpy as np

from jaxmpa._backend.arrays import round_off

_FAINT = 1e-30  # smaller values are too near the end of float32's range to be centred and scaled
_FAR = 64  # deviations from zero, beyond which a column is centred
_PLACES = np.arange(1, 65) * (5**0.5 - 1) / 2 % 1  # evenly spread, yet in step with no period


def _sample(X: np.ndarray, live: np.ndarray | None) -> np.ndarray:
    """Some live rows from all over each table, in float64: ``(count, tables, d)``."""
    n = X.shape[1]
    places = (np.arange(n) + 0.5) / n if n <= 9 else _PLACES[: 9 + n // 64]
    if live is None or live.all():
        return X.swapaxes(0, 1)[(places * n).astype(int)].astype(float, "C", copy=False)
    ranks = (places * live.sum(1, keepdims=True)).astype(int)
    rows = np.take_along_axis(np.argsort(~live, stable=True), ranks, 1)
    return X[np.arange(len(X)), rows.T].astype(float, "C", copy=False)


def _median(few: np.ndarray) -> np.ndarray:
    return np.sort(few, axis=0)[len(few) // 2]


def _columns(
    X: np.ndarray, live: np.ndarray | None, chosen: np.ndarray, medians: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ``chosen`` columns; and their distances from their medians, 0 if mere round-off."""
    table, column = np.nonzero(chosen)
    values, medians = X[table, :, column].astype(float), medians[:, None]
    values = values if live is None else np.where(live[table], values, medians)
    single = (values.astype(np.float32) == values).all(1, keepdims=True)
    tolerance = np.where(single, round_off(np.float32), round_off(np.float64)) * np.abs(medians)
    tolerance[(values == values.round()).all(1)] = 0
    return values, np.where(np.abs(values - medians) <= tolerance, 0, values - medians)


@np.errstate(all="ignore")
def is_lost(X: Any, live: np.ndarray | None, dtype: np.dtype[Any]) -> np.ndarray:
    """For each table: would rounding distort most of a column's distances from its median?"""
    lost = np.zeros(len(X), bool)
    if not isinstance(X, np.ndarray) or (X.dtype.kind == "f" and X.itemsize <= dtype.itemsize):
        return lost
    few = _sample(X, live)
    sizes, gaps = np.abs(few[1:]), np.abs(few[1:] - few[:-1])
    close = gaps < 16 * np.finfo(dtype).eps * sizes + _FAINT
    if not close.any():
        return lost
    real = (gaps > 1e-14 * sizes) | (sizes > 1e5) | ((sizes > 0) & (sizes < _FAINT))
    suspect = (close & real).any(0)
    medians = _median(few[:, suspect])
    values, exact = _columns(X, live, suspect, medians)
    rounded = np.where(np.abs(values) < 1e-36, 0, values.astype(dtype)).astype(float)
    middle = np.where(np.abs(medians) < 1e-36, 0, medians.astype(dtype))[:, None]
    distorted = np.abs(rounded - middle - exact) > 0.1 * np.abs(exact)
    distorted |= np.abs(exact) <= round_off(dtype) * np.abs(middle)  # it would pass for round-off
    blurred = 2 * (distorted & (exact != 0)).sum(1) > np.count_nonzero(exact, axis=1)
    lost[np.nonzero(suspect)[0][blurred]] = True
    return lost


@np.errstate(all="ignore")
def origin_of(X: np.ndarray, live: np.ndarray | None) -> np.ndarray:
    """What to subtract from each column so that rounding it loses nothing: ``(tables, d)``.

    That is the median of a sample if the column lies far from zero, and else 0. A column that is
    constant but for round-off keeps its size, by which training knows it.
    """
    few = _sample(X, live)
    medians, origin = _median(few), np.zeros(few.shape[1:])
    far = 2 * (_FAR * np.abs(few - medians) < np.abs(medians)).sum(0) > len(few)
    if far.any():
        values, real = _columns(X, live, far, medians[far])
        varies = 2 * (real != 0).sum(1) >= (values != medians[far][:, None]).sum(1)
        origin[far] = np.where(varies, medians[far], 0)
    return origin
