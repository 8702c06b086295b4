"""The scores of cross-validation.

Each takes the results ``(samples, tables, m)`` for the test rows of some samples, on one table or
several, and gives ``(samples, tables)``. It is NaN where the rows leave it undefined.
"""

from collections.abc import Callable

import numpy as np

from jaxmpa._pairs.samples import Samples
from jaxmpa._pairs.weights import balanced


def accuracy(predicted: np.ndarray, test: Samples) -> np.ndarray:
    """The weighted share of the rows whose class number was ``predicted``."""
    weight = test.live_weight[:, None].astype(float)
    with np.errstate(invalid="ignore"):
        return np.vecdot(predicted == test.codes[:, None], weight) / weight.sum(-1)


def balanced_accuracy(predicted: np.ndarray, test: Samples) -> np.ndarray:
    """The mean recall of the classes that have test rows."""
    return accuracy(predicted, balanced(test))


def _by_rank(scores: np.ndarray, test: Samples) -> tuple[np.ndarray, ...]:
    """In the order of the scores: the weights of class 0 and class 1, and which scores are tied."""
    order, ranked = scores.argsort(), np.sort(scores)
    places = order + scores.shape[-1] * np.arange(len(order))[:, None, None]
    negative, positive = ((test.live_weight * (test.codes == c)).take(places) for c in (0, 1))
    return negative, positive, ranked[..., 1:] == ranked[..., :-1]


def _below(weight: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """For each place in that order, the ``weight`` of the strictly lower scores."""
    below = weight.cumsum(-1, dtype=float) - weight
    if tied.any():
        below[..., 1:][tied] = 0
        return np.maximum.accumulate(below, -1)
    return below


@np.errstate(invalid="ignore")
def roc_auc(scores: np.ndarray, test: Samples) -> np.ndarray:
    """The chance that a row of class 1 outscores one of class 0, with ties counted as half."""
    negative, positive, tied = _by_rank(scores, test)
    lead = np.vecdot(positive, _below(negative, tied)) - np.vecdot(negative, _below(positive, tied))
    return (1 + lead / (negative.sum(-1) * positive.sum(-1))) / 2


@np.errstate(invalid="ignore", divide="ignore")
def average_precision(scores: np.ndarray, test: Samples) -> np.ndarray:
    """Over the rows of class 1, the mean share of that class among those that score as high."""
    negative, positive, tied = _by_rank(scores, test)
    wrong, right = (w.sum(-1, keepdims=True) - _below(w, tied) for w in (negative, positive))
    return np.where(positive > 0, positive * right / (right + wrong), 0).sum(-1) / positive.sum(-1)


Measure = Callable[[np.ndarray, Samples], np.ndarray]

OF_CLASSES: dict[str, Measure] = {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy}
"""The metrics of predicted classes."""

OF_SCORES: dict[str, Measure] = {"roc_auc": roc_auc, "average_precision": average_precision}
"""The metrics of the scores of one pair of classes."""
