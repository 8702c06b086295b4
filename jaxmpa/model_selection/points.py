"""An estimator's ``points_``, which with many classes and features would outweigh all the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MOST_COORDINATES = 1 << 25
"""The points of several pairs are held as arrays up to this many numbers: 256 MB."""


class PointsOnDemand(Sequence[np.ndarray]):
    """The points of each pair, from ``compute(pair)`` whenever they are read.

    ``shape`` is ``(pairs, points, features)`` for the pair with the most points.
    """

    def __init__(self, compute: Callable[[int], np.ndarray], shape: tuple[int, ...]) -> None:
        self._compute, self.shape = compute, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self[index[0]][index[1:]]
        chosen = range(len(self))[index]
        return (
            list(map(self._compute, chosen)) if isinstance(chosen, range) else self._compute(chosen)
        )
