"""§3.6.1: the polynomial through the points."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa._backend.arrays import dot
from jaxmpa.curves.heights import HeightCurve


class Polynomial(HeightCurve, kind="polynomial"):
    """Lagrange interpolation, in barycentric form."""

    @staticmethod
    def nodes(count: int) -> np.ndarray:
        """Chebyshev's, which crowd towards the ends and so keep Runge's oscillation away."""
        return -np.cos(np.linspace(0, np.pi, count))

    @classmethod
    def interpolate(cls, heights: Array, place: Array) -> Array:
        """The mean of the heights, each weighted by its node's constant over its distance."""
        nodes = cls.nodes(len(heights))
        gaps = 2 * (nodes[:, None] - nodes) + np.eye(len(nodes))  # doubled, products stay near 1
        distances = place - nodes.astype(heights.dtype)
        distances = jnp.where(distances == 0, 1e-15, distances)
        weights = jnp.asarray(1 / gaps.prod(1), heights.dtype) / distances
        return dot(weights, heights) / weights.sum()
