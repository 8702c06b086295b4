"""The training and test rows of every fold, for any labelling and any permutation of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmpa._data.dataset import ABSENT, Dataset
from jaxmpa._data.padding import joined
from jaxmpa._pairs.samples import Samples
from jaxmpa._pairs.weights import ClassWeight, with_class_weight
from jaxmpa.model_selection.folds import Folds, Splitter
from jaxmpa.model_selection.permutations import Shuffles, shuffled_weights


class FoldSamples(NamedTuple):
    """The samples of some labellings: ``n_folds`` in a row for each, the spare ones empty."""

    train: Samples
    test: Samples
    n_folds: int


class Sampler:
    """Draws samples from a dataset's labellings. A splitter is shown the table that goes with each.

    Attributes:
        truth: the samples of every labelling under its true labels.
    """

    def __init__(
        self,
        data: Dataset,
        tables: Sequence[Any],
        splitter: Splitter,
        class_weight: ClassWeight,
        seed: list[int],
    ) -> None:
        self._labellings, self._tables, self._classes = data.labellings, tables, data.classes
        self._splitter, self._seed = splitter, seed
        self._class_weight: ClassWeight = class_weight
        self._shuffles: dict[int, Shuffles] = {}
        self._folds = list(map(splitter.folds, tables, data.labellings, strict=True))
        self.truth = self._draw([(i, range(1)) for i in range(len(tables))])

    def check_partition(self) -> None:
        """Require that the true folds test each row once."""
        for (_, test), labelling in zip(self._folds, self._labellings, strict=True):
            if (np.bincount(test[test != ABSENT], minlength=len(labelling.codes)) != 1).any():
                raise ValueError("to predict each row, cv must put it in exactly one test set")

    def draw(
        self, labelling: np.ndarray, permutation: np.ndarray
    ) -> tuple[FoldSamples, np.ndarray]:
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

    def _permuted(self, i: int, numbers: range) -> tuple[Folds, np.ndarray, Any]:
        """The folds, class numbers and weights of one labelling under each of some permutations."""
        labelling, folds, weight = self._labellings[i], self._folds[i], self._labellings[i].weight
        if numbers.stop == 1:
            weight = None if weight is None else weight[None]
            return Folds(*(side[None] for side in folds)), labelling.codes[None], weight
        if i not in self._shuffles:
            self._shuffles[i] = Shuffles(labelling, self._seed)
        sources = self._shuffles[i].sources(numbers)
        weight = None if weight is None else shuffled_weights(labelling, sources)
        folds = self._splitter.shuffled(self._tables[i], labelling, sources, folds)
        return folds, labelling.codes[sources], weight

    def _draw(self, wanted: list[tuple[int, range]]) -> FoldSamples:
        folds, codes, weights = zip(*(self._permuted(*one) for one in wanted), strict=True)
        weight = None if weights[0] is None else joined(weights, 0)
        codes = joined(codes, ABSENT)
        sides = [joined(side, ABSENT) for side in zip(*folds, strict=True)]
        train, test = (Samples.of(rows, codes, weight, len(self._classes)) for rows in sides)
        train = with_class_weight(train, self._class_weight, self._classes)
        return FoldSamples(train, test, sides[0].shape[1])
