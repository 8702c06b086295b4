"""From the scores that pairs of classes give the test rows, to the result of each fold."""

from typing import NamedTuple

import numpy as np

from jaxmpa.model_selection import metrics
from jaxmpa.model_selection.pairs import ABSENT, Samples, winners
from jaxmpa.model_selection.study import Slab
from jaxmpa.model_selection.trainer import Wanted
from jaxmpa.status import Status


class Scored(NamedTuple):
    """Values whose first axis is the rounds of a slab, and the status of the fits behind each."""

    values: np.ndarray
    status: np.ndarray


def mean_of_defined(values: np.ndarray, axis: int) -> np.ndarray:
    """``np.nanmean``, without its warning when all are NaN."""
    defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(defined, values, 0).sum(axis) / defined.sum(axis)


def _checked(status: np.ndarray, scores: np.ndarray, test: Samples) -> np.ndarray:
    """The ``status`` of some fits on each table, given their ``scores (fits, tables, m)``."""
    status = np.repeat(status[:, None], scores.shape[1], 1)
    if (missing := np.isnan(scores)).any():
        unscored = (missing & (test.codes != ABSENT)[:, None]).any(-1)
        status[unscored & (status == 0)] = Status.NOT_FINITE
    return status


def _of_all_pairs(status: np.ndarray, slab: Slab) -> np.ndarray:
    """A round fails if a pair that it trained failed, or if it could train none."""
    trained = slab.rounds.train.trainable[slab.rounds.sample][:, None]
    worst = np.where(trained, status, np.int8(Status.OK)).max(-1)
    return np.where(trained.any(-1), worst, status[..., 0])


def _untrained(slab: Slab) -> np.ndarray:
    """The status ``(rounds, tables, pairs)`` of pairs that get no fit. A spare fold is no fault."""
    rounds = slab.rounds
    real = rounds.train.rows[rounds.sample, 0] != ABSENT
    status = np.empty((*rounds.test_tables.shape, rounds.train.trainable.shape[1]), np.int8)
    status[...] = np.where(real, Status.ONE_CLASS, Status.OK)[:, None, None]
    return status


def pair_scores(slab: Slab) -> tuple[Scored, Samples]:
    """Each pair's scores for all the test rows, ``(rounds, tables, pairs, m)``; and those rows.

    A pair that was not trained scores NaN.
    """
    m, status = slab.rounds.test.rows.shape[1], _untrained(slab)
    test = slab.rounds.test.take(slab.rounds.sample, m)
    scores = np.full((*status.shape, m), np.nan, slab.rounds.tables[0].values.dtype)
    for piece in slab.pieces:
        scores[piece.round, :, piece.pair] = piece.scores
        tested = test.take(piece.round, m)
        status[piece.round, :, piece.pair] = _checked(piece.status, piece.scores, tested)
    return Scored(scores, _of_all_pairs(status, slab)), test


class Scoring:
    """A metric of each fold or, if ``pairwise``, of each pair of classes in each fold."""

    def __init__(self, name: str, pairwise: bool, n_classes: int) -> None:
        names = (*metrics.OF_CLASSES, *metrics.OF_SCORES)
        if name not in names:
            raise ValueError(f"scoring must be one of {names}, not {name!r}")
        self.name, self.pairwise = name, bool(pairwise)
        self._by_pair = self.pairwise or name in metrics.OF_SCORES or n_classes == 2
        self.wanted = Wanted(fits=False, scores="own" if self._by_pair else "all")

    def of(self, slab: Slab) -> Scored:
        """``(jobs, tables, [pairs], folds)``: NaN if failed or undefined, and in a spare fold."""
        if self._by_pair:
            values, status = self._of_each_pair(slab)
            if not self.pairwise:
                values, status = mean_of_defined(values, -1), _of_all_pairs(status, slab)
        else:
            (scores, status), test = pair_scores(slab)
            values = metrics.OF_CLASSES[self.name](winners(scores), test)
        values[status != 0] = np.nan
        shape = (-1, slab.n_folds, *values.shape[1:])
        return Scored(*(np.moveaxis(array.reshape(shape), 1, -1) for array in (values, status)))

    def _of_each_pair(self, slab: Slab) -> Scored:
        status = _untrained(slab)
        values = np.full(status.shape, np.nan)
        for piece in slab.pieces:
            if self.name in metrics.OF_SCORES:
                found = metrics.OF_SCORES[self.name](piece.scores, piece.test)
            else:
                found = metrics.OF_CLASSES[self.name](piece.scores > 0, piece.test)
            values[piece.round, :, piece.pair] = found
            status[piece.round, :, piece.pair] = _checked(piece.status, piece.scores, piece.test)
        return Scored(values, status)
