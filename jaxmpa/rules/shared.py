"""Our extension: every point takes its share of the move, so the simplex moves rigidly.

That is hinge-loss descent on a plane with a unit normal, not the paper's rule. Only the plane
needs tracking, at O(d) an update; the points are placed on it at the end.
"""

from typing import Any, ClassVar

from jax import Array, lax

from jaxmpa._backend.arrays import dot, unit
from jaxmpa.boundaries import Hyperplane
from jaxmpa.geometry import Line, Plane, Simplex, displacement, regular_simplex
from jaxmpa.rules.base import Epoch, Mistake, Start
from jaxmpa.rules.planes import PlaneRule, hyperplane_of
from jaxmpa.rules.settings import Settings


class SharedRule(PlaneRule[Plane]):
    """Move all the points at once."""

    defaults: ClassVar[dict[str, Any]] = {**PlaneRule.defaults, "patience": 3}
    required_gain: ClassVar[float] = 0.0  # it descends a loss, so even a small gain is real
    required_gain_per_axis: ClassVar[float] = 0.1

    def model_on(self, plane: Plane, points: Simplex | Line) -> Plane:
        """The plane is the model."""
        return plane

    def score(self, model: Plane, x: Array) -> Array:
        """The displacement of the row (equation 2)."""
        return displacement(model, x)

    def begin_epoch(self, model: Plane, epoch: Epoch, config: Settings) -> tuple[Plane, Array]:
        """A step of rate / √n keeps the noise of one epoch independent of its length."""
        return model, config.learning_rate * lax.rsqrt(epoch.n_rows)

    def update(self, model: Plane, mistake: Mistake, config: Settings) -> Plane:
        """Tilt the plane towards the row and shift it past."""
        step = mistake.rate * mistake.sign
        within = mistake.x - dot(model.normal, mistake.x) * model.normal
        return Plane(unit(model.normal + step * within), model.offset + step)

    def finish(self, model: Plane, start: Start, config: Settings) -> Hyperplane:
        """A regular simplex on the trained plane."""
        return hyperplane_of(
            start, regular_simplex(model, config.spread, start.frame.active), model
        )
