"""Matrix factorisations that are safe to ``vmap`` on several threads at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxmpa._backend import xla
from jaxmpa._backend.derivatives import differentiated_as
from jaxmpa._backend.indexing import take

F = TypeVar("F", bound=Callable[..., Any])

SMALL = 32
"""The largest matrix that is factorised without a library."""

_SMALL_ON_GPU = 4  # there each step of an elimination is five launches, and a pass over the batch


def unbatched_on_cpu(function: F) -> F:
    """Under ``vmap`` on a CPU, call ``function`` on one problem at a time.

    A batched LAPACK call hands its parts to XLA's thread pool and waits for them on a thread of
    that pool, so as many such calls as there are cores wait for ever.
    """
    by_platform = {"cpu": sequential_vmap(function), "default": function}
    return differentiated_as(function, cast(F, partial(lax.platform_dependent, **by_platform)))


@unbatched_on_cpu
def orthonormal_basis(columns: Array) -> Array:
    """Orthonormal columns, the first k of which span the first k of ``columns``."""
    return jnp.linalg.qr(columns)[0]


@unbatched_on_cpu
def _by_library(matrix: Array) -> Array:
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(jnp.linalg.cholesky(matrix), eye, left_side=True, lower=True)


def _by_elimination(matrix: Array) -> Array:
    d = len(matrix)
    index = jnp.arange(d, dtype=jnp.uint32)[:, None]

    def eliminate(k: Array, both: Array) -> Array:
        row = take(both, k)[None] * lax.rsqrt(take(take(both, k), k))
        return jnp.where(index > k, both - row[0, :d, None] * row, jnp.where(index == k, row, both))

    both = jnp.concatenate([matrix, jnp.eye(d, dtype=matrix.dtype)], axis=1)
    return lax.fori_loop(np.uint32(0), np.uint32(d), eliminate, both)[:, d:]


def inverse_root(matrix: Array) -> Array:
    """The inverse of the Cholesky factor of a positive definite matrix.

    Small ones are eliminated in place, which ``vmap`` can batch and which costs less than a call.
    """
    if len(matrix) > SMALL:
        return _by_library(matrix)
    if xla.in_kernel() or len(matrix) <= _SMALL_ON_GPU:
        return _by_elimination(matrix)
    return lax.platform_dependent(matrix, cpu=_by_elimination, default=_by_library)
