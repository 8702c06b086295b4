"""An estimator's ``points_``, which with many classes and features would outweigh all the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

MOST_COORDINATES = 1 << 25
"""The points of several pairs are held as arrays up to this many numbers: 256 MB."""


def empty(counts: np.ndarray, d: int) -> np.ndarray | list[np.ndarray]:
    """Room for each pair's count of points: one array, if the counts are equal."""
    if counts.min() == counts.max():
        return np.empty((len(counts), counts[0], d))
    return [np.empty((count, d)) for count in counts]


class PointsOnDemand(Sequence[np.ndarray]):
    """The points of each pair, from ``compute(pair)`` whenever they are read.

    ``shape`` is ``(pairs, points, features)`` for the pair with the most points.
    """

    def __init__(self, compute: Callable[[int], np.ndarray], shape: tuple[int, ...]) -> None:
        self._compute, self.shape = compute, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            first, rest = slice(None), [Ellipsis, *rest]
        if np.ndim(chosen := np.arange(len(self))[first]) == 0:
            return self._compute(int(chosen))[tuple(rest)]
        if np.ndim(chosen) > 1 or any(np.ndim(part) for part in rest):
            raise IndexError("points_ is worked out a pair at a time; write points_[pair][...]")
        parts = [np.array(self[int(pair), *rest]) for pair in chosen]  # a copy lets the rest go
        return np.array(parts) if len({part.shape for part in parts}) < 2 else parts
