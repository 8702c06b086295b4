"""The paper's rule: a mistake moves the nearest point towards the other class (§3.2, §3.3)."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmpa._backend.arrays import TINY, as_floats, dot
from jaxmpa._backend.calls import jit
from jaxmpa._backend.indexing import take
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import draw_pool
from jaxmpa.boundaries import Hyperplane
from jaxmpa.geometry import Altitude, Line, Plane, Simplex, nearest, simplex_through
from jaxmpa.rules.base import Epoch, Mistake, Start
from jaxmpa.rules.planes import PlaneRule, hyperplane_of
from jaxmpa.rules.settings import Settings

Points = Simplex | Line
"""The model of the paper's rule: ``points``, ``normal``, ``displacement(x)``, ``moved(k, t)``."""


def guard(v: Array, altitude: Altitude, alpha: Array) -> Array:
    """§3.3: a point within ``alpha`` of the face of the others may not move closer to it."""
    along = dot(altitude.direction, v)
    blocked = (altitude.squared <= alpha * alpha) & (along < 0)
    return v - altitude.direction * jnp.where(blocked, along, 0)


def movement(v: Array, length: Array, altitude: Altitude, alpha: Array) -> Array:
    """§3.2: t = v̂ |η λ|, less what the guard takes away."""
    return guard(v, altitude, alpha) * (length * lax.rsqrt(dot(v, v) + TINY))


def _move(
    points: Points, k: Array, target: Array, length: Array, alpha: Array, cap: Array | None
) -> Points:
    v = target - take(points.points, k)  # the paper's w − u = (g − d) − (c − d) is simply g − c
    altitude = points.altitude(k)
    if cap is not None:
        length = jnp.minimum(length, cap * altitude.height)
    return points.moved(k, movement(v, length, altitude, alpha))


@jit
def move_point(
    points: ArrayLike, x: ArrayLike, target: ArrayLike, step: ArrayLike, alpha: ArrayLike = 0.5
) -> Array:
    """One update of §3.2, with the guard of §3.3: the ``(d, d)`` points after it.

    The point nearest the misclassified row ``x`` moves by ``|step|``, the paper's |η λ|, towards
    ``target``, a member of the other class. ``alpha=0`` turns the guard off.

    >>> points = jnp.array([[0.0, -1.0], [0.0, 1.0]])
    >>> move_point(points, jnp.array([-1.0, 2.0]), jnp.array([-4.0, 1.0]), 0.5).round(3).tolist()
    [[0.0, -1.0], [-0.5, 1.0]]
    """
    points, x, target = as_floats(points, x, target)
    step, alpha = jnp.asarray(step, x.dtype), jnp.asarray(alpha, x.dtype)
    if x.ndim != 1 or target.shape != x.shape or points.shape != 2 * x.shape:
        raise ValueError(
            "points, x and target must have shapes (d, d), (d,) and (d,), "
            f"not {points.shape}, {x.shape} and {target.shape}"
        )
    simplex = simplex_through(points, x, jnp.ones_like(x, bool))
    return _move(simplex, nearest(points, x), target, jnp.abs(step), alpha, None).points


class PaperRule(PlaneRule[Points]):
    """The Moving Points Algorithm."""

    defaults: ClassVar[dict[str, Any]] = {**PlaneRule.defaults, "patience": 2}

    def model_on(self, plane: Plane, points: Points) -> Points:
        """The points are the model."""
        return points

    def draw_pool(self, seed: Array, rows: Rows, model: Points, config: Settings) -> Array:
        """§3.2, step 4: random members of each class."""
        lam = rows.sign * jax.vmap(self.score, (None, 0))(model, rows.stacked.x)
        return draw_pool(seed, rows, lam if config.start == "prior" else None)

    def score(self, model: Points, x: Array) -> Array:
        """The displacement of the row (equation 2)."""
        return model.displacement(x)

    def begin_epoch(self, model: Points, epoch: Epoch, config: Settings) -> tuple[Points, Array]:
        """Lower the rate until a point's expected travel in the epoch is within the budget."""
        rate = config.learning_rate
        if config.step_budget is not None:
            budget = config.step_budget * epoch.n_axes
            rate = jnp.minimum(rate, budget / jnp.maximum(epoch.shortfall, 1e-12))
        return model.refreshed(), rate

    def choose_point(self, points: Array, x: Array) -> Array:
        """§3.2, step 2: the index of the point to move, which is the one nearest the row."""
        return nearest(points, x)

    def update(self, model: Points, mistake: Mistake, config: Settings) -> Points:
        """§3.2 and §3.3."""
        k, length = self.choose_point(model.points, mistake.x), mistake.rate * mistake.shortfall
        return _move(model, k, mistake.target, length, config.alpha, config.step_cap)

    def landmark(self, model: Points) -> Plane:
        """The plane of the points."""
        return model.plane

    def squared_drift(self, landmark: Plane, other: Plane) -> Array:
        """The squared distance between the planes' coefficients."""
        turn, shift = landmark.normal - other.normal, landmark.offset - other.offset
        return dot(turn, turn) + shift * shift

    def leverage(self, x: Array) -> Array:
        """The length of (x, 1), by the Cauchy–Schwarz inequality."""
        return jnp.sqrt(dot(x, x) + 1)

    def finish(self, model: Points, start: Start, config: Settings) -> Hyperplane:
        """The points and their plane."""
        return hyperplane_of(start, model.refreshed())
