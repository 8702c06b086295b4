"""From the scores that pairs of classes give the test rows, to the result of each fold."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxmpa._data.dataset import ABSENT, Dataset
from jaxmpa._pairs import votes
from jaxmpa._pairs.samples import Samples, class_pairs
from jaxmpa._pairs.training import Jobs, Trained
from jaxmpa.model_selection import metrics
from jaxmpa.status import Status

Metric = (
    Literal["accuracy", "balanced_accuracy", "roc_auc", "average_precision"] | Callable[..., Any]
)
"""A name, or a function of a fold's labels and its ``decision_function``."""

Metrics = Metric | Sequence[Metric] | Mapping[str, Metric]
"""One metric or several."""


@np.errstate(invalid="ignore")
def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """``np.nanmean`` along the last axis, without its warning when all are NaN."""
    defined = ~np.isnan(values)
    return np.where(defined, values, 0).sum(-1) / defined.sum(-1)


class Tally:
    """The status of each pair of some jobs, ``(jobs, tables, pairs)``, and their ``decisions``.

    Those are ``(jobs, tables, classes, m)``, or the one pair's scores if the classes are two.
    """

    def __init__(self, jobs: Jobs, decide: bool) -> None:
        self._trainable, k = jobs.train.trainable[jobs.sample], jobs.train.n_classes
        self.test = jobs.test.take(jobs.sample, jobs.test.rows.shape[1])
        self.status = np.empty((*jobs.test_table.shape, self._trainable.shape[1]), np.int8)
        spare = jobs.train.rows[jobs.sample, 0] == ABSENT  # such a fold is no fault
        self.status[...] = np.where(spare, Status.OK, Status.ONE_CLASS)[:, None, None]
        shape = *jobs.test_table.shape, k if k > 2 else 1, self.test.rows.shape[1] * decide
        self.decisions = np.zeros(shape)
        self.decisions[~self._trainable.any(1)] = np.nan

    def add(self, trained: Trained) -> None:
        """Count some more fits."""
        job, pair, fits, scores, test = trained
        status = np.repeat(fits.status[:, None], scores.shape[1], 1)
        if (missing := np.isnan(scores)).any():
            unscored = (missing & (test.codes != ABSENT)[:, None]).any(-1)
            status[unscored & (status == 0)] = Status.NOT_FINITE
        self.status[job, :, pair], (_, _, k, m) = status, self.decisions.shape
        if m and k == 1:
            self.decisions[job, :, 0] = scores
        elif m:
            own, places = np.unique(job, return_inverse=True)
            classes = places[:, None] * k + class_pairs(k)[pair]
            totals = votes.class_totals(votes.votes(scores, k), classes, len(own) * k)
            self.decisions[own] += totals.reshape(len(own), k, -1, m).swapaxes(1, 2)

    @property
    def worst_status(self) -> np.ndarray:
        """A job fails if a pair that it trained failed, or if it could train none."""
        worst = np.where(self._trainable[:, None], self.status, np.int8(Status.OK)).max(-1)
        return np.where(self._trainable.any(-1)[:, None], worst, self.status[..., 0])


def _called(function: Any, scores: np.ndarray, test: Samples, labels: np.ndarray) -> np.ndarray:
    """The caller's ``function`` on each sample, with its own ``labels``, and each table."""
    found = np.full(scores.shape[:2], np.nan)
    for i, j in np.ndindex(found.shape):
        live = test.codes[i] != ABSENT
        own = scores[i, j, :, live] if scores.shape[2] > 1 else scores[i, j, 0, live]
        weights = {} if test.weight is None else {"sample_weight": test.weight[i, live]}
        if own.size and not np.isnan(own).any():
            found[i, j] = float(function(labels[i, test.codes[i, live]], own, **weights))
    return found


def _named(scoring: Any, weighted: bool) -> dict[str, Any]:
    known = (*metrics.OF_CLASSES, *metrics.OF_SCORES)
    extra = {"sample_weight": None} if weighted else {}
    if not isinstance(scoring, Mapping):
        listed = scoring if isinstance(scoring, list | tuple) else [scoring]
        scoring = {getattr(one, "__name__", str(one)): one for one in listed}
        if len(scoring) < len(listed):
            raise ValueError("scoring holds two metrics of one name; name them in a dict")
    for one in scoring.values() or [[]]:
        try:
            if one not in known:
                inspect.signature(one).bind("labels", "scores", **extra)
        except TypeError:
            raise ValueError(
                f"scoring must be one of {known}, a function of labels and scores"
                f"{' and sample_weight' * weighted}, or a list or dict of those, not {one!r}"
            ) from None
    return dict(scoring)


class Scoring:
    """Metrics of each fold or, if ``pairwise``, of each pair of classes in each fold."""

    def __init__(self, scoring: Metrics, pairwise: bool, data: Dataset) -> None:
        scoring = scoring.tolist() if isinstance(scoring, np.ndarray) else scoring
        self.metrics = _named(scoring, weighted=data.labellings[0].weight is not None)
        self.several = isinstance(scoring, Mapping | list | tuple)
        self.pairwise, self._classes = bool(pairwise), data.classes
        by_pair = self.pairwise or len(data.classes) == 2
        self._by_pair = [
            by_pair or one in tuple(metrics.OF_SCORES) for one in self.metrics.values()
        ]
        self.rows: Literal["own", "all"] = "own" if all(self._by_pair) else "all"

    def _measure(self, metric: Any, scores: np.ndarray, test: Samples, classes: Any) -> np.ndarray:
        """Of ``scores (samples, tables, classes or 1, m)``. Each sample has its own ``classes``."""
        if callable(metric):
            labels = np.broadcast_to(self._classes[classes], (len(scores), test.n_classes))
            return _called(metric, scores, test, labels)
        if metric in metrics.OF_SCORES:
            return metrics.OF_SCORES[metric](scores[:, :, 0], test)
        return metrics.OF_CLASSES[metric](votes.winners(scores), test)

    def of(self, jobs: Jobs, results: Iterable[Trained]) -> tuple[np.ndarray, np.ndarray]:
        """The values ``(jobs, tables, [pairs], metrics)``, NaN where undefined; and the status."""
        tally, listed = Tally(jobs, decide=self.rows == "all"), list(self.metrics.values())
        values = np.full((len(listed), *tally.status.shape), np.nan)
        for trained in results:
            tally.add(trained)
            job, pair, _, scores, test = trained
            test = test.as_pairs(pair) if self.rows == "all" and any(self._by_pair) else test
            for i in np.flatnonzero(self._by_pair):
                classes = class_pairs(len(self._classes))[pair]
                values[i][job, :, pair] = self._measure(
                    listed[i], scores[:, :, None], test, classes
                )
        status = tally.status if self.pairwise else tally.worst_status
        values = values if self.pairwise else mean_of_defined(values)
        for i in np.flatnonzero(np.logical_not(self._by_pair)):
            values[i] = self._measure(listed[i], tally.decisions, tally.test, slice(None))
        return np.where(status[..., None] == 0, np.moveaxis(values, 0, -1), np.nan), status
