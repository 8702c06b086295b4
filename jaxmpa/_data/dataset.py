"""The caller's tables with their labels, groups and weights: checked and encoded in one place."""

from typing import Any, NamedTuple

import numpy as np

from jaxmpa._data import inputs
from jaxmpa._data.tables import TableStack
from jaxmpa.status import Status

ABSENT = -1
"""The row number of padding, and the class number of padding and of a row of weight 0."""


class Labelling(NamedTuple):
    """What is known of one table's rows. Each field has one entry for each row, or is None.

    Attributes:
        y, groups: as the caller gave them.
        strata, group_codes: the rank of each among this table's distinct values.
        codes: the rank of each label among the batch's classes; ``ABSENT`` if its weight is 0.
        weight: the caller's weights.
    """

    y: Any
    groups: Any
    strata: np.ndarray
    group_codes: np.ndarray | None
    codes: np.ndarray
    weight: np.ndarray | None


def broadcast_axes(axes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape of a batch, from the leading axes of each argument by name."""
    try:
        shape = np.broadcast_shapes(*set(axes.values()))
    except ValueError:
        given = {name: lead for name, lead in axes.items() if lead}
        raise ValueError(f"the leading axes do not broadcast: {given}") from None
    if 0 in shape:
        raise ValueError(f"the batch is empty: its shape is {shape}")
    return shape


def _by_table(values: Any, name: str, list_axes: tuple[int, ...] | None) -> np.ndarray:
    """An object array, in the shape of the leading axes of ``values``, of each table's vector.

    If X is a list, the entries of a list of ``values`` go with those of X.
    """
    listed = isinstance(values, list | tuple) and len(values) > 0
    if values is None or (np.ndim(next(iter(values))) == 0 if listed else np.ndim(values) == 1):
        vectors, shape = [values], ()
    elif listed and all(np.ndim(vector) == 1 for vector in values):
        vectors, shape = values, (len(values), *(list_axes or (1,))[1:])
    elif (array := np.asanyarray(values)).ndim > 1 and array.size:
        vectors, shape = array.reshape(-1, array.shape[-1]), array.shape[:-1]
    else:
        raise ValueError(f"{name} must have shape (..., rows), not {array.shape}")
    return np.fromiter(vectors, object, len(vectors)).reshape(shape)


def _is_missing(values: np.ndarray) -> np.ndarray:
    """NaN; and among objects, None and pandas's NA too."""
    if values.dtype != object:
        return values != values
    missing = (v is None or not isinstance(v == v, bool | np.bool_) or v != v for v in values)
    return np.fromiter(missing, bool, len(values))


def _ranks(values: Any, name: str, live: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ``values`` in order, and each row's rank.

    No ``live`` row may be missing. Other rows that are get a last rank of their own.
    """
    missing = np.ma.getmask(values) | _is_missing(values := np.asarray(values))
    if (missing & live).any():
        raise ValueError(f"{name} has missing values: NaN, None or masked ones")
    known = values[~missing] if missing.any() else values
    try:
        distinct = np.unique(known)
    except TypeError as error:
        raise ValueError(f"{name} has mixed types: {error}") from error
    dtype = np.min_scalar_type(-len(distinct) - 1)  # narrow, to sort fast
    ranks = np.full(len(values), len(distinct), dtype)
    ranks[~missing] = distinct.searchsorted(known)
    return distinct, ranks


def _labelling(y: Any, groups: Any, weight: Any) -> tuple[Labelling, np.ndarray]:
    """One table's labelling, with codes that number its own classes; and those classes."""
    if y is None:
        raise ValueError("y is None, but labels are needed")
    for name, values in (("groups", groups), ("sample_weight", weight)):
        if values is not None and len(values) != len(y):
            raise ValueError(f"{name} has {len(values)} rows but y has {len(y)}")
    if weight is not None:
        weight = np.asarray(inputs.as_array(weight, "sample_weight"), float)
        if not (np.isfinite(weight) & (weight >= 0)).all():
            raise ValueError(Status.BAD_WEIGHTS.message)
        if not weight.any():
            raise ValueError(Status.NO_ROWS.message)
    live = True if weight is None else weight > 0
    labels, codes = _, strata = _ranks(y, "y", live)
    if weight is not None:
        counted = np.bincount(strata[live], minlength=len(labels) + 1) > 0
        labels, codes = labels[counted[:-1]], np.where(live, (counted.cumsum() - 1)[strata], ABSENT)
    group_codes = None if groups is None else _ranks(groups, "groups", live)[1]
    return Labelling(y, groups, strata, group_codes, codes, weight), labels


class Dataset:
    """One table or a batch of them, with labels, groups and weights that broadcast against it.

    Attributes:
        tables: the caller's X.
        axes: the leading axes of each argument, by name.
        labellings: one for each place in ``lengths``, which holds their numbers of rows.
        classes: the distinct labels of all the rows that count.
    """

    def __init__(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> None:
        self.tables = TableStack(X, "X")
        given = {"y": y, "groups": groups, "sample_weight": sample_weight}
        vectors = {name: _by_table(v, name, self.tables.list_axes) for name, v in given.items()}
        axes = {name: vector.shape for name, vector in vectors.items()}
        self.axes = {"X": self.tables.shape, **axes}
        shape = broadcast_axes(self.axes)
        found, own = zip(
            *(_labelling(*one) for one in np.broadcast(*vectors.values())), strict=True
        )
        self.lengths = np.reshape([len(one.codes) for one in found], broadcast_axes(axes))
        self.tables.check_lengths(np.broadcast_to(self.lengths, shape))

        self.classes = classes = _ranks(np.concatenate(own), "y")[0]
        if len(classes) < 2:
            raise ValueError(Status.ONE_CLASS.message)
        if len(classes) > 2 and classes.dtype.kind == "f" and (classes != classes.round()).any():
            raise ValueError("y holds continuous values, where classes are needed")
        dtype = np.min_scalar_type(-len(classes) - 1)
        self.labellings: list[Labelling] = [
            one._replace(
                codes=np.append(classes.searchsorted(labels), ABSENT).astype(dtype)[one.codes]
            )
            for one, labels in zip(found, own, strict=True)
        ]
