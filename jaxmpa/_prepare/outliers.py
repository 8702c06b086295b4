"""Keep a few wild values from setting the scale of a column. No step sorts, which is slow."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._prepare.rows import Rows

_JUNK = 1000  # times a column's geometric mean deviation
_SAMPLE = 256  # rows that measure the bulk of a column
_TAIL = 32  # one in this many lies outside the bulk
_FENCE = 4  # times the bulk


def _median(a: Array, b: Array, c: Array) -> Array:
    return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))


def typical(rows: Rows) -> Array:
    """For each feature, a value of its own that no three outliers can set: Tukey's ninther."""
    nine = rows.x.T[jnp.arange(9, dtype=jnp.int32) % jnp.maximum(rows.n_live, 1)]
    return _median(*(_median(*nine[i : i + 3]) for i in (0, 3, 6)))


def _junk_limit(sizes: Array, rows: Rows) -> Array:
    """The size past which a value is taken for a sentinel or a slip of units.

    Huge values that make up much of a class are no junk: they are what tells it apart.
    """
    bits = lax.bitcast_convert_type(sizes.astype(jnp.float32), jnp.int32)  # about log₂, scaled
    mean = bits.astype(jnp.float32).sum(1) / jnp.maximum((sizes > 0).sum(1, dtype=jnp.float32), 1)
    limit = _JUNK * lax.bitcast_convert_type(mean.astype(jnp.int32), jnp.float32).astype(
        sizes.dtype
    )
    huge = ((sizes > limit[:, None])[:, None] & rows.in_class[None]).sum(2, dtype=jnp.int32)
    few = (4 * huge <= rows.in_class.sum(1, dtype=jnp.int32)[None] + 2).all(1)
    return jnp.where(few & (limit > 0), limit, jnp.inf)


def _bulk(sizes: Array) -> Array:
    """The size of all but the tail of each column, or infinity if too few values are not zero."""
    counted = (sizes > 0).sum(1, dtype=jnp.int32)
    allowed = jnp.maximum(counted // _TAIL, 1)

    def peel(_: Array, bulk: Array) -> Array:
        outside = sizes >= bulk[:, None]
        few = outside.sum(1, dtype=jnp.int32) <= allowed
        return jnp.where(few, jnp.where(outside, 0, sizes).max(1), bulk)

    bulk = lax.fori_loop(0, max(sizes.shape[1] // _TAIL, 1), peel, sizes.max(1))
    return jnp.where(counted >= 8, bulk, jnp.inf)


def tamed(rows: Rows) -> tuple[Array, Array]:
    """Centred features with junk set to zero and the rest clipped; and each one's largest size.

    Zeros are never counted, or every entry of a sparse column would be an outlier.
    """
    sizes = jnp.where(rows.live[None], jnp.abs(rows.x), 0)
    limit = _junk_limit(sizes, rows)[:, None]
    sizes = jnp.where(sizes > limit, 0, sizes)
    largest = jnp.minimum(sizes.max(1), _FENCE * _bulk(sizes[:, :_SAMPLE]))
    clipped = jnp.clip(rows.x, -largest[:, None], largest[:, None])
    return jnp.where(jnp.abs(rows.x) > limit, 0, clipped), largest
