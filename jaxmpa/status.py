"""Why a fit failed, and how that is reported."""

import enum
import warnings

import numpy as np
from jax.typing import ArrayLike


class Status(enum.IntEnum):
    """The values of ``Fit.status``. Every one but ``OK`` comes with a NaN boundary."""

    OK = 0
    NOT_FINITE = 1
    ONE_CLASS = 2
    TOO_MANY_CLASSES = 3
    NO_ROWS = 4
    BAD_WEIGHTS = 5
    BAD_SETTING = 6
    PRECISION_LOST = 7
    BROKE_DOWN = 8

    @property
    def message(self) -> str:
        """The cause, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "the fit succeeded",
    Status.NOT_FINITE: "X or y contains NaN or infinity (or a value too large for the dtype); "
    "impute or drop those rows",
    Status.ONE_CLASS: "y holds only one class among the rows that count; two classes are needed",
    Status.TOO_MANY_CLASSES: "y holds more than two classes; MPAClassifier takes any number of "
    "labels",
    Status.NO_ROWS: "there are no rows, or every sample_weight is zero",
    Status.BAD_WEIGHTS: "sample_weight contains a negative, NaN or infinite weight",
    Status.BAD_SETTING: "learning_rate, its schedule or another numeric setting is negative or "
    "not finite, spread is zero, or shrinkage exceeds 1",
    Status.PRECISION_LOST: "a column of X varies too little for float32 precision; centre and "
    "scale X, or enable jax_enable_x64",
    Status.BROKE_DOWN: "the boundary is not finite: the initial points span no plane, the rate is "
    "too high, or the scales of the columns lie beyond the dtype's range",
}


class FitWarning(UserWarning):
    """Some fits of a batch failed. The others are unaffected."""


def describe_failures(status: ArrayLike) -> str | None:
    """Each cause of failure with its count and first index, or None if every fit succeeded."""
    status = np.asarray(status)
    if not status.any():
        return None
    if status.ndim == 0:
        return Status(int(status)).message
    causes = []
    for code in np.unique(status[status != 0]):
        where = np.argwhere(status == code)
        first = where[0].item() if status.ndim == 1 else tuple(where[0].tolist())
        causes.append(f"{len(where)} (first at index {first}) because {Status(int(code)).message}")
    return f"{np.count_nonzero(status)} of {status.size} fits failed: " + ". ".join(causes)


def raise_on_failure(status: ArrayLike, prefix: str = "") -> None:
    """Raise a ValueError that names the cause if any fit failed."""
    if failures := describe_failures(status):
        raise ValueError(prefix + failures)


def warn_on_failure(status: ArrayLike, stacklevel: int = 3) -> None:
    """Warn once for a whole batch if any of its fits failed."""
    if failures := describe_failures(status):
        warnings.warn(failures, FitWarning, stacklevel=stacklevel)
