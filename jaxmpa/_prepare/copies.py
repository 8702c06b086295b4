"""Count repeated rows, so that a bootstrap is not taken for more evidence than it is. Ours."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend.arrays import TINY, combination, dot, transformed
from jaxmpa._prepare.rows import Rows

_PROBES = 16  # rows whose copies are counted
_SAMPLE = 4000  # rows among which those copies are sought
_NEAR = 0.05  # of the squared distance to the other class
_FEWEST_FEATURES = 3  # with fewer, independent rows often lie that near


def _repeats(residuals: Rows, difference: Array, precision: Array) -> Array:
    """For each class, the weight of a typical row's other copies, against its own: ``(2,)``."""
    rows, probes = residuals.first(_SAMPLE), residuals.first(_PROBES)
    lengths = combination(precision, jnp.square(rows.x))
    products = transformed(probes.x.T * precision[None], rows.x)
    distances = lengths[:_PROBES, None] + lengths[None] - 2 * products
    along = combination(precision * difference, rows.x)
    gap = dot(precision * difference, difference)
    with_means = gap + 2 * probes.sign[:, None] * (along[:_PROBES, None] - along[None])
    same = jnp.outer(probes.sign, rows.sign)
    nearest = jnp.where(same < 0, distances + jnp.minimum(with_means, 0), jnp.inf).min(1)
    radius = _NEAR * nearest - 1e-4 * lengths[:_PROBES]  # rounding must not turn a tie into a copy
    is_copy = (same > 0) & (distances < jnp.where(nearest < jnp.inf, radius, 0)[:, None])
    weight = rows.weigh(jnp.abs(rows.sign))
    others = jnp.maximum(jnp.where(is_copy, weight[None], 0).sum(1) - weight[:_PROBES], 0)
    others *= jnp.maximum(residuals.n_live.astype(weight.dtype) / _SAMPLE, 1)
    found = dot(probes.membership, others) / (dot(probes.membership, weight[:_PROBES]) + TINY)
    return jnp.where(jnp.sign(precision).sum() >= _FEWEST_FEATURES, found, 0)


def evidence(residuals: Rows, difference: Array, precision: Array) -> tuple[Array, Array]:
    """The number of independent rows, and 1/n₀ + 1/n₁ in such rows. Copies count as weight does.

    A copy is much nearer than any row of the other class, whether or not the ``difference`` of
    the class means is removed. So neither a tight class nor discrete values pass for copies.
    ``residuals`` are the rows less their class means, and ``precision`` is 1 / variance, or 0.
    """
    classes = residuals.membership
    totals, squares = classes.sum(1), dot(classes, classes)
    if len(difference) >= _FEWEST_FEATURES:
        squares *= 1 + _repeats(*lax.stop_gradient((residuals, difference, precision)))
    return totals.sum() ** 2 / squares.sum(), (squares / totals**2).sum()
