"""Products and indexing, in full precision and in the forms that XLA runs best."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend import xla

TINY = 1e-30
"""Added under a root or a quotient so that a zero vector gives zero, not NaN."""


def dot(a: Array, b: Array) -> Array:
    """The inner product along the last axis."""
    return (a * b).sum(-1)


def matmul(a: Array, b: Array) -> Array:
    """``a @ b``. Thin products, and those in a kernel, are faster written out."""
    if a.ndim == b.ndim == 2:
        inner, columns = b.shape
        if inner <= 4 and (len(a) <= 4 or xla.in_kernel()):
            return functools.reduce(jnp.add, map(jnp.outer, a.T, b))
        if xla.in_kernel():  # the longer axis is the one to vectorise
            if inner > columns:
                return dot(xla.stored(a)[:, None], xla.stored(b.T))
            return (xla.stored(a)[..., None] * xla.stored(b)).sum(1)
        if max(len(a), columns) <= 4:
            return dot(a[:, None], b.T)
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)  # a GPU would use TF32


def unit(v: Array) -> Array:
    """``v`` scaled to length 1 along the last axis; zero stays zero."""
    return v * lax.rsqrt(dot(v, v) + TINY)[..., None]


def take(rows: Array, k: Array) -> Array:
    """``rows[k]``, without the wrap-around of negative indices that slows a loop."""
    return lax.dynamic_index_in_dim(rows, k, keepdims=False, allow_negative_indices=False)


def put(rows: Array, k: Array, row: Array) -> Array:
    """``rows`` with row ``k`` replaced."""
    return lax.dynamic_update_index_in_dim(rows, row, k, 0, allow_negative_indices=False)


def least(sizes: Array) -> Array:
    """The index of the smallest of ``sizes``, none of which is negative; the first on a tie."""
    if len(sizes) <= 8:
        return lax.argmin(sizes, 0, jnp.uint32)
    # Floats of one sign sort as their bits do, and two integer minima vectorise where argmin won't.
    bits = lax.bitcast_convert_type(sizes, f"int{8 * sizes.dtype.itemsize}")
    return jnp.where(bits == bits.min(), lax.iota(jnp.uint32, len(bits)), len(bits)).min()
