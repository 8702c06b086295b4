"""The coordinates that training runs in, and the way back. None of this is in the paper."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa.geometry import TINY, dot, matmul
from jaxmpa.linalg import inverse_root, orthonormal_basis
from jaxmpa.rows import Rows

_SAMPLE = 256  # rows that decide what an outlier is
_OUTLIERS = 32  # at most one in this many is
_FENCE = 4  # and lies this many times further out than any other
_DEVIATION_FLOOR = 1e-3  # of a column's within-class deviation, against its overall one
_RIDGE = 1e-4


class Frame(NamedTuple):
    """The map z = ((x − origin − centre) / scale) @ forward.

    ``origin`` holds values of the data itself, so subtracting it loses nothing however far the
    data lies from zero. ``forward`` and ``backward`` are None where they would be the identity.
    ``varying`` marks the caller's columns that carry information, and ``active`` the frame's.
    """

    origin: Array
    centre: Array
    scale: Array
    forward: Array | None
    backward: Array | None
    varying: Array
    active: Array

    def enter(self, x: Array) -> Array:
        """The caller's points in this frame."""
        z = (x - self.origin - self.centre) / self.scale
        return z if self.forward is None else matmul(z, self.forward)

    def leave(self, z: Array) -> Array:
        """This frame's points in the caller's coordinates."""
        z = z if self.backward is None else matmul(z, self.backward)
        return z * self.scale + self.centre + self.origin

    def coefficients(self, normal: Array) -> Array:
        """The w for which w · (x − origin − centre) equals ``normal`` · z."""
        normal = normal if self.forward is None else matmul(normal, self.forward.T)
        return jnp.where(self.varying, normal / self.scale, 0)


def identity(rows: Rows) -> Frame:
    """The caller's own coordinates."""
    zero = jnp.zeros_like(rows.x[:, 0])
    return Frame(zero, zero, zero + 1, None, None, zero == 0, zero == 0)


def typical(x: Array) -> Array:
    """The median of three rows, feature by feature: data values that no one outlier sets."""
    a, b, c = (x[:, i % x.shape[1]] for i in range(3))
    return jnp.maximum(jnp.minimum(a, b), jnp.minimum(jnp.maximum(a, b), c))


def fence(x: Array, live: Array) -> Array:
    """The magnitude past which a value of each centred column is a gross outlier.

    The largest magnitudes are peeled off one by one, which is cheaper than a sort. Zeros are not
    counted, or a sparse column's every entry would be an outlier.
    """
    sizes = jnp.where(live[:_SAMPLE], jnp.abs(x[:, :_SAMPLE]), 0)
    counted = (sizes > 0).sum(1, dtype=jnp.int32)
    allowed = jnp.where(counted < 8, 0, jnp.maximum(counted // _OUTLIERS, 1))

    def peel(_: Array, bulk: Array) -> Array:
        outside = sizes >= bulk[:, None]
        return jnp.where(outside.sum(1) <= allowed, jnp.where(outside, 0, sizes).max(1), bulk)

    bulk = lax.fori_loop(0, max(sizes.shape[1] // _OUTLIERS, 1), peel, sizes.max(1))
    return jnp.where(allowed > 0, _FENCE * bulk, jnp.inf)


def _by_class(rows: Rows, means: Array) -> Array:
    """Each row's class mean: ``(d, n)``."""
    return jnp.where(rows.sign > 0, means[1, :, None], means[0, :, None])


def centred(rows: Rows) -> tuple[Frame, Rows]:
    """Put the origin midway between the class means. The paper's rule cannot tell."""
    origin = typical(rows.x)
    rows = rows._replace(x=rows.x - origin[:, None])
    centre = rows.means.mean(0)
    frame = identity(rows)._replace(origin=origin, centre=centre)
    return frame, rows._replace(x=rows.x - centre[:, None])


def scaled(rows: Rows) -> tuple[Frame, Rows]:
    """Clip gross outliers, centre, and divide each column by its within-class deviation."""
    origin = typical(rows.x)
    x = rows.x - origin[:, None]
    largest = jnp.minimum(jnp.abs(x).max(1), fence(x, rows.live))
    varying = largest > 0
    largest = jnp.where(varying, largest, 1)
    rows = rows._replace(x=jnp.clip(x / largest[:, None], -1, 1))  # squares now stay in range
    means = rows.means
    within = rows.weigh(jnp.square(rows.x - _by_class(rows, means))).sum(1) / rows.n_live
    overall = within + jnp.square(means[1] - means[0]) / 4
    deviation = jnp.where(varying, jnp.sqrt(jnp.maximum(within, _DEVIATION_FLOOR**2 * overall)), 1)
    centre = means.mean(0)
    frame = Frame(origin, centre * largest, deviation * largest, None, None, varying, varying)
    return frame, rows._replace(x=(rows.x - centre[:, None]) / deviation[:, None])


def spanned(frame: Frame, rows: Rows) -> tuple[Frame, Rows]:
    """With more features than rows, rotate into the n − 1 dimensions that the rows span."""
    basis = orthonormal_basis(rows.x)
    active = jnp.arange(basis.shape[1]) < rows.n_live - 1
    basis = jnp.where(active, basis, 0)
    frame = frame._replace(forward=basis, backward=basis.T, active=active)
    return frame, rows._replace(x=matmul(basis.T, rows.x))


def shrunk_covariance(residuals: Rows, n_features: Array) -> Array:
    """The covariance of rows about zero, with oracle approximating shrinkage and a ridge."""
    count = residuals.n_live.astype(residuals.x.dtype)
    covariance = matmul(residuals.weigh(residuals.x), residuals.x.T) / count
    n = count if residuals.weight is None else count**2 / dot(residuals.weight, residuals.weight)
    p = jnp.maximum(n_features, 1).astype(covariance.dtype)
    trace, squares = jnp.trace(covariance), jnp.square(covariance).sum()
    excess = jnp.maximum((n + 1) * (squares - trace**2 / p), TINY)
    shrinkage = jnp.minimum((squares + trace**2) / excess, 1)
    ridge = shrinkage * trace / p + _RIDGE
    return (1 - shrinkage) * covariance + ridge * jnp.eye(len(covariance), dtype=ridge.dtype)


def whitened(frame: Frame, rows: Rows) -> tuple[Frame, Rows]:
    """Make the classes round, so that the paper's bisector is Fisher's discriminant."""
    means = rows.means
    residuals = rows._replace(x=rows.x - _by_class(rows, means))
    covariance = shrunk_covariance(residuals, frame.varying.sum())
    whiten = inverse_root(covariance)
    # Built from the residuals, so that a large problem need not keep the rows as well.
    rows = rows._replace(x=matmul(whiten, residuals.x) + _by_class(rows, matmul(means, whiten.T)))
    forward, backward = whiten.T, matmul(whiten, covariance)
    if frame.forward is not None and frame.backward is not None:
        forward, backward = matmul(frame.forward, forward), matmul(backward, frame.backward)
    return frame._replace(forward=forward, backward=backward), rows


def choose(kind: str, rows: Rows, span: bool = True) -> tuple[Frame, Rows]:
    """The frame that ``Config.frame`` names, and the rows in it."""
    frame, rows = centred(rows) if kind == "raw" else scaled(rows)
    if span and rows.x.shape[0] > rows.x.shape[1]:
        frame, rows = spanned(frame, rows)
    return whitened(frame, rows) if kind == "whitened" else (frame, rows)
