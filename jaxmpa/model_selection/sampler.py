"""The training and test rows of every fold, for any labelling and any permutation of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmpa._fit.padding import join_padded
from jaxmpa.model_selection.folds import Folds, Splitter
from jaxmpa.model_selection.labels import Labelling
from jaxmpa.model_selection.pairs import ABSENT, Samples
from jaxmpa.model_selection.permutations import Shuffles
from jaxmpa.model_selection.weights import ClassWeight, with_class_weight


class Drawn(NamedTuple):
    """The samples of some labellings: ``n_folds`` in a row for each, the spare ones empty."""

    train: Samples
    test: Samples
    n_folds: int


class Sampler:
    """Draws samples from ``labellings``. A splitter is shown the table that goes with each.

    Attributes:
        truth: the samples of every labelling under its true labels.
    """

    def __init__(
        self,
        labellings: Sequence[Labelling],
        tables: Sequence[Any],
        classes: np.ndarray,
        splitter: Splitter,
        class_weight: ClassWeight,
        seed: list[int],
    ) -> None:
        self._labellings, self._tables, self._classes = labellings, tables, classes
        self._splitter, self._seed = splitter, seed
        self._class_weight: ClassWeight = class_weight
        self._shuffles: dict[int, Shuffles] = {}
        self._folds = [splitter.folds(X, one) for X, one in zip(tables, labellings, strict=True)]
        self.truth = self._draw([(i, range(1)) for i in range(len(labellings))])

    def check_partition(self) -> None:
        """Require that the true folds test each row once."""
        for (_, test), labelling in zip(self._folds, self._labellings, strict=True):
            if (np.bincount(test[test != ABSENT], minlength=len(labelling.codes)) != 1).any():
                raise ValueError("to predict each row, cv must put it in exactly one test set")

    def draw(self, labelling: np.ndarray, permutation: np.ndarray) -> tuple[Drawn, np.ndarray]:
        """The samples of labellings under permutations, and the place of each among them.

        The permutations that are asked of one labelling must be consecutive.
        """
        if not permutation.any():
            return self.truth, labelling
        stop = permutation.max() + 1
        keys, places = np.unique(labelling * stop + permutation, return_inverse=True)
        labelling, number = np.divmod(keys, stop)
        runs = zip(*np.unique(labelling, return_index=True, return_counts=True), strict=True)
        return self._draw([(i, range(number[at], number[at] + n)) for i, at, n in runs]), places

    def _permuted(self, i: int, numbers: range) -> tuple[Folds, np.ndarray]:
        """The folds and the class numbers of one labelling under each of some permutations."""
        labelling, folds = self._labellings[i], self._folds[i]
        if numbers.stop == 1:
            return Folds(*(side[None] for side in folds)), labelling.codes[None]
        if i not in self._shuffles:
            self._shuffles[i] = Shuffles(labelling, self._seed)
        sources = self._shuffles[i].sources(numbers)
        folds = self._splitter.shuffled(self._tables[i], labelling, sources, folds)
        return folds, labelling.codes[sources]

    def _draw(self, wanted: list[tuple[int, range]]) -> Drawn:
        folds, codes = zip(*(self._permuted(*one) for one in wanted), strict=True)
        weight = None
        if self._labellings[0].weight is not None:  # weights stay with their rows
            weights = [np.tile(self._labellings[i].weight, (len(run), 1)) for i, run in wanted]  # type: ignore[arg-type]
            weight = join_padded(weights, 0)
        codes = join_padded(codes, ABSENT)
        sides = [join_padded(side, ABSENT) for side in zip(*folds, strict=True)]
        train, test = (Samples.of(rows, codes, weight, len(self._classes)) for rows in sides)
        train = with_class_weight(train, self._class_weight, self._classes)
        return Drawn(train, test, sides[0].shape[1])
