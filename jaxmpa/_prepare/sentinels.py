"""Which columns should keep their wild values. It is ours.

A code for "missing", such as −9999, comes back in new rows. If its column was tamed, the plane
gives the column a weight by which those rows are thrown to one side. If the column is left as it
is, the plane learns only where the code is, and loses what the other values say.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend.arrays import TINY, combination, dot, matmul, weighted_sum
from jaxmpa._backend.derivatives import differentiated_as
from jaxmpa._backend.indexing import take
from jaxmpa._prepare import outliers
from jaxmpa._prepare.rows import Rows

_PRICES = -1e9, 0, 0.5, 1, 2, 4, 16, 1e9  # shares of the signal to give for a share of the rows


def _sparing(bounds: Array, largest: Array, rows: Rows, white: Any) -> Array:
    """``bounds``, lifted for some columns: of one choice for each price, the most accurate."""
    difference = (white.means[1] - white.means[0]) * white.trust * white.spread
    total, weights = dot(difference, difference), weighted_sum(white.forward, difference)
    # A column's part in the squared separation: what would be lost without it, or else its share.
    unique = jnp.square(weights) / (dot(white.forward, white.forward) + TINY)
    signal = jnp.maximum(unique, weights * combination(difference, white.backward))

    wild = outliers.is_wild(jnp.abs(rows.x), bounds[:, None]).astype(total.dtype)
    classes = rows.membership / rows.membership.sum(1, keepdims=True)
    low, high = shares = weighted_sum(wild, classes[:, None])
    # Wild values that keep to one class separate the classes themselves.
    marking = jnp.square(high - low) / ((shares * (1 - shares)).mean(0) + 1e-6)
    offers = jnp.outer(jnp.array(_PRICES, total.dtype), total * (low + high) / 2)
    spared = (((signal - marking)[None] < offers) & (low + high > 0)[None]).astype(total.dtype)
    thrown = dot(jnp.sign(matmul(1 - spared, wild)), classes.mean(0))
    left = jnp.maximum(total - dot(spared, signal), 0) + (spared * marking[None]).max(1)
    # A thrown row is a coin toss. Classes D apart beat a coin by Φ(D / 2) − ½ ≈ tanh(0.425 D) / 2.
    best = jnp.argmax((1 - thrown) * jnp.tanh(0.425 * jnp.sqrt(left)))
    return jnp.where(take(spared, best) > 0, largest, bounds)


def judged(frames_for: Callable[..., Any], rows: Rows, *others: Any) -> tuple[Array, Any]:
    """Each column's bound, and ``frames_for(bounds, rows, *others)``, the last of which is white.

    The frames are made with the usual bounds, and again only if those show a column to spare.
    """
    # New functions, since JAX would reuse a trace made inside a kernel for code outside one.
    frames_for, spare = jax.jit(partial(frames_for)), partial(_sparing)

    def in_one_loop(usual: Array, largest: Array, rows: Rows, *others: Any) -> tuple[Array, Any]:
        def turn(carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            turns, bounds, _ = carry
            frames = frames_for(bounds, rows, *others)
            in_doubt = (turns == 0) & outliers.is_wild(largest, bounds).any()
            lifted = lax.cond(in_doubt, spare, lambda *a: a[0], bounds, largest, rows, frames[-1])
            return jnp.where((lifted > bounds).any(), 1, 2 + turns), lifted, frames

        blank = jax.tree.map(jnp.zeros_like, frames_for(usual, rows, *others))
        return lax.while_loop(lambda c: c[0] < 2, turn, (0 * rows.n_live, usual, blank))[1:]

    def plainly(usual: Array, largest: Array, *data: Any) -> tuple[Array, Any]:
        lifted = in_one_loop(*lax.stop_gradient((usual, largest, *data)))[0] > usual
        return (bounds := jnp.where(lifted, largest, usual)), frames_for(bounds, *data)

    return differentiated_as(plainly, in_one_loop)(*outliers.bounds(rows), rows, *others)
