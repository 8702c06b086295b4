"""Folds and label permutations as arrays of row indices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


def _stack(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.array([len(part) for part in parts])
    rows = np.stack([np.pad(part, (0, sizes.max() - len(part)), "edge") for part in parts])
    return rows, np.arange(sizes.max()) < sizes[:, None]


class Folds(NamedTuple):
    """Each fold's training and test rows, padded to one length, and 0/1 weights for the padding."""

    train: np.ndarray
    train_weight: np.ndarray
    test: np.ndarray
    test_weight: np.ndarray

    @staticmethod
    def of(splitter: Any, y: np.ndarray, groups: np.ndarray | None) -> Folds:
        """The folds of a scikit-learn splitter."""
        rows = np.arange(len(y))
        pairs = [(rows[a], rows[b]) for a, b in splitter.split(rows[:, None], y, groups)]
        if not pairs or min(len(part) for pair in pairs for part in pair) == 0:
            raise ValueError("cv must give at least one fold, each with training and test rows")
        train, test = map(list, zip(*pairs, strict=True))
        return Folds(*_stack(train), *_stack(test))


class Permutations(NamedTuple):
    """Shuffles of 0/1 labels within groups, each set by its number. Number 0 is the truth."""

    y: np.ndarray
    groups: np.ndarray
    seed: list[int]

    def labels(self, first: int, stop: int) -> np.ndarray:
        """The labels of the permutations ``first`` to ``stop``: ``(stop − first, n)``."""
        n = len(self.y)
        stream = np.random.PCG64(self.seed).advance(int(first) * n)
        noise = np.random.Generator(stream).random((stop - first, n))
        labels = np.empty(noise.shape, self.y.dtype)
        labels[:, np.argsort(self.groups, kind="stable")] = self.y[
            np.argsort(self.groups + noise / 2)
        ]
        labels[: int(first == 0)] = self.y
        return labels

    def follow(self, labels: np.ndarray) -> np.ndarray:
        """Where each row's label went: a class's k-th row in a group is still its k-th.

        A stratified splitter deals rows out by that rank, so this carries its folds over to the
        permuted labels without splitting again.
        """
        places = np.empty(labels.shape, np.intp)
        before = np.argsort(2 * self.groups + self.y, kind="stable")
        places[:, before] = np.argsort(2 * self.groups + labels, kind="stable")
        return places
