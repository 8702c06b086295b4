"""Make the classes round, with the ridge that promises to separate new rows best. It is ours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend.arrays import TINY, combination, diagonal, dot, for_each, weighted_sum
from jaxmpa._backend.indexing import take
from jaxmpa._backend.linalg import Roots, identity, roots
from jaxmpa._backend.xla import stored

_RIDGE = 1e-4  # for columns that do not vary within a class
_RESOLUTION = 1e-6  # of the covariance's norm: float32 cannot tell smaller variances from 0
_BOLDER = 8  # times the odds of the usual shrinkage
_TIE = 0.1  # standard errors, within which two ridges separate equally well


class Moments(NamedTuple):
    """The within-class covariance, and the difference of the class means.

    ``n_rows`` is the number of independent rows, and ``noise`` the variance, 1/n₀ + 1/n₁, that
    chance gives to that difference along any whitened axis. The first two are padded with zeros
    along their last axis, to whole vectors.
    """

    covariance: Array
    difference: Array
    n_rows: Array
    noise: Array


class Whitening(NamedTuple):
    """The roots of a regularised covariance, and what to expect of its discriminant.

    New rows will have the deviation ``spread`` along the normal. A distance from the plane, times
    the separation of the means and ``trust``, gives their log odds. ``merit`` is their separation
    in units of their spread.
    """

    roots: Roots
    spread: Array
    trust: Array
    merit: Array


def _whitening(share: Array, ridge: Array, moments: Moments) -> Whitening:
    """With the covariance (1 − ``share``) S + ``ridge`` I. It takes no pass over the rows."""
    S, difference, n, noise = moments
    found = roots((1 - share) * S + ridge * identity(S))
    matrix = found.inverse
    white = weighted_sum(matrix, difference)
    separation = jnp.sqrt(dot(white, white) + TINY)
    normal = combination(white, matrix) / separation

    # The fit has used up `fitted` degrees of freedom, which flatter it on its own rows.
    fitted = stored(1 - ridge * dot(matrix, matrix)).sum()
    trace = jnp.where(
        share < 0.999, fitted / jnp.maximum(1 - share, 1e-3), diagonal(S).sum() / ridge
    )
    spare = jnp.maximum(n - 2 - fitted, 1)
    seen = jnp.maximum(dot(stored(weighted_sum(S, normal)), normal[: len(S)]), TINY)
    # Uneven weights can use up more than n. Yet a new row adds at most variance 1 to each column.
    unused = jnp.maximum(spare / jnp.maximum(n - 2, 1), lax.rsqrt(1 + dot(normal, normal) / seen))
    variance = jnp.maximum(seen / unused**2, 1e-2)
    expected = separation - noise * trace / (unused * separation)
    # With few rows to spare, a fit with no shrinkage looks good by luck.
    luck = jnp.where(share > 0, 0, 2 * lax.rsqrt(spare))
    merit = jnp.maximum(expected, 0) * lax.rsqrt(variance) * jnp.maximum(1 - luck, 0)
    trust = jnp.maximum(expected / separation, 0.25) / variance
    return Whitening(found, jnp.sqrt(variance), trust, merit)


def choose(moments: Moments, n_features: Array, shrinkage: Array | None) -> Whitening:
    """The whitening for ``shrinkage``; or if that is None, the best of three.

    The first is oracle approximating shrinkage (Chen et al., 2010), which wins a tie. It erases a
    signal in a direction of small variance, so the second has none. The third shrinks harder.
    """
    S, _, n, noise = moments
    trace, squares = diagonal(S).sum(), stored(dot(S, S)).sum()
    floor = _RESOLUTION * jnp.sqrt(squares + TINY)
    if shrinkage is not None:
        return _whitening(shrinkage, shrinkage + _RIDGE + floor, moments)

    error = squares + trace**2 + TINY
    usual = error / jnp.maximum((n + 1) * (squares - trace**2 / jnp.maximum(n_features, 1)), error)
    shares = jnp.stack([usual, 0 * usual, _BOLDER * usual / (1 + (_BOLDER - 1) * usual)])
    ridges = shares + jnp.where(shares > 0, _RIDGE, _RIDGE / 1000) + floor
    options = for_each(lambda pair: _whitening(pair[0], pair[1], moments), (shares, ridges))
    merits = jnp.where(jnp.isfinite(options.merit), options.merit, -1)  # collinear columns can fail
    first = lax.argmax(merits >= merits.max() - _TIE * jnp.sqrt(noise), 0, jnp.uint32)
    return jax.tree.map(lambda leaf: take(leaf, first), options)
