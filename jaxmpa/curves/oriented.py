"""Our extension: points that each carry a normal, blended into one surface in any dimension."""

import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend.arrays import TINY, dot, matmul, transformed, unit
from jaxmpa._prepare.rows import Rows
from jaxmpa.boundaries import Boundary
from jaxmpa.curves.base import CurveRule, step_length
from jaxmpa.geometry import Plane, displacement
from jaxmpa.rules.base import Epoch, Mistake, Start
from jaxmpa.rules.settings import Settings

_SOFTENING = 1e-8
_SLIDE = 6.0  # of a point towards the rows that it gets right, against its step along its normal
_NEAR = 0.1  # a squared distance within which one row must not fling a point about
_TURN = 2.0  # of its normal, likewise
_LEAST_RELEVANCE = 0.02  # of the mean, so that a feature that was passed over can come back
_CAUTION = 0.04  # of the rate, for a curve that began by doing worse than its plane
_CLEAR_LEAD = 0.2  # of the rows, by which a curve that beats its plane earns twice the rate
_HEAD_START = 0.5  # of the root of its errors, that the plane is given
_CLUSTERED = 512  # rows that place the starting points
_LLOYD_STEPS = 2

# The settings hold for a problem of this size. More rows support a narrower margin, more features
# need a wider one, and more points each take a smaller share of a step.
_USUAL_ROWS, _USUAL_FEATURES, _USUAL_POINTS = 750, 8, 16


class Facets(NamedTuple):
    """Points and their unit normals, one to a row, among rows that are multiplied by ``stretch``.

    The stretch is 0 for a feature that never varies. Scores are multiplied by ``sharpness`` in
    training, which narrows the margin as much. ``credit`` is the starting plane's count of errors,
    less a head start, and less the curve's errors in its first ``epoch``.
    """

    points: Array
    normals: Array
    stretch: Array
    sharpness: Array
    credit: Array
    epoch: Array


class Blend(NamedTuple):
    """A row as each point sees it: its offset, squared distance, height and weight."""

    offsets: Array
    squares: Array
    heights: Array
    weights: Array

    @staticmethod
    def of(points: Array, normals: Array, x: Array) -> Blend:
        """Heights are taken along each point's own normal, and weights go as 1 / |x − p|⁴."""
        offsets = x[None] - points
        squares = dot(offsets, offsets) + _SOFTENING
        return Blend(offsets, squares, dot(offsets, normals), jnp.square(squares.min() / squares))

    @property
    def score(self) -> Array:
        """The weighted mean height. At a point its own weight swamps the others, so this is 0."""
        return dot(self.weights, self.heights) / self.weights.sum()


class Oriented(Boundary, kind="oriented"):
    """A surface through ``points``. The other fields are in units of ``(x − origin) * zoom``."""

    origin: Array
    points: Array
    zoom: Array
    anchors: Array
    normals: Array

    def score(self, x: Array) -> Array:
        """About the signed distance from the surface, in within-class deviations."""
        return Blend.of(self.anchors, self.normals, (x - self.origin) * self.zoom).score


def _k_means(rows: Rows, count: int) -> Array:
    """The centres of ``count`` rough clusters among the first rows."""
    x, live = rows.x[:, :_CLUSTERED], rows.live[:_CLUSTERED]
    first = jnp.arange(count, dtype=jnp.int32) % jnp.clip(rows.n_live, 1, len(live))

    def step(_: int, centres: Array) -> Array:
        distances = dot(centres, centres)[:, None] - 2 * transformed(centres, x)
        members = ((distances <= distances.min(0)[None]) & live[None]).astype(x.dtype)
        sizes = members.sum(1, keepdims=True)
        return jnp.where(sizes > 0, matmul(members, x.T) / jnp.maximum(sizes, 1), centres)

    return lax.fori_loop(0, _LLOYD_STEPS, step, x.T[first])


def _or_one(stretch: Array) -> Array:
    return jnp.where(stretch > 0, stretch, 1)


def _restretched(model: Facets) -> Facets:
    """Stretch the features that the normals point along, and shrink the rest.

    Each point keeps its place and its plane. But which points are near a row then depends less on
    features that say nothing of its class.
    """
    points, normals, stretch, *_ = model
    count = jnp.sign(stretch).sum()
    relevance = jnp.square(normals).sum(0) * jnp.square(stretch)
    relevance = relevance * count / (relevance.sum() + TINY) + _LEAST_RELEVANCE
    halfway = jnp.sqrt(jnp.sqrt(jnp.sqrt(relevance)) / _or_one(stretch))  # to its fourth root
    size = jnp.sqrt(jnp.square(halfway * stretch).sum() / jnp.maximum(count, 1) + TINY)
    change = jnp.where(stretch > 0, halfway / size, 1)
    return model._replace(
        points=points * change[None], normals=unit(normals / change[None]), stretch=stretch * change
    )


class OrientedRule(CurveRule[Facets]):
    """A mistake moves and turns every point by its share, and each epoch weighs the features."""

    defaults: ClassVar[dict[str, Any]] = {
        **CurveRule.defaults,
        "learning_rate": 0.5,
        "max_epochs": 20,
        "margin": 0.6,  # a wide one keeps the points from closing in on single noisy rows
        "saturation": 0.6,
    }
    required_gain: ClassVar[float] = 3.0  # it can fit more noise than a height curve

    def lay_out(self, plane: Plane, rows: Rows, n_points: int) -> Facets:
        """The centres of k-means clusters, dropped onto the plane."""
        centres = _k_means(rows, n_points)
        points = centres - jnp.outer(displacement(plane, centres), plane.normal)
        stretch = (rows.x != 0).any(1).astype(points.dtype)
        narrowing = jnp.cbrt(jnp.maximum(rows.n_live.astype(points.dtype) / _USUAL_ROWS, 1))
        sharpness = narrowing / (jnp.maximum(stretch.sum(), 1) / _USUAL_FEATURES) ** 0.25
        normals = jnp.broadcast_to(plane.normal, points.shape)
        errors = (rows.sign * displacement(plane, rows.x.T) < 0).sum(dtype=points.dtype)
        credit = errors - _HEAD_START * jnp.sqrt(errors)
        return Facets(points, normals, stretch, sharpness, credit, jnp.zeros_like(errors))

    def score(self, model: Facets, x: Array) -> Array:
        """See :class:`Blend`."""
        return Blend.of(model.points, model.normals, x * model.stretch).score * model.sharpness

    def begin_epoch(self, model: Facets, epoch: Epoch, config: Settings) -> tuple[Facets, Array]:
        """Weigh the features anew, and set the pace by how the curve began against its plane.

        Training errors cannot tell, since a curve can learn rows by heart. But in the first epoch
        each row was new to it, so its errors then are a fair match for the plane's.
        One that lost is likely to learn only noise. ``step_budget=None`` keeps the rate as it is.
        """
        rate = config.learning_rate * math.sqrt(len(model.points) / _USUAL_POINTS)
        if config.step_budget is not None:
            haste = 1 + jnp.minimum(
                jnp.sign(model.epoch) * model.credit / (_CLEAR_LEAD * epoch.n_rows), 1
            )
            rate *= jnp.where(model.credit < 0, _CAUTION, haste)
        return _restretched(model)._replace(epoch=model.epoch + 1), rate

    def update(self, model: Facets, mistake: Mistake, config: Settings) -> Facets:
        """Each point steps back from the row, slides, and turns its normal to put the row right.

        It slides towards the row if its own plane does better there than the blend, and away if
        worse: so the points move to where they are right.
        """
        points, normals = model.points, model.normals
        blend = Blend.of(points, normals, mistake.x * model.stretch)
        offsets, squares, heights, weights = blend
        steps = mistake.sign * step_length(mistake, config, weights / weights.sum())
        slides = _SLIDE * steps * (heights - blend.score) / (squares + _NEAR)
        turns = _TURN * steps * lax.rsqrt(1 + squares)
        points += slides[:, None] * offsets - steps[:, None] * normals
        normals = unit(normals + turns[:, None] * (offsets - heights[:, None] * normals))
        surprised = (model.epoch == 1) & (mistake.sign * blend.score < 0)
        credit = jnp.where(surprised, model.credit - 1, model.credit)
        return model._replace(points=points, normals=normals, credit=credit)

    def finish(self, model: Facets, start: Start, config: Settings) -> Oriented:
        """The surface in the caller's coordinates."""
        frame, (points, normals, stretch, *_) = start.frame, model
        zoom = stretch / frame.scale
        anchors = points + (frame.centre * zoom)[None]
        points = frame.leave(points / _or_one(stretch)[None])
        return Oriented(frame.origin, points, zoom, anchors, normals)
