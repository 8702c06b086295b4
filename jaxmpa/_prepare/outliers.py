"""Keep a few wild values from setting the scale of a column. No step sorts, which is slow."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend.arrays import ninther, repeated, rough_geometric_mean
from jaxmpa._prepare.rows import Rows

_JUNK = 1000  # times a column's geometric mean deviation
_GAP = 32  # times the largest of the other values
_SAMPLE = 256  # rows that measure the bulk of a column
_TAIL = 32  # one in this many lies outside the bulk
_FENCE = 4  # from the bulk to the bound, and again to the wild values


def typical(rows: Rows) -> Array:
    """For each feature, a value of its own that no three outliers can set: Tukey's ninther."""
    nine = rows.x[:, :9].T[jnp.arange(9, dtype=jnp.int32) % jnp.maximum(rows.n_live, 1)]
    return ninther(nine)


def _without_junk(sizes: Array, limit: Array, largest: Array) -> tuple[Array, Array]:
    """Each column's limit and largest size, once its sentinels and slips of units are set aside.

    Huge values that are only the end of a long tail are not junk.
    """
    others = jnp.where(sizes > limit[:, None], 0, sizes).max(1)
    junk = (_GAP * others <= limit) & (limit > 0)
    return jnp.where(junk, limit, jnp.inf), jnp.where(junk, others, largest)


def _peel(bulk: Array, sizes: Array, allowed: Array) -> Array:
    """The next size below ``bulk``, if no more than the ``allowed`` number lie above it."""
    outside = sizes >= bulk[:, None]
    few = outside.sum(1, dtype=jnp.int32) <= allowed
    return jnp.where(few, jnp.where(outside, 0, sizes).max(1), bulk)


def _fenced(sample: Array, largest: Array) -> Array:
    """Each column's ``largest`` size; or the fence around all but its tail, if that is less.

    A column with too few values that are not zero has no tail.
    """
    counted = (sample > 0).sum(1, dtype=jnp.int32)
    allowed, most = jnp.maximum(counted // _TAIL, 1), max(sample.shape[1] // _TAIL, 1)
    near_largest = (_FENCE * sample >= largest[:, None]).sum(1, dtype=jnp.int32)
    has_tail = (counted >= 8) & (near_largest <= allowed)
    bulk = repeated(_peel, most, has_tail.any(), sample.max(1), sample, allowed)
    return jnp.where(has_tail, jnp.minimum(largest, _FENCE * bulk), largest)


def bounds(rows: Rows) -> tuple[Array, Array]:
    """For each centred column, the size at which to clip it, and its largest size.

    Zeros are never counted, or every entry of a sparse column would be an outlier.
    """

    def sizes(rows: Rows) -> Array:
        return jnp.where(rows.live[None], jnp.abs(rows.x), 0)

    ends = limit, largest = _JUNK * rough_geometric_mean(sizes(rows)), jnp.abs(rows.x).max(1)
    limit, sound = lax.cond(
        (largest > limit).any(), lambda: _without_junk(sizes(rows), *ends), lambda: ends
    )
    sample = sizes(rows.first(_SAMPLE))
    return _fenced(jnp.where(sample > limit[:, None], 0, sample), sound), largest


def is_wild(size: Array, bound: Array) -> Array:
    """Whether a value lies so far past its bound that it says nothing."""
    return size > _FENCE * bound


def tamed(x: Array, bounds: Array) -> Array:
    """Centred columns with their wild values set to zero, and the rest clipped."""
    bound = bounds[:, None]
    return jnp.where(is_wild(jnp.abs(x), bound), 0, jnp.clip(x, -bound, bound))
