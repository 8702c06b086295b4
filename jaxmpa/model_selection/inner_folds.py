"""The folds within one fit of :class:`MPAClassifierCV`, which work however small a class is."""

from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from jaxmpa.model_selection.folds import Folds
from jaxmpa.model_selection.pairs import ABSENT

Split = tuple[np.ndarray, np.ndarray]
"""The numbers of a fold's training rows and of its test rows."""

_PLENTY = 1000  # rows, from which three folds do as well as five


def stratified_splits(codes: np.ndarray, count: Any, rng: np.random.Generator) -> list[Split]:
    """Each class's rows, shuffled and dealt out in turn to ``count`` folds; None chooses that."""
    if count is None:
        count = 5 if len(codes) < _PLENTY else 3
    if count < 2:
        raise ValueError(f"cv must be at least 2, not {count}")
    count, fold = min(count, len(codes)), np.empty(len(codes), int)
    fold[np.lexsort((rng.random(len(codes)), codes))] = np.arange(len(codes)) % count
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def live_splits(cv: Any, X: Any, y: Any, sample_weight: Any) -> list[Split]:
    """The folds that ``cv`` makes of the caller's rows, renumbered without those of weight 0."""
    n_rows = len(np.asarray(y))
    live = np.ones(n_rows, bool) if sample_weight is None else np.asarray(sample_weight) > 0
    number = np.append(np.where(live, live.cumsum() - 1, ABSENT), ABSENT)  # where ABSENT points
    splitter: Any = check_cv(cv)
    trains, tests = (number[side] for side in Folds.of(splitter.split(X, y), n_rows))
    if (tests == ABSENT).all():
        raise ValueError("cv must hold out some rows")
    return [(a[a != ABSENT], b[b != ABSENT]) for a, b in zip(trains, tests, strict=True)]


def with_every_class(splits: list[Split], codes: np.ndarray) -> list[Split]:
    """``splits``, with each training set given all the rows of any class that it lacks."""

    def missing(train: np.ndarray) -> np.ndarray:
        return np.flatnonzero(~np.isin(codes, codes[train]))

    return [(np.append(train, missing(train)), test) for train, test in splits]
