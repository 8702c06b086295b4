"""Our extension: every point takes its share of the move, so the simplex moves rigidly.

That is hinge-loss descent on a plane with a unit normal, not the paper's rule. Only the plane
needs tracking, at O(d) an update; the points are placed on it at the end.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from jax import Array, lax

from jaxmpa._backend.arrays import dot, unit
from jaxmpa._prepare import frame as frames
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import bisector
from jaxmpa.boundaries import Hyperplane
from jaxmpa.geometry import Plane, regular_simplex, unparked
from jaxmpa.rules.base import Epoch, Mistake, Rule, Start

if TYPE_CHECKING:
    from jaxmpa.config import Config


class SharedRule(Rule[Plane]):
    """Move all the points at once."""

    def start(self, seed: Array, rows: Rows, initial: Array | None, config: Config) -> Start:
        """The bisector of the class centres."""
        frame, rows = frames.choose(config.frame, rows)
        start = bisector(rows, frame.means, config.start)
        return Start(frame, rows, start.plane, start)

    def score(self, model: Plane, x: Array) -> Array:
        """The displacement of the row (equation 2)."""
        return dot(model.normal, x) + model.offset

    def begin_epoch(self, model: Plane, epoch: Epoch, config: Config) -> tuple[Plane, Array]:
        """A step of rate / √n keeps the noise of one epoch independent of its length."""
        return model, config.learning_rate * lax.rsqrt(epoch.n_rows)

    def update(self, model: Plane, mistake: Mistake, config: Config) -> Plane:
        """Tilt the plane towards the row and shift it past."""
        step = mistake.rate * mistake.sign
        within = mistake.x - dot(model.normal, mistake.x) * model.normal
        return Plane(unit(model.normal + step * within), model.offset + step)

    def finish(self, model: Plane, start: Start, config: Config) -> Hyperplane:
        """A regular simplex on the trained plane."""
        assert start.bisector is not None
        active = start.frame.active
        points = unparked(regular_simplex(model, config.spread, active).points, active)
        return Hyperplane.leaving(start.frame, start.bisector, points, model)
