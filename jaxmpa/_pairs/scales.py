"""The scale of each column in a whole table, which a pair of classes with few rows borrows."""

import numpy as np

from jaxmpa._pairs.samples import Samples

DIFFERENCES = 32
"""That measure a column. A pair with this many rows knows its own scale as well."""

_FENCE = 5  # times the median difference


@np.errstate(all="ignore")  # what is not finite is refused in training
def table_scale(
    train: Samples, samples: np.ndarray, X: np.ndarray, tables: np.ndarray
) -> np.ndarray:
    """Each column's deviation in the ``samples`` of ``X[tables]``; 0 if they hold just two classes.

    It comes from differences between rows that are neighbours in the order of the classes. So it
    is within the classes, unless those are tiny.
    """
    counts, turn = train.counts[samples], np.arange(DIFFERENCES)
    size, samples = counts.sum(1, keepdims=True), samples[:, None]
    ranks = (turn * size // DIFFERENCES + np.stack([0 * turn, 1 + turn % 3])[:, None]) % size
    rows = train.rows[samples, train.by_class[samples, ranks - size]]
    gaps = np.sort(np.abs(np.subtract(*X[tables[:, None], rows])).mT)
    middle = np.minimum(DIFFERENCES - np.count_nonzero(gaps, -1) // 2, DIFFERENCES - 1)
    fence = _FENCE * np.take_along_axis(gaps, middle[..., None], -1)
    shares = np.minimum(gaps / fence, 1)  # whose squares stay in range
    scale = fence[..., 0] * np.sqrt(np.vecdot(shares, shares) / (2 * DIFFERENCES))
    return np.where(np.isfinite(scale) & (np.count_nonzero(counts, 1) > 2)[:, None], scale, 0)
