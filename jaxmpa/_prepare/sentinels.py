"""Whether to tame a table's wild values, judged on its rows as they will be scored. It is ours.

A code for "missing", such as −9999, comes back in new rows. A plane that was trained without it
gives its column a weight by which those rows are then thrown to one side.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend.arrays import dot
from jaxmpa._backend.indexing import put, take
from jaxmpa._prepare import outliers
from jaxmpa._prepare.rows import Rows


def judged_bounds(rows: Rows, log_odds: Callable[[Rows, Array], Array]) -> Array:
    """Each column's bound for :func:`outliers.tamed`: the usual one, or one that tames nothing.

    ``log_odds(rows, bounds)`` fits a plane to the rows as tamed, and scores them as they are.
    """
    usual, extreme = outliers.bounds(rows)
    has_wild = outliers.is_wild(extreme, usual)
    options = jnp.stack([usual, jnp.where(has_wild, extreme, usual)])
    rows, fixed = lax.stop_gradient((rows, options))

    def count(option: Array, table: Array) -> Array:
        """Soft errors on the rows with no wild value and on the others, and the others' weight."""
        hit = outliers.is_wild(jnp.abs(rows.x), fixed[0, :, None]).any(0)
        groups = rows.weigh((jnp.stack([~hit, hit]) & rows.live[None]).astype(rows.x.dtype))
        errors = jnp.clip(0.5 - rows.sign * log_odds(rows, take(fixed, option)) / 4, 0, 1)
        return put(table, option, jnp.append(dot(groups, errors), groups[1].sum()))

    # A loop, unlike a branch, is skipped under vmap too. Most tables have no wild value.
    n_options, nothing = 2 * has_wild.any().astype(jnp.uint32), jnp.zeros_like(fixed, shape=(2, 3))
    tamed, raw = lax.fori_loop(np.uint32(0), n_options, count, nothing)
    # Training may turn the sign of a weight whose wild values it never sees, so taming is given
    # credit for no more than a coin's luck on those rows.
    to_beat = tamed[0] + jnp.maximum(tamed[1], tamed[2] / 2)
    return jnp.where(raw[0] + raw[1] < to_beat - jnp.sqrt(to_beat) / 4 - 1, options[1], usual)
