"""The hyperplane through d points (§3.2, §3.4), and how it follows when one of them moves."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmpa._backend.arrays import TINY, as_floats, dot, least, matmul, root, unit
from jaxmpa._backend.calls import jit
from jaxmpa._backend.indexing import put, take

_FAR = 1e18  # past any raw feature, and float32 can still square it


class Plane(NamedTuple):
    """The points x with ``normal · x + offset = 0``; ``normal`` has unit length."""

    normal: Array
    offset: Array


def nearest(points: Array, x: Array) -> Array:
    """The index of the point closest to ``x`` (§3.2, step 2); the first one on a tie."""
    offsets = points - x[None]
    return least(dot(offsets, offsets))


@jit
def hyperplane(points: ArrayLike) -> Plane:
    """The plane through d points in d dimensions (§3.4). Differentiable.

    ``points`` has shape ``(..., d, d)``, a point to a row. The normal has the direction of the
    coefficients of the paper's determinant. It is NaN if the points span no single plane.

    >>> plane = hyperplane(jnp.array([[0.0, 1.0], [2.0, 1.0]]))
    >>> float(plane.normal[1]), float(plane.offset)
    (1.0, -1.0)
    """
    (points,) = as_floats(points)
    if points.ndim < 2 or points.shape[-1] != points.shape[-2] or points.shape[-1] == 0:
        raise ValueError(f"points must have shape (..., d, d) with d ≥ 1, not {points.shape}")
    d = points.shape[-1]
    edges = points[..., 1:, :] - points[..., :1, :]
    # The solve gives the exact normal from any vector off the plane, so QR needs no derivative.
    guess = jnp.linalg.qr(lax.stop_gradient(edges).mT, mode="complete")[0][..., None, :, -1]
    system = jnp.concatenate([guess, edges], axis=-2)
    side = (-1) ** (d + 1) * jnp.linalg.slogdet(lax.stop_gradient(system))[0]
    normal = unit(jnp.linalg.inv(system)[..., 0]) / side[..., None]
    return Plane(normal, -dot(normal, points.mean(-2)))


@jit
def displacement(plane: Plane, X: ArrayLike) -> Array:
    """Signed distances from the plane (equation 2): ``(..., m, d)`` gives ``(..., m)``.

    One row, ``(d,)``, gives one distance for each plane.
    """
    normal, offset, X = as_floats(*plane, X)
    if X.shape[-1:] != normal.shape[-1:]:
        raise ValueError(f"X must have shape (..., m, {normal.shape[-1]}), not {X.shape}")
    if X.ndim > 1:
        normal, offset = normal[..., None, :], offset[..., None]
    products = dot(normal, X)
    return products + (lax.broadcast_to_rank(offset, products.ndim) if offset.ndim else offset)


class Altitude(NamedTuple):
    """The unit vector from a face of a simplex to the opposite point, and the distance squared."""

    direction: Array
    squared: Array

    @property
    def height(self) -> Array:
        """The distance."""
        return root(self.squared)


class Simplex(NamedTuple):
    """d points with their plane, which follows a move in O(d²) where §3.4 takes O(d³).

    Row k of ``gradients`` is the gradient, within the plane, of the k-th barycentric coordinate:
    it points from the face of the other points to point k, and its length is 1 / height.
    """

    points: Array
    gradients: Array
    normal: Array
    offset: Array

    @property
    def plane(self) -> Plane:
        """The plane through the points."""
        return Plane(self.normal, self.offset)

    def displacement(self, x: Array) -> Array:
        """Equation 2."""
        return displacement(self.plane, x)

    def altitude(self, k: Array) -> Altitude:
        """Point k over the face of the others."""
        g = take(self.gradients, k)
        return Altitude(unit(g), 1 / (dot(g, g) + TINY))

    def moved(self, k: Array, t: Array) -> Simplex:
        """Point k moved by ``t``. The plane hinges on the face of the other points."""
        g, point = take(self.gradients, k), take(self.points, k) + t
        q, lift, stretch = dot(g, g), dot(self.normal, t), 1 + dot(g, t)
        shrink = lax.rsqrt(stretch * stretch + lift * lift * q)
        normal = (stretch * self.normal - lift * g) * shrink
        turned = (stretch * g + lift * q * self.normal) * (shrink * shrink)
        # Each gradient keeps its part within the hinge; its part along g turns with the plane.
        before = dot(self.gradients, g) * (1 / (q + TINY))
        after = before * stretch - dot(self.gradients, t)
        gradients = self.gradients - before[:, None] * g[None] + after[:, None] * turned[None]
        return Simplex(put(self.points, k, point), gradients, normal, -dot(normal, point))

    def refreshed(self) -> Simplex:
        """One Newton step of the plane back onto the points, so rounding cannot add up."""
        normal = unit(self.normal - matmul(self.displacement(self.points), self.gradients))
        anchor = take(self.points, nearest(self.points, jnp.zeros_like(normal)))
        return Simplex(self.points, self.gradients, normal, -dot(normal, anchor))


class Line(NamedTuple):
    """The :class:`Simplex` of two points, whose plane equation 1 gives outright.

    ``side`` is the paper's pseudo-class: ±1, whichever makes the larger label positive.
    """

    points: Array
    side: Array

    @property
    def edge(self) -> Array:
        """The vector from the first point to the second."""
        return self.points[1] - self.points[0]

    @property
    def across(self) -> Array:
        """The edge, turned by a right angle: the coefficients of equation 1."""
        return jnp.stack([-self.edge[1], self.edge[0]])

    @property
    def normal(self) -> Array:
        """The unit normal."""
        return self.across * (self.side * lax.rsqrt(dot(self.edge, self.edge)))

    @property
    def plane(self) -> Plane:
        """The line through the points."""
        return Plane(self.normal, -dot(self.normal, self.points[0]))

    def displacement(self, x: Array) -> Array:
        """Equation 3."""
        scaled = displacement(Plane(self.across, jnp.zeros_like(self.side)), x - self.points[0])
        return scaled * self.side * lax.rsqrt(dot(self.edge, self.edge))

    def altitude(self, k: Array) -> Altitude:
        """Point k over the other one."""
        squared = dot(self.edge, self.edge)
        return Altitude(self.edge * (jnp.where(k < 1, -1.0, 1.0) * lax.rsqrt(squared)), squared)

    def moved(self, k: Array, t: Array) -> Line:
        """Point k moved by ``t``."""
        return Line(put(self.points, k, take(self.points, k) + t), self.side)

    def refreshed(self) -> Line:
        """Nothing is carried from move to move, so nothing drifts."""
        return self


def _simplex(points: Array, gradients: Array, plane: Plane) -> Simplex | Line:
    if len(points) != 2:
        return Simplex(points, gradients, *plane)
    line = Line(points, jnp.ones_like(plane.offset))
    return Line(points, jnp.sign(dot(line.normal, plane.normal)))


def simplex_through(points: Array, towards: Array, active: Array) -> Simplex | Line:
    """The simplex of ``points``, with its normal on the side of the vector ``towards``.

    As in :func:`regular_simplex`, the point of each axis that is not ``active`` is parked.
    """
    points, mask = unparked(points, active), active.astype(points.dtype)
    normal, offset = hyperplane(points)
    side = jnp.where(dot(normal, towards) < 0, -1.0, 1.0)
    others = jnp.linalg.inv(jnp.concatenate([normal[None], points[1:] - points[:1]])).T[1:]
    gradients = jnp.concatenate([-others.sum(0, keepdims=True), others]) * jnp.outer(mask, mask)
    plane = Plane(side * normal * mask, side * offset)
    return _simplex(points + _FAR * jnp.diag(1 - mask), gradients, plane)


def regular_simplex(plane: Plane, radius: Array, active: Array) -> Simplex | Line:
    """A regular simplex of circumradius ``radius`` around the plane's point nearest the origin.

    It spans only the ``active`` axes. The point of each other axis is parked far out along it,
    where it is never the nearest, so the plane never tilts that way.
    """
    mask = active.astype(plane.normal.dtype)
    m = jnp.maximum(mask.sum(), 1)
    diagonal = mask * lax.rsqrt(m)
    corners = jnp.diag(mask) - jnp.outer(diagonal, diagonal)
    # A reflection carries the diagonal, which is the corners' normal, onto the plane's.
    mirror = unit(diagonal + jnp.where(dot(diagonal, plane.normal) < 0, -1.0, 1.0) * plane.normal)
    corners = corners - 2 * jnp.outer(dot(corners, mirror), mirror)
    corners = jnp.where(m > 1, corners, 0)
    size = radius * jnp.sqrt(m / jnp.maximum(m - 1, 1))
    points = size * corners - plane.offset * plane.normal[None] + _FAR * jnp.diag(1 - mask)
    return _simplex(points, corners / size, plane)


def unparked(points: Array, active: Array) -> Array:
    """The points of a :func:`regular_simplex`, with the parked ones one unit from the centre."""
    mask = active.astype(points.dtype)
    centre = matmul(mask, points) / jnp.maximum(mask.sum(), 1)
    return jnp.where(active[:, None], points, centre[None] + jnp.diag(1 - mask))
