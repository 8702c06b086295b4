"""The scores of cross-validation.

Each takes the results ``(samples, tables, m)`` for the test rows of some samples, on one table or
several, and gives ``(samples, tables)``. It is NaN where the rows leave it undefined.
"""

from collections.abc import Callable

import numpy as np

from jaxmpa.model_selection.pairs import Samples
from jaxmpa.model_selection.weights import balanced


def accuracy(predicted: np.ndarray, test: Samples) -> np.ndarray:
    """The weighted share of the rows whose class number was ``predicted``."""
    weight = test.live_weight[:, None].astype(float)
    with np.errstate(invalid="ignore"):
        return np.vecdot(predicted == test.codes[:, None], weight) / weight.sum(-1)


def balanced_accuracy(predicted: np.ndarray, test: Samples) -> np.ndarray:
    """The mean recall of the classes that have test rows."""
    return accuracy(predicted, balanced(test))


def roc_auc(scores: np.ndarray, test: Samples) -> np.ndarray:
    """The chance that a row of class 1 outscores one of class 0, with ties counted as half."""
    order, m = scores.argsort(), scores.shape[-1]
    ranked = np.sort(scores)
    places = order + m * np.arange(len(order))[:, None, None]
    negative, positive = (test.live_weight * (test.codes == code) for code in (0, 1))
    passed = negative.take(places)
    up_to = passed.cumsum(-1, dtype=float)
    below = up_to - passed
    if (tied := ranked[..., 1:] == ranked[..., :-1]).any():  # a run of ties shares its two ends
        below[..., 1:][tied], up_to[..., :-1][tied] = 0, np.inf
        below = np.maximum.accumulate(below, -1)
        up_to = np.minimum.accumulate(up_to[..., ::-1], -1)[..., ::-1]
    wins = (positive.take(places) * (below + up_to)).sum(-1) / 2
    with np.errstate(invalid="ignore"):
        return wins / (negative.sum(-1) * positive.sum(-1))[:, None]


Metric = Callable[[np.ndarray, Samples], np.ndarray]

OF_CLASSES: dict[str, Metric] = {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy}
"""The metrics of predicted classes."""

OF_SCORES: dict[str, Metric] = {"roc_auc": roc_auc}
"""The metrics of the scores of one pair of classes."""
