"""What every curved boundary starts from: the default plane, which it must beat to replace."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxmpa._backend.arrays import TINY, dot, matmul
from jaxmpa._prepare import frame as frames
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import bisector
from jaxmpa.geometry import Plane
from jaxmpa.rules.base import Mistake, Rule, Start
from jaxmpa.rules.settings import Settings


class CurveRule[Model](Rule[Model]):
    """A rule whose model starts as a plane and bends. A subclass lays its points on that plane."""

    defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.3,
        "max_epochs": 40,
        "patience": 10,
        "margin": 0.3,
        "saturation": 0.3,
    }
    required_gain: ClassVar[float] = 2.0  # a curve can fit noise, so it must clearly beat the plane

    def lay_out(self, plane: Plane, rows: Rows, n_points: int) -> Model:
        """A model of ``n_points`` points whose boundary is ``plane``."""
        raise NotImplementedError

    def start(
        self, seed: Array, rows: Rows, initial: Array | None, config: Settings
    ) -> tuple[Start, Rows, Model]:
        """A curve trains along the features' own axes. Whitening only chooses its first plane."""
        if config.frame == "whitened":
            (frame, rows), (white, white_rows) = frames.scaled_and_whitened(rows, config.shrinkage)
            assert white.forward is not None
            found = bisector(white_rows, white, config.start)
            normal = matmul(white.forward, found.plane.normal)
            length = jnp.sqrt(dot(normal, normal) + TINY)
            plane = Plane(normal / length, found.plane.offset / length)
            found = found._replace(plane=plane, spread=1.0)  # which was the white frame's
        else:
            frame, rows = frames.choose(config.frame, rows, span=False)
            found = bisector(rows, frame, config.start)
        return Start(frame, found), rows, self.lay_out(found.plane, rows, config.n_points)


def step_length(mistake: Mistake, config: Settings, share: Array | float = 1.0) -> Array:
    """How far a point with this ``share`` of the move goes.

    The cap keeps one heavy row from throwing it out of the data.
    """
    length = mistake.rate * mistake.shortfall * share
    return length if config.step_cap is None else jnp.minimum(length, config.step_cap)
