"""The folds within one fit of :class:`MPAClassifierCV`, which work however small a class is."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from jaxmpa._data.dataset import ABSENT, Labelling
from jaxmpa.estimators.tuned.copies import originals
from jaxmpa.model_selection.folds import Splitter

Split = tuple[np.ndarray, np.ndarray]
"""The numbers of a fold's training rows and of its test rows."""

_PLENTY = 1000  # rows, from which three folds do as well as five
_MOST_REPEATS = 4096  # rows in all, into which counts are spelled out


class InnerFolds(NamedTuple):
    """Folds of a table in which each row is taken ``repeats`` times.

    ``n_independent`` is how many observations the table stands for.
    """

    repeats: np.ndarray
    splits: list[Split]
    n_independent: float


def stratified_splits(
    codes: np.ndarray, groups: np.ndarray, count: Any, rng: np.random.Generator
) -> list[Split]:
    """Each class's groups, shuffled and dealt out in turn to ``count`` folds; None chooses that."""
    if count is None:
        count = 5 if len(codes) < _PLENTY else 3
    if count < 2:
        raise ValueError(f"cv must be at least 2, not {count}")
    _, leaders, members = np.unique(groups, return_index=True, return_inverse=True)
    count, fold = min(count, len(leaders)), np.empty(len(leaders), int)
    fold[np.lexsort((rng.random(len(codes))[leaders], codes[leaders]))] = (
        np.arange(len(fold)) % count
    )
    return [
        (np.flatnonzero(fold[members] != k), np.flatnonzero(fold[members] == k))
        for k in range(count)
    ]


def _given_splits(cv: Any, X: Any, labelling: Labelling) -> list[Split]:
    """The folds that ``cv`` makes of the caller's rows, renumbered without those of weight 0."""
    live = labelling.codes != ABSENT
    number = np.append(np.where(live, live.cumsum() - 1, ABSENT), ABSENT)  # where ABSENT points
    trains, tests = (number[side] for side in Splitter(cv).unchecked(X, labelling))
    if (tests == ABSENT).all():
        raise ValueError("cv must hold out some rows")
    return [(a[a != ABSENT], b[b != ABSENT]) for a, b in zip(trains, tests, strict=True)]


def _with_every_class(splits: list[Split], codes: np.ndarray) -> list[Split]:
    """A training set gets all the rows of any class that it lacks. None of its rows is tested."""
    trains = [np.append(a, np.flatnonzero(~np.isin(codes, codes[a]))) for a, _ in splits]
    return [(a, b[~np.isin(b, a)]) for a, (_, b) in zip(trains, splits, strict=True)]


def _merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Groups that keep together the rows that either grouping does."""
    size = len(first) + int(second.max()) + 1
    links = csr_array((np.ones(len(first)), (first, len(first) + second.astype(int))), (size, size))
    return connected_components(links, directed=False)[1][first]


def inner_folds(
    cv: Any, given: Any, X: np.ndarray, labelling: Labelling, rng: np.random.Generator
) -> InnerFolds:
    """The folds of ``X``, which holds the rows of the ``given`` table whose weight is not 0."""
    live = labelling.codes != ABSENT
    codes, repeats, rows = labelling.codes[live], np.ones(len(X), int), np.arange(len(X))
    if not (cv is None or isinstance(cv, numbers.Integral)):
        splits = _given_splits(cv, given, labelling)
        return InnerFolds(repeats, _with_every_class(splits, codes), len(X))
    copies = originals(X, codes, rng.spawn(1)[0])
    groups, n_independent = (rows, len(X)) if copies is None else (copies, copies.max() + 1)
    if labelling.group_codes is not None:
        named = labelling.group_codes[live]
        if named.min() == named.max():
            raise ValueError("groups must name at least two groups")
        groups = merged if np.ptp(merged := _merged(groups, named)) else named
    elif copies is None and labelling.weight is not None:
        # A count on discrete features stands for independent rows, which the folds should share.
        counts = labelling.weight[live]
        repeats = np.maximum(counts * min(_MOST_REPEATS / counts.sum(), 1), 1).astype(int)
        codes, groups = codes.repeat(repeats), np.arange(repeats.sum())
        n_independent = max(counts.sum(), len(X))
    splits = _with_every_class(stratified_splits(codes, groups, cv, rng), codes)
    if labelling.group_codes is not None and not any(len(test) for _, test in splits):
        raise ValueError("no row can be held out: groups puts all of each class in one group")
    return InnerFolds(repeats, splits, float(n_independent))
