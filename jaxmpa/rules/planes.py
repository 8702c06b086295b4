"""What the rules for a hyperplane share: the start, the margin, and the way out of the frame."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxmpa._backend.arrays import direction_and_length, dot
from jaxmpa._backend.linalg import unbatched_on_cpu
from jaxmpa._prepare import frame as frames
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import Bisector, bisector
from jaxmpa.boundaries import Hyperplane
from jaxmpa.geometry import Line, Plane, Simplex, regular_simplex, simplex_through, unparked
from jaxmpa.rules.base import Outcome, Rule, Start
from jaxmpa.rules.settings import Settings

_ROWS_PER_ERROR = 2  # that the margin should hold, with each axis counted as an error
_NARROWEST = 0.03  # of the first margin


class PlaneRule[Model](Rule[Model]):
    """A rule whose boundary is a hyperplane. A subclass says how its model holds the plane."""

    defaults: ClassVar[dict[str, Any]] = {**Rule.defaults, "margin": 1.0}
    required_gain: ClassVar[float] = 0.5
    required_gain_per_axis: ClassVar[float] = 0.25

    def starting_plane(self, rows: Rows, bisector: Bisector) -> Plane:
        """The plane to start on, in the frame of ``rows``: the bisector of §3.1."""
        return bisector.plane

    def model_on(self, plane: Plane, points: Simplex | Line) -> Model:
        """The untrained model, from a plane and points on it."""
        raise NotImplementedError

    def start(
        self, seed: Array, rows: Rows, initial: Array | None, config: Settings
    ) -> tuple[Start, Rows, Model]:
        """§3.1: a regular simplex on the starting plane, or the caller's points."""
        spans_all = initial is not None and len(initial) >= len(rows.x)
        frame, rows = frames.choose(config.frame, rows, config.shrinkage, span=not spans_all)
        found = bisector(rows, frame, config.start)
        if initial is None:
            plane = self.starting_plane(rows, found)
            points = regular_simplex(plane, config.spread, frame.active)
        else:
            if spans_all:  # the caller's plane may lean on any column
                frame = frame._replace(active=frame.active | True, varying=frame.varying | True)
            given = frame.enter(initial[: len(frame.active)])
            points = unbatched_on_cpu(simplex_through)(given, found.plane.normal, frame.active)
            plane = _plane_of(points, frame.active)
            found = found._replace(slope=jnp.where(found.slope > 0, found.slope, 1))
        return Start(frame, found), rows, self.model_on(plane, points)

    def next_margin(self, margin: Array, outcome: Outcome, config: Settings) -> Array:
        """Narrow the margin as the errors fall, so that the rows in doubt decide the plane."""
        wanted = _ROWS_PER_ERROR * (outcome.errors + outcome.n_axes)
        narrowed = margin * jnp.sqrt(wanted / (outcome.n_updates + 1))
        return jnp.clip(narrowed, _NARROWEST * config.margin, config.margin)

    def initial_shape(self, n_rows: int, n_features: int) -> tuple[int, ...]:
        """d points in d dimensions; with fewer rows than that, a point for each row."""
        return min(n_rows, n_features), n_features


def _plane_of(points: Simplex | Line, active: Array) -> Plane:
    return Plane(points.normal, -dot(points.normal, unparked(points.points, active).mean(0)))


def hyperplane_of(start: Start, points: Simplex | Line, plane: Plane | None = None) -> Hyperplane:
    """Trained points and their plane, in the caller's coordinates.

    If the class centres coincide there is nothing to separate: the normal is then zero, and every
    score is the log odds of the classes.
    """
    frame, found = start
    assert found is not None
    plane, apart = plane or _plane_of(points, frame.active), found.slope > 0
    w = frame.coefficients(jnp.where(frame.active & apart, plane.normal, 0))
    normal, length = direction_and_length(w)
    shift = jnp.where(apart, plane.offset / length - dot(normal, frame.centre), found.odds)
    underflow = ((normal == 0) & (jnp.abs(w * frame.scale) > 1e-3)).any()
    return Hyperplane(
        origin=frame.origin,
        points=frame.leave(unparked(points.points, frame.active)),
        normal=normal,
        shift=jnp.where(underflow, jnp.nan, shift),
        gain=jnp.where(apart, length * found.slope, 1),
    )
