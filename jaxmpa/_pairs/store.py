"""One batch of fits, put together from chunks that were padded to different shapes."""

import dataclasses
import math

import jax
import numpy as np

from jaxmpa.result import Fit
from jaxmpa.status import Status


def _grown(leaf: np.ndarray, other: np.ndarray) -> np.ndarray:
    """``leaf``, at least as large as ``other`` beyond their first axis.

    New features are zero, so they add nothing to a score, and new points repeat the last one.
    """
    missing = [max(b - a, 0) for a, b in zip(leaf.shape[1:], other.shape[1:], strict=True)]
    if not any(missing):
        return leaf
    leaf = np.pad(leaf, [(0, 0), *((0, count) for count in missing[:-1]), (0, 0)], "edge")
    return np.pad(leaf, [(0, 0)] * len(missing) + [(0, missing[-1])])


class FitStore:
    """Places for a batch of fits. One that stays empty has the status ``ONE_CLASS``."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._fits = shape, None
        self._filled = np.zeros(math.prod(shape), bool)

    def put(self, index: tuple[np.ndarray, ...], fits: Fit) -> None:
        """Copy a flat batch of ``fits`` to their places."""
        flat, size = np.ravel_multi_index(index, self._shape), len(self._filled)
        if self._fits is None:
            self._fits = jax.tree.map(lambda a: np.zeros((size, *a.shape[1:]), a.dtype), fits)
        self._fits, self._filled[flat] = jax.tree.map(_grown, self._fits, fits), True
        for store, leaf in zip(jax.tree.leaves(self._fits), jax.tree.leaves(fits), strict=True):
            store[flat] = _grown(leaf, store)

    def result(self) -> Fit:
        """The fits, as NumPy arrays."""
        if self._fits is None:
            raise ValueError(Status.ONE_CLASS.message)
        for leaf in jax.tree.leaves(self._fits.boundary):
            leaf[~self._filled] = np.nan
        status = np.where(self._filled, self._fits.status, np.int8(Status.ONE_CLASS))
        fits = dataclasses.replace(self._fits, status=status)
        return jax.tree.map(lambda leaf: leaf.reshape(self._shape + leaf.shape[1:]), fits)
