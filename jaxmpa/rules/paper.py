"""The paper's rule: a mistake moves the nearest point towards the other class (§3.2, §3.3)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmpa._backend.arrays import TINY, dot, take
from jaxmpa._backend.linalg import unbatched_on_cpu
from jaxmpa._prepare import frame as frames
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import bisector, draw_pool
from jaxmpa.boundaries import Hyperplane
from jaxmpa.geometry import (
    Altitude,
    Line,
    Plane,
    Simplex,
    nearest,
    regular_simplex,
    simplex_through,
    unparked,
)
from jaxmpa.rules.base import Epoch, Mistake, Rule, Start

if TYPE_CHECKING:
    from jaxmpa.config import Config

Points = Simplex | Line


def guard(v: Array, altitude: Altitude, alpha: ArrayLike) -> Array:
    """§3.3: a point within ``alpha`` of the face of the others may not move closer to it."""
    along = dot(altitude.direction, v)
    blocked = (altitude.squared <= alpha * alpha) & (along < 0)
    return v - altitude.direction * jnp.where(blocked, along, 0)


def movement(v: Array, length: Array, altitude: Altitude, alpha: ArrayLike) -> Array:
    """§3.2: t = v̂ |η λ|, less what the guard takes away."""
    return guard(v, altitude, alpha) * (length * lax.rsqrt(dot(v, v) + TINY))


def _move(
    points: Points, x: Array, target: Array, length: Array, alpha: ArrayLike, cap: Array | None
) -> Points:
    k = nearest(points.points, x)
    v = target - take(points.points, k)  # the paper's w − u = (g − d) − (c − d) is simply g − c
    altitude = points.altitude(k)
    if cap is not None:
        length = jnp.minimum(length, cap * altitude.squared * lax.rsqrt(altitude.squared))
    return points.moved(k, movement(v, length, altitude, alpha))


@jax.jit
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
    dtype = jnp.result_type(float, points, x, target)
    points, x, target, step = (jnp.asarray(a, dtype) for a in (points, x, target, step))
    if x.ndim != 1 or target.shape != x.shape or points.shape != 2 * x.shape:
        raise ValueError(
            "points, x and target must have shapes (d, d), (d,) and (d,), "
            f"not {points.shape}, {x.shape} and {target.shape}"
        )
    return _move(simplex_through(points, x), x, target, jnp.abs(step), alpha, None).points


class PaperRule(Rule[Points]):
    """The Moving Points Algorithm."""

    defaults: ClassVar[dict[str, Any]] = {**Rule.defaults, "margin": 0.75, "patience": 3}

    def start(self, seed: Array, rows: Rows, initial: Array | None, config: Config) -> Start:
        """§3.1: a regular simplex on the bisector of the class centres, or the caller's points."""
        frame, rows = frames.choose(config.frame, rows, span=initial is None)
        start = bisector(rows, frame.means, config.start)
        if initial is None:
            points = regular_simplex(start.plane, config.spread, frame.active)
        else:
            points = unbatched_on_cpu(simplex_through)(frame.enter(initial), start.plane.normal)
            frame = frame._replace(active=frame.active | True, varying=frame.varying | True)
            start = start._replace(separation=jnp.where(start.separation > 0, start.separation, 1))
        return Start(frame, rows, points, start)

    def draw_pool(self, seed: Array, start: Start, config: Config) -> Array:
        """§3.2, step 4: random members of each class."""
        lam = start.rows.sign * jax.vmap(start.model.displacement)(start.rows.x.T)
        return draw_pool(seed, start.rows, lam if config.start == "prior" else None)

    def score(self, model: Points, x: Array) -> Array:
        """The displacement of the row (equation 2)."""
        return model.displacement(x)

    def begin_epoch(self, model: Points, epoch: Epoch, config: Config) -> tuple[Points, Array]:
        """Lower the rate until a point's expected travel in the epoch is within the budget."""
        rate = config.learning_rate
        if config.step_budget is not None:
            budget = config.step_budget * len(model.points)
            rate = jnp.minimum(rate, budget / (epoch.shortfall + TINY))
        return model.refreshed(), rate

    def update(self, model: Points, mistake: Mistake, config: Config) -> Points:
        """§3.2 and §3.3."""
        length = mistake.rate * mistake.shortfall
        return _move(model, mistake.x, mistake.target, length, config.alpha, config.step_cap)

    def finish(self, model: Points, start: Start, config: Config) -> Hyperplane:
        """The points and their plane."""
        assert start.bisector is not None
        model = model.refreshed()
        points = unparked(model.points, start.frame.active)
        plane = Plane(model.normal, -dot(model.normal, points.mean(0)))
        return Hyperplane.leaving(start.frame, start.bisector, points, plane)

    def initial_shape(self, n_features: int) -> tuple[int, ...]:
        """d points in d dimensions."""
        return n_features, n_features
