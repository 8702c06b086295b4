"""Shuffles of a dataset's labels, and the p-values that their scores give."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmpa._data.dataset import ABSENT, Labelling

_TIE = 1e-7  # equal scores that were summed in another order differ in the last place


class Shuffles:
    """Permutations of one dataset's labels, each set by its number. Number 0 is the truth.

    Labels move within groups; but if every group has one label, as patients and controls do,
    whole groups exchange theirs. Rows of weight 0 take no part.
    """

    def __init__(self, labelling: Labelling, seed: list[int]) -> None:
        self._seed, self._n_rows = seed, len(labelling.codes)
        self._live = np.flatnonzero(labelling.codes != ABSENT)
        codes, groups = labelling.codes[self._live], labelling.group_codes
        groups = np.zeros_like(codes) if groups is None else groups[self._live]
        _, leaders, members = np.unique(groups, return_index=True, return_inverse=True)
        if len(leaders) > 1 and (codes == codes[leaders][members]).all():
            if len(np.unique(codes)) == len(leaders):
                raise ValueError(
                    "nothing can be permuted: each class is one whole group, so labels can "
                    "neither move within groups nor be exchanged between them"
                )
            # The first row of each group stands for all of it.
            self._units, self._blocks, self._unit_of = self._live[leaders], 0 * leaders, members
        else:
            order = np.argsort(members, stable=True)
            self._units, self._blocks, self._unit_of = self._live, members, np.argsort(order)

    def sources(self, numbers: range) -> np.ndarray:
        """For each of these permutations, the row whose label each row takes: ``(numbers, n)``."""
        stream = np.random.PCG64(self._seed).advance(numbers.start * len(self._units))
        noise = np.random.Generator(stream).random((len(numbers), len(self._units)))
        sources = np.tile(np.arange(self._n_rows), (len(numbers), 1))
        drawn = self._units[np.argsort(self._blocks + noise / 2)][:, self._unit_of]
        shuffled = slice(int(numbers.start == 0), None)
        sources[shuffled, self._live] = drawn[shuffled]
        return sources


def shuffled_weights(labelling: Labelling, sources: np.ndarray) -> np.ndarray:
    """What a weight owes to its class follows the label, and the rest stays with the row.

    Otherwise weights that balance the true classes would give the true labels an advantage.
    """
    slots, weight = labelling.codes.astype(int) + 1, np.asarray(labelling.weight)
    means = (np.bincount(slots, weight) / np.maximum(np.bincount(slots), 1))[slots]
    return weight * (means[sources] / np.where(means > 0, means, 1))


def pvalue(score: np.ndarray, null: np.ndarray) -> np.ndarray:
    """(1 + the ``null`` scores that reach ``score``) / (1 + their number); NaN if ``score`` is.

    A permutation without a score counts as reaching it, which can only raise the p-value.
    """
    reached = (~(null < score[..., None] - _TIE)).sum(-1)
    return np.where(np.isnan(score), np.nan, (1 + reached) / (1 + null.shape[-1]))


class PermutationTest(NamedTuple):
    """The result of :func:`permutation_test_score`.

    Attributes:
        score: the mean score over the folds, ``(...)``.
        permutation_scores: the same for each permutation, ``(..., n_permutations)``.
        pvalue: the p-value of each score on its own, ``(...)``.
    """

    score: Array
    permutation_scores: Array
    pvalue: Array

    @property
    def corrected_pvalue(self) -> Array:
        """The p-values corrected for the whole batch, by the maximum statistic: ``(...)``.

        Each score is compared with the best score that each permutation reached anywhere in the
        batch. If there is no effect, the chance of any p ≤ 0.05 is then at most 5%.
        """
        score, null = np.asarray(self.score, float), np.asarray(self.permutation_scores, float)
        best = null[~np.isnan(score)].max(0, initial=-np.inf)
        return jax.device_put(pvalue(score, best))
