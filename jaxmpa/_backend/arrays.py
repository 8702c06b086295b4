"""Products and other array operations, in full precision and in the forms that XLA runs best."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxmpa._backend import xla
from jaxmpa._backend.derivatives import differentiated_as

TINY = 1e-30
"""Added under a root or a quotient so that a zero vector gives zero, not NaN."""

_WRITTEN_OUT = 24  # the longest sum that LLVM writes out
_MOST_WRITTEN_OUT = 4 * _WRITTEN_OUT  # in groups


@functools.cache
def round_off(dtype: DTypeLike) -> float:
    """How far, relative to its size, a computed constant may stray: 0.1 + 0.2 is not 0.3."""
    info = jnp.finfo(dtype)
    return float(info.eps) * (32 if info.bits == 64 else 4)


def as_floats(*values: ArrayLike) -> list[Array]:
    """``values`` as arrays of the one float type that holds them all."""
    arrays = list(map(jnp.asarray, values))
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(float, *arrays)
    return [array.astype(dtype) for array in arrays]


def dot(a: Array, b: Array) -> Array:
    """The inner product along the last axis. The other axes broadcast."""
    rank = max(a.ndim, b.ndim)
    return (lax.broadcast_to_rank(a, rank) * lax.broadcast_to_rank(b, rank)).sum(-1)


def in_groups(length: int) -> list[slice]:
    """Parts of an axis that LLVM sums without a loop. Only then can it vectorise another axis."""
    edges = np.linspace(0, length, 1 - -length // _WRITTEN_OUT, dtype=int).tolist()
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def reduced_in_groups(
    reduce: Callable[..., Array], merge: Callable[..., Array], terms: Array
) -> Array:
    """``reduce(terms, 0)``, as its results for such parts, merged."""
    return functools.reduce(merge, (reduce(terms[group], 0) for group in in_groups(len(terms))))


def _by_groups(a: Array, b: Array) -> Array:
    """``a @ b``, vectorised along the rows of ``b``."""
    parts = ((a[:, group, None] * b[None, group]).sum(1) for group in in_groups(len(b)))
    return functools.reduce(jnp.add, parts)


def combination(weights: Array, rows: Array) -> Array:
    """``weights @ rows``."""
    if xla.in_kernel() or len(rows) <= _WRITTEN_OUT:
        return xla.stored(_by_groups(xla.stored(weights)[None], rows)[0])
    return jnp.matmul(weights, rows, precision=lax.Precision.HIGHEST)


def diagonal(matrix: Array) -> Array:
    """The diagonal of a matrix that is at least as wide as it is tall."""
    return lax.slice(matrix.ravel(), (0,), (matrix.size,), (matrix.shape[1] + 1,))


def matmul(a: Array, b: Array) -> Array:
    """``a @ b``. Thin products, and those in a kernel, are faster written out."""
    if a.ndim == b.ndim == 2:
        inner, columns = b.shape
        if inner <= 4 and (len(a) <= 4 or xla.in_kernel()):
            return functools.reduce(jnp.add, map(jnp.outer, a.T, b, strict=True))
        if xla.in_kernel():  # the longer axis is the one to vectorise
            if inner > columns:
                return dot(xla.stored(a)[:, None], xla.stored(b.T))
            return _by_groups(xla.stored(a), xla.stored(b))
        if len(a) <= 4 and columns <= 128:
            return dot(a[:, None], b.T)
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)  # a GPU would use TF32


def scatter_matrix(columns: Array) -> Array:
    """``columns @ columns.T``, in whole vectors."""
    (d, n), columns = columns.shape, xla.stored(columns)
    if xla.in_kernel() and d > xla.VECTOR and n <= _MOST_WRITTEN_OUT:
        return xla.stored(_by_groups(columns, xla.in_whole_vectors(columns.T)))
    return xla.in_whole_vectors(matmul(columns, columns.T))


def transformed(matrix: Array, columns: Array) -> Array:
    """``matrix @ columns``, written out, so that the memory of ``columns`` is free for reuse."""
    return xla.stored(matmul(matrix, columns))


def weighted_sum(columns: Array, weights: Array) -> Array:
    """``columns @ weights``, with the weights worked out once, and not again for each entry."""
    return dot(columns, xla.stored(weights))


def transposed(X: Array) -> Array:
    """``X.T``, written out, since sums vectorise only along the last axis of what is stored."""
    return xla.stored(X.T)


def entries(table: Array, indices: Array) -> Array:
    """``table[indices]``, all in range. Rows are written out, so each is one copy."""
    found = table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return xla.stored(found) if table.ndim > 1 else found


def all_finite(columns: Array) -> Array:
    """Whether a matrix is finite, checked in parts that several cores can share."""
    return xla.stored(jnp.isfinite(columns).all(1)).all()


def unit(v: Array) -> Array:
    """``v`` scaled to length 1 along the last axis; zero stays zero."""
    return v * lax.rsqrt(dot(v, v) + TINY)[..., None]


def direction_and_length(w: Array) -> tuple[Array, Array]:
    """``w`` as a unit vector and a length, whatever the range of its entries; zero has length 1."""
    largest = jnp.abs(w).max(-1, keepdims=True)
    direction = unit(w / jnp.where(largest > 0, largest, 1))
    return direction, jnp.where(largest[..., 0] > 0, dot(direction, w), 1)


def root(square: Array) -> Array:
    """The square root of a positive number, from the reciprocal one that nearby code shares."""
    return square * lax.rsqrt(square)


def median_of_three(a: Array, b: Array, c: Array) -> Array:
    """Entry by entry, without a sort."""
    return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))


def ninther(nine: Array) -> Array:
    """The median of the medians of three threes, worked out once and not again for each reader."""
    return xla.stored(median_of_three(*(median_of_three(*nine[i : i + 3]) for i in (0, 3, 6))))


def rough_geometric_mean(sizes: Array) -> Array:
    """Of the positive entries along the last axis. A float's bits stand in for its logarithm."""
    bits = lax.bitcast_convert_type(sizes.astype(jnp.float32), jnp.int32).astype(jnp.float32)
    mean = bits.sum(-1) / jnp.maximum((sizes > 0).sum(-1, dtype=jnp.float32), 1)
    return lax.bitcast_convert_type(mean.astype(jnp.int32), jnp.float32).astype(sizes.dtype)


def over_largest(weights: Any) -> Any:
    """NumPy or JAX weights divided by the largest along the last axis, if that is positive."""
    largest = weights.max(-1, keepdims=True)
    return weights / weights.__array_namespace__().where(largest > 0, largest, 1)


def least(sizes: Array) -> Array:
    """The index of the smallest of ``sizes``, none of which is negative; the first on a tie."""
    if len(sizes) <= 8:
        return lax.argmin(sizes, 0, jnp.uint32)
    # Floats of one sign sort as their bits do, and two integer minima vectorise where argmin won't.
    bits = lax.bitcast_convert_type(sizes, f"int{8 * sizes.dtype.itemsize}")
    return jnp.where(bits == bits.min(), lax.iota(jnp.uint32, len(bits)), len(bits)).min()


def for_each[T](function: Callable[[Any], T], batch: Any) -> T:
    """``vmap``; but a loop in a kernel, which cannot be batched."""
    return (xla.each if xla.in_kernel() else xla.at_once)(function, batch)


def repeated[T](step: Callable[..., T], count: int, needed: Array, carry: T, *fixed: Any) -> T:
    """``carry = step(carry, *fixed)``, ``count`` times if ``needed``, or for a derivative."""

    def loop(stop: Any, carry: T, *fixed: Any) -> T:
        return lax.fori_loop(0, stop, lambda _, carry: step(carry, *fixed), carry)

    def always(_: Array, *args: Any) -> T:
        return loop(count, *args)

    return differentiated_as(always, loop)(jnp.where(needed, count, 0), carry, *fixed)


def select[T](condition: Array, chosen: T, other: T) -> T:
    """``jnp.where`` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def with_leading_axes[T](tree: T, count: int, shape: tuple[int, ...]) -> T:
    """``tree`` with the first ``count`` axes of every leaf reshaped to ``shape``."""
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[count:]), tree)
