"""Where the plane starts (§3.1), and the members that its points move towards (§3.2)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmpa._backend import draws
from jaxmpa._backend.arrays import TINY, dot, unit
from jaxmpa._prepare.outliers import typical
from jaxmpa._prepare.rows import Rows
from jaxmpa.geometry import Plane

POOL_SIZE = 64
"""The members that are drawn from each class."""

_COINCIDENT = 1e-5  # of a typical row's distance from the centre


class Bisector(NamedTuple):
    """A starting plane, and what it says of the classes.

    ``separation`` is the distance between their centres: 0 if those coincide, and the plane then
    has an arbitrary direction. ``odds`` is the log ratio of their sizes. ``margin_unit``, at most
    1, is the narrower one's spread across the plane over their pooled spread: a margin wider than
    a class would push the plane out of it.
    """

    plane: Plane
    separation: Array
    odds: Array
    margin_unit: Array | float = 1.0


def class_medians(rows: Rows) -> Array:
    """The column-wise median of each class's live rows: ``(2, d)``."""
    return jnp.nanmedian(jnp.where(rows.in_class[:, None], rows.x[None], jnp.nan), axis=2)


def bisector(rows: Rows, means: Array, kind: str) -> Bisector:
    """The perpendicular bisector of the class centres (§3.1), as ``Config.start`` asks.

    With "prior", ours, it moves by the log ratio of the class sizes, as in discriminant analysis:
    only if they differ by more than chance would make them, and never beyond the rows.
    """
    low, high = class_medians(rows) if kind == "medians" else means
    separation = jnp.sqrt(dot(high - low, high - low))
    apart = separation > _COINCIDENT * typical(rows._replace(x=jnp.abs(rows.x))).max()
    normal = jnp.where(apart, unit(high - low), unit(jnp.ones_like(low)))
    threshold = dot(normal, low + high) / 2
    n_low, n_high = sizes = rows.membership.sum(1)
    odds, separation = jnp.log(n_high / n_low), jnp.where(apart, separation, 0)
    if kind != "prior":
        return Bisector(Plane(normal, -threshold), separation, odds)

    along = dot(rows.x.T, normal)
    first, last = along.min() - 1e-3, along.max() + 1e-3
    uneven = jnp.square(n_high - n_low) >= 4 * (n_high + n_low)
    shifted = jnp.clip(threshold - jnp.where(uneven, odds / separation, 0), first, last)
    past_all_rows = jnp.where(odds > 0, first, last) - 1e-3 * odds
    centres = jnp.stack([dot(normal, low), dot(normal, high)])
    squares = dot(rows.membership, jnp.square(along[None] - centres[:, None]))
    margin_unit = jnp.sqrt((squares / sizes).min() / (squares.sum() / sizes.sum() + TINY))
    plane = Plane(normal, -jnp.where(apart, shifted, past_all_rows))
    return Bisector(plane, separation, odds, margin_unit)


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
