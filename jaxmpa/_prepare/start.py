"""Where the plane starts (§3.1), and the members that its points move towards (§3.2)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend import draws
from jaxmpa._backend.arrays import TINY, combination, dot, repeated, select, unit, weighted_sum
from jaxmpa._backend.xla import stored
from jaxmpa._prepare.frame import Frame
from jaxmpa._prepare.outliers import typical
from jaxmpa._prepare.rows import Rows
from jaxmpa.geometry import Plane

POOL_SIZE = 64
"""The members that are drawn from each class."""

_COINCIDENT = 1e-5  # of a typical row's distance from the centre
_TILT_SAMPLE = 50_000  # more rows would only take longer
_TILT_STEPS = 8
_ERRORS_TO_TILT = 0.2  # for each axis: a plane can fit fewer away by chance


class Bisector(NamedTuple):
    """A starting plane, and what it says of the classes.

    ``slope`` turns a distance from the plane into log odds. It is 0 if the class centres coincide,
    and the plane then has an arbitrary direction. ``odds`` is the log ratio of the classes'
    weights. ``spread`` is the classes' deviation across the plane, and ``evenness`` the narrower
    one's as a share of that.
    """

    plane: Plane
    slope: Array
    odds: Array
    spread: Array | float = 1.0
    evenness: Array | float = 1.0

    @property
    def margin_unit(self) -> Array | float:
        """The narrower class's deviation: a wider margin would push the plane out of that class."""
        return self.spread * self.evenness


def bisector(rows: Rows, frame: Frame, kind: str) -> Bisector:
    """The perpendicular bisector of the class centres (§3.1), as ``Config.start`` asks.

    With "prior", ours, it moves by the prior odds, as in discriminant analysis, though never beyond
    the rows; and it is then :func:`tilted`.
    """
    low, high = frame.means
    if kind == "medians":
        low, high = jnp.nanmedian(jnp.where(rows.in_class[:, None], rows.x[None], jnp.nan), axis=2)
    separation = jnp.sqrt(dot(high - low, high - low) + TINY)
    typical_size = typical(rows._replace(x=jnp.abs(rows.x))).max()
    apart = separation > _COINCIDENT * typical_size + 2 * TINY**0.5
    normal = jnp.where(apart, unit(high - low), unit(jnp.ones_like(low)))
    threshold = dot(normal, low + high) / 2
    slope = separation if frame.trust is None else separation * frame.trust
    found = Bisector(Plane(normal, -threshold), jnp.where(apart, slope, 0), rows.odds)
    if kind != "prior":
        return found

    along = combination(normal, rows.x)
    first, last = along.min() - 1e-3, along.max() + 1e-3
    repeats = 1.0 if frame.n_rows is None else rows.n_live.astype(along.dtype) / frame.n_rows
    prior_odds = rows.prior_odds(repeats)
    shifted = jnp.clip(threshold - prior_odds / jnp.where(apart, slope, 1), first, last)
    past_all_rows = jnp.where(rows.odds > 0, first, last) - 1e-3 * rows.odds
    plane = Plane(normal, -jnp.where(apart, shifted, past_all_rows))

    centres, sizes = jnp.stack([dot(normal, low), dot(normal, high)]), rows.membership.sum(1)
    squares = dot(rows.membership, jnp.square(along[None] - centres[:, None])) + TINY
    evenness = jnp.sqrt((squares / sizes).min() / (squares.sum() / sizes.sum()))
    found = found._replace(spread=1.0 if frame.spread is None else frame.spread, evenness=evenness)
    n_axes = frame.active.sum(dtype=along.dtype) * repeats  # copies overfit as more axes would
    # These weights keep the tilt from learning the part of the odds that is put down to chance.
    weight = rows.weigh(jnp.abs(rows.sign) * jnp.exp(rows.sign * (prior_odds - rows.odds) / 2))
    leaning = tilted(
        plane, jnp.where(apart, slope, 1), rows._replace(weight=stored(weight)), n_axes
    )
    return found._replace(plane=select(apart, leaning, plane))


def _margins(plane: Plane, rows: Rows) -> Array:
    return rows.sign * (combination(plane.normal, rows.x) + plane.offset)


def _logistic_step(carry: tuple[Plane, Array], rows: Rows, n_axes: Array) -> tuple[Plane, Array]:
    """One Newton step on the plane and its slope, with the Hessian of a white frame.

    ``n_axes`` damps it, so that a few rows do not move a plane of many features.
    """
    plane, slope = carry
    lam = _margins(plane, rows)
    doubt = stored(lax.logistic(-slope * lam))
    pull = rows.weigh(doubt)
    curvature = pull * (1 - doubt)
    steps = rows.sign * pull / (slope * (curvature.sum() + n_axes / 4))
    turn = weighted_sum(rows.x, steps)
    normal = plane.normal + turn - dot(turn, plane.normal) * plane.normal
    growth = dot(pull, lam) / (slope * dot(curvature, lam * lam) + n_axes / (2 * slope))
    plane = Plane(unit(normal), (plane.offset + steps.sum()) * lax.rsqrt(dot(normal, normal)))
    return plane, slope * jnp.clip(1 + growth, 0.5, 2)


def tilted(plane: Plane, slope: Array, rows: Rows, n_axes: Array) -> Plane:
    """``plane`` after a few steps of logistic regression, if they leave it fewer errors.

    This is ours. Class means let far rows set the direction, which moving single points does not
    undo. ``slope`` turns a distance from the plane into log odds.
    """

    def errors(plane: Plane) -> Array:
        return rows.weigh(1 - (_margins(plane, rows) > 0).astype(rows.x.dtype)).sum()

    before = errors(plane) * (1 - 1e-5)  # sums of weights round, which must not decide a tie
    wanted = before > _ERRORS_TO_TILT * n_axes
    sample = rows.first(_TILT_SAMPLE)
    leaning, _ = repeated(_logistic_step, _TILT_STEPS, wanted, (plane, slope), sample, n_axes)
    return select(wanted & (errors(leaning) < before), leaning, plane)


def draw_pool(seed: Array, rows: Rows, lam: Array | None) -> Array:
    """Random members of each class (§3.2, step 4): ``(POOL_SIZE, 2, d)``.

    Given the rows' λ at the start, only those on their own side are drawn (or the closest to it):
    moving towards a member on the wrong side would push the plane the wrong way.
    """
    pools = []
    for stream, mask in enumerate(rows.in_class):
        if lam is not None:
            mask &= lam >= jnp.minimum(jnp.where(mask, lam, -jnp.inf).max(), 0)
        pools.append(draws.members(seed, mask, POOL_SIZE, stream))
    return rows.x.T[jnp.stack(pools, axis=1)]
