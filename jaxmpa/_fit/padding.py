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


def relative(X: np.ndarray, origin: np.ndarray, n_rows: int) -> np.ndarray:
    """``X − origin``, taken at X's own precision, padded with zeros to ``n_rows``."""
    padded = inputs.aligned((n_rows, X.shape[1]), inputs.float_type(X))
    padded[len(X) :] = 0
    with np.errstate(all="ignore"):  # what is not finite is refused later
        np.subtract(X, origin, out=padded[: len(X)], casting="same_kind")
    return padded
