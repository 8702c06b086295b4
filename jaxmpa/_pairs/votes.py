"""How the scores of the pairs choose a class."""

import numpy as np
lazy from scipy.sparse import csc_array


def class_totals(for_each: np.ndarray, classes: np.ndarray, n_classes: int) -> np.ndarray:
    """What pairs give their two ``classes (pairs, 2)``, ``(2, pairs, ...)``, summed by class."""
    count = classes.size
    incidence = csc_array((np.ones(count), classes.T.ravel(), range(count + 1)), (n_classes, count))
    return (incidence @ for_each.reshape(count, -1)).reshape(n_classes, *for_each.shape[2:])


def votes(scores: np.ndarray, n_classes: int) -> np.ndarray:
    """A pair's vote, plus a fraction that breaks ties, for its first class and for its second.

    ``scores`` are log odds of the second. The fraction is a probability over the class count.
    """
    for_second = (1 + np.tanh(scores / 2)) / (2 * n_classes) + (scores > 0)
    return np.stack([1 + 1 / n_classes - for_second, for_second])


def winners(decisions: np.ndarray) -> np.ndarray:
    """The class number of each row, from ``(..., classes, m)``; with two, that axis has size 1."""
    if decisions.shape[-2] == 1:
        return (decisions[..., 0, :] > 0).view(np.int8)
    return decisions.argmax(-2)
