"""The classic perceptron, w ← w + y x, on the same engines as MPA.

Its results work with every prediction, storage and plotting function. ``fit.weights`` holds the
raw weights, the bias first, and ``decision_function`` gives the raw inner products.
"""

from typing import Unpack

from jax import Array
from numpy.typing import ArrayLike

from jaxmpa import training
from jaxmpa._batch.planning import Options
from jaxmpa.config import Config
from jaxmpa.result import Fit
from jaxmpa.rules import PerceptronRule

_CLASSIC = Config.perceptron()


def _checked(config: Config) -> Config:
    if not isinstance(getattr(config, "algorithm", None), PerceptronRule):
        raise ValueError("the perceptron takes its settings from Config.perceptron(...)")
    return config


def fit(
    key: Array,
    X: ArrayLike,
    y: ArrayLike,
    config: Config = _CLASSIC,
    *,
    sample_weight: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
) -> Fit:
    """Train one perceptron, like :func:`jaxmpa.fit`, from zeros or ``initial_weights (d + 1,)``.

    >>> import jax
    >>> X, y = [[1, 3], [3, 2], [4, 1]], [1, -1, -1]
    >>> fit(jax.random.key(0), X, y, initial_weights=[2, -1, 1]).weights.tolist()
    [2.0, -3.0, 2.0]
    """
    return training.fit(
        key, X, y, _checked(config), sample_weight=sample_weight, initial_points=initial_weights
    )


def fit_batch(
    keys: Array,
    X: ArrayLike,
    y: ArrayLike,
    config: Config = _CLASSIC,
    *,
    sample_weight: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Train many perceptrons, like :func:`jaxmpa.fit_batch`."""
    given = {"sample_weight": sample_weight, "initial_points": initial_weights}
    return training.fit_batch(keys, X, y, _checked(config), **given, **options)
