"""The paper's synthetic data."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
lazy from sklearn.datasets import make_blobs
lazy from sklearn.model_selection import train_test_split


class Split(NamedTuple):
    """Training and test data, with one dataset to each index of the first axis."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def blobs_sweep(
    seeds: Iterable[int] = range(50), n_samples: int = 100, n_features: int = 2
) -> Split:
    """The datasets of Table 1 (§3.5): for each seed, two blobs at ten standard deviations.

    Dataset ``10 * i + j`` has the i-th seed and deviation ``1 + j / 10``. A fifth of its rows is
    held out by ``train_test_split`` with that seed. The paper gives neither the size nor the
    split; these reproduce its baselines.

    >>> blobs_sweep(seeds=[0, 1]).X_train.shape
    (20, 80, 2)
    """
    datasets = []
    for seed in seeds:
        parts = train_test_split(np.arange(n_samples), test_size=0.2, random_state=seed)
        train, test = map(np.asarray, parts)
        for deviation in np.arange(10, 20) / 10:
            X, y, *_ = make_blobs(
                n_samples, n_features, centers=2, cluster_std=deviation, random_state=seed
            )
            datasets.append((X[train], y[train], X[test], y[test]))
    if not datasets:
        raise ValueError("seeds is empty")
    return Split(*map(np.stack, zip(*datasets, strict=True)))
