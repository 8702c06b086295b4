"""The weights of classes."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxmpa._pairs.samples import Samples

ClassWeight = Mapping[Any, float] | Literal["balanced"] | None
"""A factor for each label, or "balanced", which gives every class the same total weight."""


def _factors(class_weight: Mapping[Any, float], classes: np.ndarray) -> np.ndarray:
    """Each class's entry, or 1. As in scikit-learn, a stray key is a typo if a class has none."""
    labels = classes.tolist()
    stray = [label for label in class_weight if label not in labels]
    if stray and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {stray}, but the classes are {labels}")
    factors = np.array([class_weight.get(label, 1) for label in labels])
    if factors.dtype.kind not in "fiu" or not (np.isfinite(factors) & (factors > 0)).all():
        raise ValueError(f"class_weight must be positive and finite, not {factors.tolist()}")
    return factors.astype(float)


def balanced(samples: Samples) -> Samples:
    """``samples`` with the same total weight for each class that a sample holds."""
    totals = samples.sum_by_class(samples.weight)
    even = totals.sum(1, keepdims=True) / np.maximum((totals > 0).sum(1, keepdims=True), 1)
    return samples.scaled_by_class(even / np.where(totals > 0, totals, 1))


def with_class_weight(samples: Samples, class_weight: ClassWeight, classes: np.ndarray) -> Samples:
    """``samples`` with ``class_weight`` worked out within each, and counted into its weights."""
    if class_weight is None:
        return samples
    if isinstance(class_weight, Mapping):
        return samples.scaled_by_class(_factors(class_weight, classes)[None])
    if isinstance(class_weight, str) and class_weight == "balanced":
        return balanced(samples)
    raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}")
