"""Curves in two dimensions, as a height above the starting line (§3.6).

The points are the model: each keeps its place along the line, and a mistake raises or lowers the
nearest one. The method of inference is all that a subclass of :class:`HeightCurve` supplies.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa._backend.arrays import dot, matmul
from jaxmpa._backend.indexing import put, take
from jaxmpa._prepare.rows import Rows
from jaxmpa.boundaries import Boundary
from jaxmpa.curves.base import CurveRule, step_length
from jaxmpa.geometry import Plane, nearest
from jaxmpa.rules.base import Mistake, Start
from jaxmpa.rules.settings import Settings


class HeightCurve(Boundary):
    """The curve through ``points``; past the outermost two it runs level.

    ``axes @ (x − origin) + shift`` is a row's place along the starting line, from −1 to 1 over
    the training data, and its height above it. The points stand at ``nodes`` and ``heights``.
    """

    origin: Array
    points: Array
    axes: Array
    shift: Array
    heights: Array

    @staticmethod
    def nodes(count: int) -> np.ndarray:
        """Where the points stand, ascending from −1 to 1: evenly, unless a subclass says so."""
        return np.linspace(-1, 1, count)

    @classmethod
    def interpolate(cls, heights: Array, place: Array) -> Array:
        """The height of the curve at one place between −1 and 1."""
        raise NotImplementedError

    @classmethod
    def clearance(cls, model: Profile, x: Array) -> Array:
        """How far ``x`` lies above the curve."""
        place, height = dot(model.axes, x) + model.shift
        return height - cls.interpolate(model.heights, jnp.clip(place, -1, 1))

    def score(self, x: Array) -> Array:
        """The height of ``x`` above the curve, in within-class deviations."""
        return self.clearance(Profile(self.axes, self.shift, self.heights), x - self.origin)


class Profile(NamedTuple):
    """The fields of a :class:`HeightCurve` that training needs."""

    axes: Array
    shift: Array
    heights: Array


@dataclasses.dataclass(frozen=True)
class HeightRule(CurveRule[Profile]):
    """Trains the heights of a subclass of :class:`HeightCurve`."""

    curve: type[HeightCurve]

    def start(
        self, seed: Array, rows: Rows, initial: Array | None, config: Settings
    ) -> tuple[Start, Rows, Profile]:
        """Refuse anything but two features."""
        d, n = rows.x.shape
        if d != 2:
            raise ValueError(
                f"the {self.curve.kind} boundary needs 2 features, but X has {d}; "
                "boundary='oriented' takes any number"
            )
        if n < 2:
            raise ValueError("X has one row, so y holds only one class")
        return super().start(seed, rows, initial, config)

    def lay_out(self, plane: Plane, rows: Rows, n_points: int) -> Profile:
        """Level points that span the rows."""
        tangent = jnp.stack([plane.normal[1], -plane.normal[0]])
        along = dot(rows.x.T, tangent)
        middle, half = (along.max() + along.min()) / 2, (along.max() - along.min()) / 2
        half = jnp.where(half > 0, half, 1)
        axes, shift = [tangent / half, plane.normal], [-middle / half, plane.offset]
        return Profile(jnp.stack(axes), jnp.stack(shift), jnp.zeros_like(half, shape=n_points))

    def score(self, model: Profile, x: Array) -> Array:
        """The height of the row above the curve."""
        return self.curve.clearance(model, x)

    def _nodes(self, model: Profile) -> Array:
        return jnp.asarray(self.curve.nodes(len(model.heights)), model.heights.dtype)

    def update(self, model: Profile, mistake: Mistake, config: Settings) -> Profile:
        """The point nearest along the line moves to the row's other side."""
        place = dot(model.axes[:1], mistake.x) + model.shift[:1]
        k = nearest(self._nodes(model)[:, None], place)
        height = take(model.heights, k) - mistake.sign * step_length(mistake, config)
        return model._replace(heights=put(model.heights, k, height))

    def finish(self, model: Profile, start: Start, config: Settings) -> HeightCurve:
        """The curve in the caller's coordinates."""
        frame = start.frame
        local = jnp.stack([self._nodes(model), model.heights], axis=1) - model.shift[None]
        points = matmul(local / dot(model.axes, model.axes)[None], model.axes)  # orthogonal axes
        axes = frame.coefficients(model.axes)
        shift = model.shift - dot(axes, frame.centre)
        return self.curve(frame.origin, frame.leave(points), axes, shift, model.heights)
