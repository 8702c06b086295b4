"""From a caller's arrays to the rows that training visits, or to the reason it cannot."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend import arrays, draws
from jaxmpa._backend.arrays import dot, entries, median_of_three, over_largest
from jaxmpa._backend.xla import stored
from jaxmpa.status import Status


def _weighted(values: Array, weight: Array | None) -> Array:
    return values if weight is None else values * lax.broadcast_to_rank(weight, values.ndim)


class Row(NamedTuple):
    """One row, ``x (d,)``, with the sign and the weight that it has in :class:`Rows`."""

    x: Array
    sign: Array
    weight: Array | None

    def weigh(self, value: Array) -> Array:
        """``value`` times the row's weight."""
        return _weighted(value, self.weight)


class Rows(NamedTuple):
    """Training rows in visiting order, the live ones first.

    ``x`` is ``(d, n)``: a feature to each line. ``sign`` is +1 for the larger label, −1 for the
    smaller and 0 for an absent row. ``weight`` has mean 1 over the live rows, and is None if the
    caller gave none. If ``width`` is given, the features after that many are zeros, for padding.
    ``table_scale`` is each feature's deviation in a table of more classes than these two, or 0.
    """

    x: Array
    sign: Array
    weight: Array | None
    width: Array | None = None
    table_scale: Array | None = None

    def first(self, count: int) -> Rows:
        """The first ``count`` rows: a random sample, if they were shuffled."""
        weight = None if self.weight is None else self.weight[:count]
        return Rows(self.x[:, :count], self.sign[:count], weight)

    def weigh(self, values: Array) -> Array:
        """``values``, with the rows on their last axis, times the rows' weights."""
        return _weighted(values, self.weight)

    @property
    def stacked(self) -> Row:
        """Every :class:`Row`, along a first axis."""
        return Row(arrays.transposed(self.x), self.sign, self.weight)

    @property
    def live(self) -> Array:
        """Which rows count."""
        return self.sign != 0

    @property
    def n_live(self) -> Array:
        """How many rows count."""
        return self.live.sum(dtype=jnp.int32)

    @property
    def in_class(self) -> Array:
        """Which rows have the smaller label, and which the larger: ``(2, n)``."""
        return jnp.stack([self.sign < 0, self.sign > 0])

    @property
    def membership(self) -> Array:
        """Each row's weight in those two classes."""
        return self.weigh(self.in_class.astype(self.x.dtype))

    @property
    def odds(self) -> Array:
        """The log ratio of the classes' weights."""
        low, high = self.membership.sum(1)
        return jnp.log(high / low)

    def prior_odds(self, repeats: Array | float) -> Array:
        """:attr:`odds`, less the part of the counts' difference that chance would make.

        That grows with each row's ``repeats``. A difference in the weights is meant, and stays.
        """
        low, high = self.in_class.sum(1, dtype=self.x.dtype)
        noise = repeats * (high + low)
        chance = jnp.log(high / low) * noise / jnp.maximum(jnp.square(high - low), noise)
        return median_of_three(jnp.zeros_like(chance), self.odds, self.odds - chance)

    @property
    def means(self) -> Array:
        """The two class means: ``(2, d)``."""
        return dot(self.membership[:, None], self.x) / self.membership.sum(1, keepdims=True)


def arrange(
    seed: Array, X: Array, y: Array, weight: Array | None, shuffle: bool
) -> tuple[Rows, Array, Array, Array]:
    """The rows in visiting order, the caller's index of each, the two labels, and the status."""
    ranks = jnp.arange(len(X), dtype=jnp.int32)
    n_live = jnp.int32(len(X)) if weight is None else (weight > 0).sum(dtype=jnp.int32)
    live = ranks < n_live
    bad_weights = False if weight is None else ~(jnp.isfinite(weight) & (weight >= 0)).all()
    # An absent row becomes a copy of a live one, so nothing it holds can reach the fit.
    order = jnp.where(live, ranks, 0)
    order = stored(draws.shuffled(seed, order, n_live) if shuffle else order)
    if weight is not None:
        scattered = ((weight > 0) != live).any()  # the live rows usually come first already
        order = lax.cond(
            scattered, lambda i, w: draws.ranked(w)[i], lambda i, _: i, order, weight > 0
        )
        weight = jnp.where(live, entries(over_largest(weight), order), 0)
        weight = weight * (n_live.astype(X.dtype) / weight.sum())
    x, y = arrays.transposed(entries(X, order)), entries(y, order)
    low, high = y.min(), y.max()
    faults = {
        Status.BAD_WEIGHTS: bad_weights,
        Status.NO_ROWS: n_live == 0,
        Status.NOT_FINITE: ~(arrays.all_finite(x) & jnp.isfinite(y).all()),
        Status.ONE_CLASS: low == high,
        Status.TOO_MANY_CLASSES: ((y != low) & (y != high)).any(),
    }
    status = jnp.int8(Status.OK)
    for code, fault in reversed(faults.items()):
        status = jnp.where(fault, jnp.int8(code), status)
    sign = jnp.where(live, jnp.where(y == high, 1, -1), 0).astype(X.dtype)
    return Rows(x, sign, weight), order, jnp.stack([low, high]), status
