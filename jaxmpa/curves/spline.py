"""§3.6.2: the natural cubic spline through the points."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa._backend.arrays import dot
from jaxmpa._backend.indexing import take
from jaxmpa.curves.heights import HeightCurve


def _bending(count: int) -> np.ndarray:
    """The matrix from heights one unit apart to a sixth of their second derivatives."""
    inner, eye = count - 2, np.eye(count)
    system = 4 * np.eye(inner) + np.eye(inner, k=1) + np.eye(inner, k=-1)
    return np.pad(np.linalg.solve(system, np.diff(eye, 2, axis=0)), ((1, 1), (0, 0)))


class Spline(HeightCurve, kind="spline"):
    """Cubic pieces that meet smoothly, and do not bend at the two ends."""

    @classmethod
    def interpolate(cls, heights: Array, place: Array) -> Array:
        """Each end of the piece adds its linear share and its bend."""
        count = len(heights)
        bends = dot(jnp.asarray(_bending(count), heights.dtype), heights)
        position = (place + 1) * ((count - 1) / 2)
        left = jnp.minimum(position.astype(jnp.uint32), count - 2)
        share = position - left.astype(position.dtype)
        ends = (left, 1 - share), (left + 1, share)
        a, b = (s * take(heights, k) + (s * s * s - s) * take(bends, k) for k, s in ends)
        return a + b
