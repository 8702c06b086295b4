"""The coordinates that training runs in, and the way back. None of this is in the paper."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend import arrays
from jaxmpa._backend.arrays import TINY, matmul, round_off, weighted_sum
from jaxmpa._backend.linalg import orthonormal_basis
from jaxmpa._backend.xla import in_whole_vectors, stored
from jaxmpa._prepare import copies, outliers, sentinels, whitening
from jaxmpa._prepare.rows import Rows

_PRIOR_ROWS = 4  # that the whole table's variance counts for, against the rows' own


class Frame(NamedTuple):
    """The map z = ((x − origin − centre) / scale) @ forward.

    ``origin`` holds values of the data itself, so subtracting it loses nothing however far the
    data lies from zero. ``forward`` and ``backward`` are None where they would be the identity.
    ``varying`` marks the caller's columns that carry information, and ``active`` the frame's.
    ``means`` are the two class means in the frame, and ``n_rows`` counts the independent rows.
    A whitened frame also has the ``spread`` and the ``trust`` of its :class:`whitening.Whitening`.
    """

    origin: Array
    centre: Array
    scale: Array
    forward: Array | None
    backward: Array | None
    varying: Array
    active: Array
    means: Array
    spread: Array | None = None
    trust: Array | None = None
    n_rows: Array | None = None

    def enter(self, x: Array) -> Array:
        """The caller's points in this frame."""
        origin, centre, scale = self._against(x)
        z = (x - origin - centre) / scale
        return z if self.forward is None else matmul(z, self.forward)

    def leave(self, z: Array) -> Array:
        """This frame's points in the caller's coordinates."""
        z = z if self.backward is None else matmul(z, self.backward)
        origin, centre, scale = self._against(z)
        return z * scale + centre + origin

    def coefficients(self, normal: Array) -> Array:
        """The w for which w · (x − origin − centre) equals ``normal`` · z."""
        if self.forward is not None:
            normal = weighted_sum(self.forward, normal[..., None, :])
        varying, scale = (lax.broadcast_to_rank(a, normal.ndim) for a in (self.varying, self.scale))
        return jnp.where(varying, normal / scale, 0)

    def _against(self, points: Array) -> list[Array]:
        parts = self.origin, self.centre, self.scale
        return [lax.broadcast_to_rank(part, points.ndim) for part in parts]


def identity(rows: Rows) -> Frame:
    """The caller's own coordinates, in which every column counts unless it is padding."""
    zero = jnp.zeros_like(rows.x[:, 0])
    own = zero == 0 if rows.width is None else lax.iota(rows.width.dtype, len(zero)) < rows.width
    return Frame(zero, zero, zero + 1, None, None, own, own, rows.means)


def _by_class(rows: Rows, means: Array) -> Array:
    """Each row's class mean: ``(d, n)``."""
    return jnp.where(rows.sign[None] > 0, means[1, :, None], means[0, :, None])


def _scaled(origin: Array, rows: Rows, bounds: Array) -> tuple[Frame, Rows, Array]:
    """Tame outliers, centre, and divide each column by its within-class deviation.

    A few rows cannot tell that deviation, so they borrow from the whole table's.
    """
    varying = bounds > round_off(bounds.dtype) * jnp.abs(origin)
    unit = jnp.where(varying, bounds, 1)  # in which squares stay in range
    x = stored(outliers.tamed(rows.x, jnp.where(varying, bounds, 0)) / unit[:, None])
    low, high = means = rows._replace(x=x).means
    residuals = rows._replace(x=x - _by_class(rows, means))
    within = rows.weigh(jnp.square(residuals.x)).sum(1) / rows.n_live.astype(x.dtype)
    overall = within + jnp.square(high - low) / 4 + TINY
    n_rows, noise = copies.evidence(residuals, high - low, jnp.where(varying, 1 / overall, 0))
    if rows.table_scale is not None:
        borrowed = jnp.square(jnp.minimum(rows.table_scale / unit, 1e6))
        overall = jnp.where(borrowed > 0, borrowed, overall)
    own = jnp.maximum(n_rows - 2, 0.01)  # never 0, or a wild cell could be any size in the frame
    variance = (own * within + _PRIOR_ROWS * overall) / (own + _PRIOR_ROWS)
    deviation, centre = jnp.sqrt(jnp.where(varying, variance, 1)), (low + high) / 2
    means = (means - centre[None]) / deviation[None]
    parts = origin, centre * unit, deviation * unit, None, None, varying, varying, means
    z = (x - centre[:, None]) * stored(1 / deviation)[:, None]
    return Frame(*parts, n_rows=n_rows), rows._replace(x=z), noise


def _spanned(frame: Frame, rows: Rows) -> tuple[Frame, Rows]:
    """With more features than rows, rotate into the n − 1 dimensions that the rows span."""
    if len(rows.x) <= len(rows.sign):
        return frame, rows
    basis = orthonormal_basis(rows.x)
    active = jnp.arange(basis.shape[1], dtype=jnp.int32) < rows.n_live - 1
    basis = jnp.where(active[None], basis, 0)
    means = matmul(frame.means, basis)
    frame = frame._replace(forward=basis, backward=basis.T, active=active, means=means)
    return frame, rows._replace(x=matmul(basis.T, rows.x))


def _frames(
    span: bool, bounds: Array, rows: Rows, origin: Array, shrinkage: Array | None
) -> tuple[Frame, Frame]:
    """The scaled frame; and the white one, where the bisector is Fisher's discriminant."""
    scaled, rows, noise = _scaled(origin, rows, bounds)
    frame, rows = _spanned(scaled, rows) if span else (scaled, rows)
    shares, dtype = rows.weigh(jnp.abs(rows.sign)) / jnp.abs(rows.sign).sum(), rows.x.dtype
    residuals = (rows.x - _by_class(rows, frame.means)) * stored(arrays.root(shares + TINY))[None]
    difference = in_whole_vectors(frame.means[1] - frame.means[0])
    covariance = arrays.scatter_matrix(residuals)
    moments = whitening.Moments(covariance, difference, jnp.asarray(frame.n_rows), noise)
    roots, spread, trust, _ = whitening.choose(moments, frame.varying.sum(dtype=dtype), shrinkage)
    matrix, backward = (root[:, : len(root)] for root in (roots.inverse, roots.upper))
    means, forward = weighted_sum(matrix, frame.means[:, None]), arrays.transposed(matrix)
    if frame.forward is not None and frame.backward is not None:
        forward, backward = matmul(frame.forward, forward), matmul(backward, frame.backward)
    changes = {"forward": forward, "backward": backward, "spread": spread, "trust": trust}
    return scaled, frame._replace(means=means, **changes)


def scaled_and_whitened(
    rows: Rows, shrinkage: Array | None, span: bool = True
) -> list[tuple[Frame, Rows]]:
    """Both frames, each with the rows in it. The scaled one keeps the features' own axes."""
    origin = outliers.typical(rows)
    rows = rows._replace(x=rows.x - origin[:, None])
    bounds, (scaled, white) = sentinels.judged(partial(_frames, span), rows, origin, shrinkage)
    x = outliers.tamed(rows.x, bounds) - scaled.centre[:, None]
    z = x * stored(jnp.where(scaled.varying, 1 / scaled.scale, 0))[:, None]
    round_ = arrays.transformed(white.forward.T, z)
    return [(scaled, rows._replace(x=z)), (white, rows._replace(x=round_))]


def choose(
    kind: str, rows: Rows, shrinkage: Array | None = None, span: bool = True
) -> tuple[Frame, Rows]:
    """The frame that ``Config.frame`` names, and the rows in it."""
    if kind == "whitened":
        return scaled_and_whitened(rows, shrinkage, span)[1]
    if kind == "scaled":
        frame, rows = scaled_and_whitened(rows, None)[0]
    else:  # centred too, which the paper's rule cannot tell
        origin = outliers.typical(rows)
        frame = identity(rows := rows._replace(x=rows.x - origin[:, None]))
        centre = frame.means.mean(0)
        frame = frame._replace(origin=origin, centre=centre, means=frame.means - centre[None])
        rows = rows._replace(x=rows.x - centre[:, None])
    return _spanned(frame, rows) if span else (frame, rows)
