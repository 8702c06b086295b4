"""Tables as the estimators hand them to JAX: centred, and padded to one of a few shapes."""

import math

import numpy as np

from jaxmpa._fit import inputs


def bucket(n: int) -> int:
    """A padded number of rows, the same for similar ``n``, so that folds share a compilation.

    The steps lie just past round numbers, which the sizes of folds would often straddle.
    """
    step = 2 ** min(max(n.bit_length() - 3, 6), 13)
    return math.ceil((n - 11) / step) * step + 11


def training_rows(n: int, d: int) -> int:
    """The :func:`bucket` of a training table. A wide one must stay wide, and within the limit."""
    return bucket(n) if d <= n else min(bucket(n), d - 1, inputs.MAX_DIMENSION)


def origin_of(X: np.ndarray) -> np.ndarray:
    """For each column, the median of a few of its values, which outliers cannot drag away.

    Subtracting it saves a column that lies far from zero, but not one that is too small.
    """
    sample = np.sort(X[:: max(len(X) // 15, 1)], axis=0)
    faint = np.maximum(-sample[0], sample[-1]) < inputs.FAINT
    if X.dtype != inputs.float_type(X) and faint.any():
        sizes = np.abs(X[:, faint]).max(0)
        if ((sizes > 0) & (sizes < inputs.FAINT)).any():
            raise ValueError(
                f"a column of X lies wholly below {inputs.FAINT}, too small for float32; scale it"
            )
    return sample[len(sample) // 2]


def relative(X: np.ndarray, origin: np.ndarray, n_rows: int) -> np.ndarray:
    """``X − origin``, taken at X's own precision, padded with zeros to ``n_rows``."""
    padded = inputs.aligned((n_rows, X.shape[1]), inputs.float_type(X))
    padded[len(X) :] = 0
    with np.errstate(all="ignore"):  # what is not finite is refused later
        np.subtract(X, origin, out=padded[: len(X)], casting="same_kind")
    return padded
