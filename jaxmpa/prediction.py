"""Scores, labels and accuracy of one fit or a batch, on one table or many."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxmpa._backend import calls
from jaxmpa._backend.arrays import as_floats, with_leading_axes
from jaxmpa._fit import inputs
from jaxmpa.boundaries import Boundary
from jaxmpa.result import Fit
from jaxmpa.status import raise_on_failure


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


def score_rows(boundary: Boundary, X: Array) -> Array:
    """The scores of one boundary on one table; NaN for a row that is not finite."""
    X, *leaves = as_floats(X, *jax.tree.leaves(boundary))
    scores = jax.vmap(jax.tree.structure(boundary).unflatten(leaves).score)(X)
    return jnp.where(jnp.isfinite(scores), scores, jnp.nan)


def _scores(fit: Fit, X: Array) -> Array:
    return _broadcast(score_rows, (fit.boundary, fit.shape), (X, X.shape[:-2]))


def _labels(fit: Fit, scores: Array) -> Array:
    classes = lax.broadcast_to_rank(fit.classes, scores.ndim)
    return jnp.where(scores > 0, classes[..., 1:], classes[..., :1])


def _predictions(fit: Fit, X: Array) -> tuple[Array, Array]:
    scores = _scores(fit, X)
    return _labels(fit, scores), jnp.isnan(scores).any()


# Labels compare by value whatever their dtypes, and their leading axes broadcast.
@jax.numpy_dtype_promotion("standard")
@jax.numpy_rank_promotion("allow")
def _accuracy(fit: Fit, X: Array, y: Array, weight: Array | None) -> Array:
    scores = _scores(fit, X)
    hits = (_labels(fit, scores) == y).astype(scores.dtype)
    known = (y == fit.classes[..., :1]) | (y == fit.classes[..., 1:])
    hits = jnp.where(known & ~jnp.isnan(scores), hits, jnp.nan)
    if weight is None:
        return hits.mean(-1)
    weight = jnp.where(weight >= 0, weight, jnp.nan)
    return jnp.where(weight == 0, 0, hits * weight).sum(-1) / weight.sum(-1)


_run_scores, _run_predictions, _run_accuracy = map(
    calls.program, (_scores, _predictions, _accuracy)
)


def _checked(fit: Fit, X: Any, *others: Any) -> Any:
    d = fit.boundary.n_features
    if X.ndim < 2 or X.shape[-1] != d:
        raise ValueError(f"the fit has {d} features, so X needs shape (..., m, {d}), not {X.shape}")
    leads = [X.shape[:-2], *(other.shape[:-1] for other in others if other is not None)]
    try:
        np.broadcast_shapes(fit.shape, *leads)
    except ValueError:
        raise ValueError(
            f"the fits have shape {fit.shape}, which does not broadcast against the data's "
            f"leading axes {leads}"
        ) from None
    return inputs.cast(X)


def _on_tables(function: Callable[[Any], Array], fit: Fit, X: Any) -> Any:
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
    return _on_tables(lambda X: _run_scores(fit, X), fit, X)


def predict(fit: Fit, X: ArrayLike) -> Array:
    """The label of each row, shaped like :func:`decision_function`.

    Raises:
        ValueError: if a fit failed or a row is not finite. Under ``jit`` or ``vmap`` nothing can
            raise, so check ``fit.status`` there.
    """
    if not calls.is_traced(fit.status):
        raise_on_failure(fit.status, "cannot predict with a failed fit: ")

    def labels(X: Any) -> Array:
        labels, undefined = _run_predictions(fit, X)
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
    rows = _checked(fit, X, y, weight)
    weight = None if weight is None else inputs.narrow_weights(weight, rows.dtype)
    return _run_accuracy(fit, rows, inputs.narrow_labels(y), weight)
