"""Selections of a table's rows, and the rows of each pair of classes in them."""

import dataclasses
import functools
import math

import numpy as np

from jaxmpa._data.dataset import ABSENT


@functools.lru_cache(maxsize=8)
def class_pairs(n_classes: int) -> np.ndarray:
    """Every pair of class numbers, ``(pairs, 2)``, in the order of scikit-learn's SVC. Read-only.

    >>> class_pairs(3).tolist()
    [[0, 1], [0, 2], [1, 2]]
    """
    pairs = np.stack(np.triu_indices(n_classes, 1), axis=1)
    pairs.flags.writeable = False
    return pairs


@dataclasses.dataclass(frozen=True)
class Samples:
    """Selections of a table's rows, such as the training rows of each fold.

    Each array is ``(samples, length)``. Shorter samples end in :data:`ABSENT`.

    Attributes:
        rows: the row numbers.
        codes: the class number of each.
        weight: the weight of each, or None if those that count weigh the same.
        n_classes: how many classes there are, in these samples or not.
    """

    rows: np.ndarray
    codes: np.ndarray
    weight: np.ndarray | None
    n_classes: int

    @staticmethod
    def of(
        rows: np.ndarray, codes: np.ndarray, weight: np.ndarray | None, n_classes: int
    ) -> Samples:
        """The ``rows (r, folds, length)`` under each of r labellings of the table, ``(r, n)``."""
        places = rows + codes.shape[1] * np.arange(len(codes))[:, None, None]
        rows, places = (
            array.reshape(math.prod(rows.shape[:2]), rows.shape[2]) for array in (rows, places)
        )
        chosen = codes.take(places)
        chosen[rows == ABSENT] = ABSENT
        return Samples(rows, chosen, None if weight is None else weight.take(places), n_classes)

    @property
    def live_weight(self) -> np.ndarray:
        """The weight of each place, which is 0 for those that do not count."""
        live = self.codes != ABSENT
        return live if self.weight is None else np.where(live, self.weight, 0)

    def sum_by_class(self, weight: np.ndarray | None) -> np.ndarray:
        """The total ``weight`` of each class, or its number of rows: ``(samples, classes)``."""
        slots = self.n_classes + 1  # the first is for absent rows
        places = self.codes + (1 + slots * np.arange(len(self.codes)))[:, None]
        weight = None if weight is None else weight.ravel()
        return np.bincount(places.ravel(), weight, slots * len(places)).reshape(-1, slots)[:, 1:]

    def scaled_by_class(self, factors: np.ndarray) -> Samples:
        """These samples with each class's weights multiplied by ``factors (samples, classes)``."""
        weight = self.live_weight * np.take_along_axis(factors, self.codes, 1)
        return dataclasses.replace(self, weight=weight)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """The number of rows of each class: ``(samples, classes)``."""
        return self.sum_by_class(None)

    @functools.cached_property
    def pair_sizes(self) -> np.ndarray:
        """The number of rows of each pair: ``(samples, pairs)``."""
        return self.counts[:, class_pairs(self.n_classes)].sum(-1)

    @functools.cached_property
    def trainable(self) -> np.ndarray:
        """Whether both classes of each pair have rows: ``(samples, pairs)``."""
        return self.counts[:, class_pairs(self.n_classes)].all(-1)

    @functools.cached_property
    def by_class(self) -> np.ndarray:
        """Each sample's places, sorted by class with the absent ones first."""
        return np.argsort(self.codes, stable=True).astype(np.int32)

    def take(self, samples: np.ndarray, length: int) -> Samples:
        """The given samples, cut or padded to ``length``."""

        def fitted(array: np.ndarray) -> np.ndarray:
            if length <= array.shape[1]:
                return array.take(samples, 0)[:, :length]
            padded = np.full((len(samples), length), ABSENT, array.dtype)
            padded[:, : array.shape[1]] = array.take(samples, 0)
            return padded

        weight = None if self.weight is None else fitted(self.weight)
        return Samples(fitted(self.rows), fitted(self.codes), weight, self.n_classes)

    def of_pairs(self, samples: np.ndarray, pairs: np.ndarray, length: int) -> Samples:
        """From each of ``samples``, the rows of the pair with that number, in their order.

        The result has two classes: 0 for the pair's first and 1 for its second. A pair costs
        ``length`` steps, however long its sample is.
        """
        if self.n_classes == 2 and self.counts.sum() == np.count_nonzero(self.rows != ABSENT):
            return self.take(samples, length)
        first, second = class_pairs(self.n_classes)[pairs].T[..., None]
        samples, size = samples[:, None], self.codes.shape[1]
        starts = size - self.counts[:, ::-1].cumsum(1)[:, ::-1]
        n_first, rank = self.counts[samples, first], np.arange(length)
        live = rank < n_first + self.counts[samples, second]
        start = np.where(rank < n_first, starts[samples, first], starts[samples, second] - n_first)
        places = self.by_class.take(samples * size + start + rank, mode="clip")
        places = samples * size + np.sort(np.where(live, places, size - 1))
        rows = np.where(live, self.rows.take(places), ABSENT)
        codes = np.where(live, self.codes.take(places) == second, np.int8(ABSENT))
        return Samples(rows, codes, None if self.weight is None else self.weight.take(places), 2)

    def as_pairs(self, pairs: np.ndarray) -> Samples:
        """Each sample with the two classes of its pair as 0 and 1, and the other rows absent."""
        first, second = class_pairs(self.n_classes)[pairs].T[..., None]
        own = (self.codes == first) | (self.codes == second)
        return Samples(
            self.rows, np.where(own, self.codes == second, np.int8(ABSENT)), self.weight, 2
        )
