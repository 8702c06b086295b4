"""Our extension: points that each carry a normal, blended into one surface in any dimension."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend.arrays import TINY, dot, matmul, put, take, unit
from jaxmpa._prepare.rows import Rows
from jaxmpa.boundaries import Boundary
from jaxmpa.curves.base import CurveRule, step_length
from jaxmpa.geometry import Plane, nearest
from jaxmpa.rules.base import Mistake, Start
from jaxmpa.rules.settings import Settings

_SOFTENING = 1e-8
_SLIDE = 0.5
_CLUSTERED = 1024  # rows that place the starting points
_LLOYD_STEPS = 5
_FEW_ROWS = 750  # beyond these, the margin narrows: more rows can support finer detail


class Facets(NamedTuple):
    """Points and their unit normals, one to a row.

    Scores are multiplied by ``sharpness`` in training, which narrows the margin as much.
    """

    points: Array
    normals: Array
    sharpness: Array


def blend(points: Array, normals: Array, x: Array) -> Array:
    """The distance from each point's own plane, averaged with weights 1 / |x − p|⁴.

    At a point its own weight swamps the others, so every point lies on the surface.
    """
    offsets = x[None] - points
    squares = dot(offsets, offsets) + _SOFTENING
    weights = jnp.square(squares.min() / squares)
    return dot(weights, dot(offsets, normals)) / weights.sum()


class Oriented(Boundary, kind="oriented"):
    """A surface through ``points``. The other fields are in units of ``(x − origin) * zoom``."""

    origin: Array
    points: Array
    zoom: Array
    anchors: Array
    normals: Array

    def score(self, x: Array) -> Array:
        """About the signed distance from the surface, in within-class deviations."""
        return blend(self.anchors, self.normals, (x - self.origin) * self.zoom)


def _k_means(rows: Rows, count: int) -> Array:
    x, live = rows.x[:, :_CLUSTERED].T, rows.live[:_CLUSTERED]
    first = jnp.arange(count, dtype=jnp.int32) % jnp.clip(rows.n_live, 1, len(x))

    def step(_: int, centres: Array) -> Array:
        closest = jnp.argmin(dot(centres, centres)[None] - 2 * matmul(x, centres.T), axis=1)
        members = ((closest[None] == jnp.arange(count)[:, None]) & live[None]).astype(x.dtype)
        sizes = members.sum(1, keepdims=True)
        return jnp.where(sizes > 0, matmul(members, x) / jnp.maximum(sizes, 1), centres)

    return lax.fori_loop(0, _LLOYD_STEPS, step, x[first])


class OrientedRule(CurveRule[Facets]):
    """A mistake moves and turns the nearest point."""

    # A wide margin keeps the points from closing in on single noisy rows.
    defaults: ClassVar[dict[str, Any]] = {**CurveRule.defaults, "margin": 0.6}

    def lay_out(self, plane: Plane, rows: Rows, n_points: int) -> Facets:
        """The centres of k-means clusters, dropped onto the plane."""
        centres = _k_means(rows, n_points)
        points = centres - jnp.outer(dot(centres, plane.normal) + plane.offset, plane.normal)
        sharpness = jnp.cbrt(jnp.maximum(rows.n_live.astype(points.dtype) / _FEW_ROWS, 1))
        return Facets(points, jnp.broadcast_to(plane.normal, points.shape), sharpness)

    def score(self, model: Facets, x: Array) -> Array:
        """See :func:`blend`."""
        return blend(model.points, model.normals, x) * model.sharpness

    def update(self, model: Facets, mistake: Mistake, config: Settings) -> Facets:
        """The point steps past the row, slides towards it, and turns its normal to put it right."""
        points, normals = model.points, model.normals
        k, a, sign = nearest(points, mistake.x), step_length(mistake, config), mistake.sign
        point, normal = take(points, k), take(normals, k)
        reach = mistake.x - point
        along, span = reach - dot(reach, normal) * normal, dot(reach, reach)
        point += a * (_SLIDE * along * lax.rsqrt(span + TINY) - sign * normal)
        normal = unit(normal + a * sign * along / (1 + span))
        return Facets(put(points, k, point), put(normals, k, normal), model.sharpness)

    def finish(self, model: Facets, start: Start, config: Settings) -> Oriented:
        """The points and normals, rotated out of the rows' span if they were trained in it."""
        frame, points, normals = start.frame, model.points, model.normals
        anchors = points
        if frame.backward is not None:
            anchors, normals = matmul(points, frame.backward), matmul(normals, frame.backward)
        zoom = jnp.where(frame.varying, 1 / frame.scale, 0)
        anchors += (frame.centre / frame.scale)[None]
        return Oriented(frame.origin, frame.leave(points), zoom, anchors, normals)
