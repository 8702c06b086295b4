"""The metrics of cross-validation. Each takes a fold's scores, and which rows are of each class."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array


def _accuracy(scores: Array, positive: Array, negative: Array) -> Array:
    return jnp.where(scores > 0, positive, negative).mean(where=positive | negative, dtype=float)


def _balanced_accuracy(scores: Array, positive: Array, negative: Array) -> Array:
    recalls = [
        hit.mean(where=rows, dtype=float)
        for rows, hit in ((positive, scores > 0), (negative, scores <= 0))
    ]
    return jnp.nanmean(jnp.stack(recalls))


def _roc_auc(scores: Array, positive: Array, negative: Array) -> Array:
    """The chance that a positive row outscores a negative one, with ties counted as half."""
    lower = jnp.sort(jnp.where(negative, scores, jnp.inf))
    twice = jnp.searchsorted(lower, scores, "left") + jnp.searchsorted(lower, scores, "right")
    return (twice.astype(float) / (2 * negative.sum(dtype=float))).mean(where=positive)


METRICS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "roc_auc": _roc_auc,
}
