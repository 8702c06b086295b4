"""Matrix factorisations that are safe to ``vmap`` on several threads at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxmpa._backend import xla
from jaxmpa._backend.arrays import diagonal, direction_and_length, dot, unit
from jaxmpa._backend.derivatives import differentiated_as
from jaxmpa._backend.indexing import take

_ELIMINATED = 128  # the largest matrix that is factorised without a library
_SMALL_ON_GPU = 4  # there each step of an elimination is five launches, and a pass over the batch


def unbatched_on_cpu[F: Callable[..., Any]](function: F, elsewhere: F | None = None) -> F:
    """Under ``vmap`` on a CPU, call ``function`` on one problem at a time.

    A batched LAPACK call hands its parts to XLA's thread pool and waits for them on a thread of
    that pool, so as many such calls as there are cores wait for ever.
    """
    by_platform = {"cpu": sequential_vmap(function), "default": elsewhere or function}
    return differentiated_as(function, cast(F, partial(lax.platform_dependent, **by_platform)))


def by_reflections(columns: Array) -> Array:
    """The Q of Householder's QR, with LAPACK's signs, a column at a time.

    A batch takes each step at once. On a GPU, jaxlib would factorise one matrix after another.
    """
    d, n = columns.shape
    axis = lax.iota(jnp.int32, d)

    def reflected(vectors: Array, mirror: Array) -> Array:
        return vectors - 2 * jnp.outer(dot(vectors, mirror), mirror)

    def clear(vectors: Array, k: Array) -> tuple[Array, Array]:
        rest = jnp.where(axis >= k, take(vectors, k), 0)
        rest = direction_and_length(rest)[0]
        mirror = unit(rest + jnp.where(axis == k, jnp.copysign(1, rest), 0))
        mirror = jnp.where(jnp.where(axis > k, rest, 0).any(), mirror, 0)
        return reflected(vectors, mirror), mirror

    mirrors = lax.scan(clear, columns.T, lax.iota(jnp.int32, n))[1]
    start = jnp.eye(n, d, dtype=columns.dtype)
    Q, _ = lax.scan(lambda Q, mirror: (reflected(Q, mirror), None), start, mirrors, reverse=True)
    return Q.T


orthonormal_basis = unbatched_on_cpu(lambda columns: jnp.linalg.qr(columns)[0], by_reflections)
"""Orthonormal columns, the first k of which span the first k of those given."""


def _pattern(name: str, like: Array, offset: int) -> Any:
    """A small one is a constant, or XLA would work it out again for each problem."""
    library = np if len(like) <= _ELIMINATED else jnp
    return getattr(library, name)(*like.shape, offset, dtype=like.dtype)


def identity(like: Array) -> Array:
    """Ones on the diagonal of a matrix of this shape and dtype."""
    return _pattern("eye", like, 0)


class Roots(NamedTuple):
    """The factors of a matrix L D Lᵀ, where L is lower triangular with ones on its diagonal.

    ``both`` holds L⁻¹ below its diagonal, and D Lᵀ on and above it. ``scale`` is 1 / √D.
    """

    both: Array
    scale: Array

    @property
    def inverse(self) -> Array:
        """The inverse of the Cholesky factor, which whitens the matrix."""
        below, ones = _pattern("tri", self.both, -1), identity(self.both)
        return xla.stored((self.both * below + ones) * self.scale[:, None])

    @property
    def upper(self) -> Array:
        """The transpose of the Cholesky factor."""
        return self.both * (1 - _pattern("tri", self.both, -1)) * self.scale[:, None]


@unbatched_on_cpu
def _by_library(matrix: Array) -> Array:
    d, spare = len(matrix), matrix.shape[1] - len(matrix)
    lower, eye = jnp.linalg.cholesky(matrix[:, :d]), jnp.eye(d, dtype=matrix.dtype)
    inverse = lax.linalg.triangular_solve(lower, eye, left_side=True, lower=True)
    both = (jnp.tril(inverse, -1) + lower.T) * jnp.diagonal(lower)[:, None]
    return jnp.pad(both, [(0, 0), (0, spare)])


def _by_elimination(matrix: Array) -> Array:
    """Gauss's, in place: each column that it clears below the diagonal then holds the inverse's."""
    d, (rows, columns) = len(matrix), (lax.iota(jnp.uint32, size) for size in matrix.shape)

    def pivot_row(both: Array, k: Array) -> Array:
        return jnp.where(columns == k, 1, take(both, k))

    def factors(both: Array, k: Array) -> Array:
        return jnp.where(columns > k, take(both, k) * (1 / take(take(both, k), k)), 0)

    def eliminate(k: Array, both: Array) -> Array:
        row, times = (xla.stage(read)(both, k) for read in (pivot_row, factors))
        cleared = columns[None] == jnp.where(rows > k, k, d)[:, None]
        return jnp.where(cleared, 0, both) - times[:d, None] * row[None]

    return lax.fori_loop(np.uint32(0), np.uint32(d - 1), eliminate, matrix)


def roots(matrix: Array) -> Roots:
    """Factorise a positive definite matrix, which may be padded with columns of zeros.

    On a CPU a small one is eliminated, in a fraction of the time that the library takes.
    """
    if len(matrix) > _ELIMINATED:
        both = _by_library(matrix)
    elif xla.in_kernel() or len(matrix) <= _SMALL_ON_GPU:
        both = _by_elimination(matrix)
    else:
        on_cpu = differentiated_as(_by_elimination, xla.kernel_for_each(_by_elimination))
        both = lax.platform_dependent(matrix, cpu=on_cpu, default=_by_library)
    return Roots(both, xla.stored(lax.rsqrt(diagonal(both))))
