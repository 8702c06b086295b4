"""Scores, labels and accuracy of one fit or a batch, on one table or many."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxmpa._backend import calls
from jaxmpa._backend.arrays import as_floats, with_leading_axes
from jaxmpa._data import inputs
from jaxmpa._data.padding import aligned
from jaxmpa.boundaries import Boundary, Hyperplane
from jaxmpa.result import Fit
from jaxmpa.status import raise_on_failure

UNSCORABLE = "a test row is not finite, or has a negative weight or a label unknown to the fit"
"""Why :func:`accuracy` may be NaN for a fit that succeeded."""

_LARGE_TABLE = 1 << 16  # numbers; a smaller one is copied faster than NumPy would score it


class _Scoring(NamedTuple):
    """What a program needs to label rows: ``X`` and the boundaries that are to score it.

    Without a ``boundary``, ``X`` holds the scores already.
    """

    boundary: Boundary | None
    classes: Array
    X: Any


def _broadcast(function: Callable[..., Array], *args: tuple[Any, tuple[int, ...]]) -> Array:
    """Map ``function`` over pytrees, each paired with its leading axes, without copying any."""
    shape = np.broadcast_shapes(*(lead for _, lead in args))
    trees, mapped = [], []
    for tree, lead in args:
        full = (1,) * (len(shape) - len(lead)) + lead
        mapped.append([size == total for size, total in zip(full, shape, strict=True)])
        kept = tuple(size for size, keep in zip(full, mapped[-1], strict=True) if keep)
        trees.append(with_leading_axes(tree, len(lead), kept))
    for axis in reversed(range(len(shape))):
        function = jax.vmap(function, [0 if axes[axis] else None for axes in mapped])
    return function(*trees)


def _nan_unless_finite(scores: Array) -> Array:
    return jnp.where(jnp.isfinite(scores), scores, jnp.nan)


def score_rows(boundary: Boundary, X: Array) -> Array:
    """The scores of one boundary on one table; NaN for a row that is not finite."""
    X, *leaves = as_floats(X, *jax.tree.leaves(boundary))
    return _nan_unless_finite(jax.vmap(jax.tree.structure(boundary).unflatten(leaves).score)(X))


def _scores(scoring: _Scoring) -> Array:
    boundary, classes, X = scoring
    if boundary is None:
        return _nan_unless_finite(X)
    return _broadcast(score_rows, (boundary, classes.shape[:-1]), (X, X.shape[:-2]))


def _labels(classes: Array, scores: Array) -> Array:
    classes = lax.broadcast_to_rank(classes, scores.ndim)
    return jnp.where(scores > 0, classes[..., 1:], classes[..., :1])


def _predictions(scoring: _Scoring) -> tuple[Array, Array]:
    scores = _scores(scoring)
    return _labels(scoring.classes, scores), jnp.isnan(scores).any()


# Labels compare by value whatever their dtypes, and their leading axes broadcast.
@jax.numpy_dtype_promotion("standard")
@jax.numpy_rank_promotion("allow")
def _accuracy(scoring: _Scoring, y: Array, weight: Array | None) -> Array:
    scores, classes = _scores(scoring), scoring.classes
    hits = (_labels(classes, scores) == y).astype(scores.dtype)
    known = (y == classes[..., :1]) | (y == classes[..., 1:])
    hits = jnp.where(known & ~jnp.isnan(scores), hits, jnp.nan)
    if weight is None:
        return hits.mean(-1)
    weight = jnp.where(weight >= 0, weight, jnp.nan)
    return jnp.where(weight == 0, 0, hits * weight).sum(-1) / weight.sum(-1)


_run_scores, _run_predictions, _run_accuracy = map(
    calls.program, (_scores, _predictions, _accuracy)
)


def _scored_in_place(plane: Hyperplane, X: np.ndarray) -> np.ndarray:
    """The float32 scores of float64 rows, which XLA could read only from a copy."""
    weights, intercept = plane.linear()
    with np.errstate(all="ignore"):  # what is not finite becomes NaN
        products = (X @ weights[..., None])[..., 0]
        scores = aligned(products.shape, np.dtype(np.float32))
        return np.add(products, intercept[..., None], out=scores, casting="same_kind")


def _checked(fit: Fit, X: Any, *others: Any) -> _Scoring:
    d = fit.boundary.n_features
    if X.ndim < 2 or X.shape[-1] != d:
        raise ValueError(f"the fit has {d} features, so X needs shape (..., m, {d}), not {X.shape}")
    leads = [X.shape[:-2], *(other.shape[:-1] for other in others if other is not None)]
    try:
        shape = np.broadcast_shapes(fit.shape, *leads)
    except ValueError:
        raise ValueError(
            f"the fits have shape {fit.shape}, which does not broadcast against the data's "
            f"leading axes {leads}"
        ) from None
    if (
        X.shape[-2] * d >= _LARGE_TABLE
        and X.dtype == np.float64 != inputs.float_type(X)
        and type(fit.boundary) is Hyperplane
        and not calls.is_traced(fit)
        and math.prod(shape) == math.prod(leads[0])  # a table that fits share is better copied
    ):
        return _Scoring(None, fit.classes, _scored_in_place(fit.boundary, X))
    return _Scoring(fit.boundary, fit.classes, inputs.cast(X))


def _on_tables(function: Callable[[_Scoring], Array], fit: Fit, X: Any) -> Any:
    if not inputs.is_ragged(X):
        return function(_checked(fit, inputs.as_array(X, "X")))
    lengths = [len(table) for table in X]
    padded = np.asarray(function(_checked(fit, inputs.pad(X, "X", lengths))))
    return [padded[..., i, :n] for i, n in enumerate(lengths)]


def decision_function(fit: Fit, X: ArrayLike) -> Array:
    """The score of each row, positive for the larger label; NaN if the fit failed.

    For a hyperplane this is the signed distance. ``X (..., m, d)`` gives ``(..., m)``, its leading
    axes broadcast against the fit's. A list of tables of different lengths gives a list.
    """
    return _on_tables(_run_scores, fit, X)


def predict(fit: Fit, X: ArrayLike) -> Array:
    """The label of each row, shaped like :func:`decision_function`.

    Raises:
        ValueError: if a fit failed or a row is not finite. Under ``jit`` or ``vmap`` nothing can
            raise, so check ``fit.status`` there.
    """
    if not calls.is_traced(fit.status):
        raise_on_failure(fit.status, "cannot predict with a failed fit: ")

    def labels(scoring: _Scoring) -> Array:
        labels, undefined = _run_predictions(scoring)
        if not calls.is_traced(undefined) and undefined:
            raise ValueError("cannot predict: X contains NaN or infinity")
        return labels

    return _on_tables(labels, fit, X)


def accuracy(
    fit: Fit, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Array:
    """The weighted share of rows predicted right, for each fit.

    It is NaN if the fit failed, if a weight is negative, or if a row that counts is not finite or
    has a label that is not one of ``fit.classes``.
    """
    X, y, weight = inputs.as_data(X, y, sample_weight)
    scoring = _checked(fit, X, y, weight)
    weight = None if weight is None else inputs.narrow_weights(weight, scoring.X.dtype)
    return _run_accuracy(scoring, inputs.narrow_labels(y), weight)
