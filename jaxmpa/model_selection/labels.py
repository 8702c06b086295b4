"""The labels, groups and weights of each dataset in a batch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jaxmpa._fit import inputs
from jaxmpa.model_selection.pairs import ABSENT
from jaxmpa.model_selection.weights import check_row_weights


class Labelling(NamedTuple):
    """What is known of one dataset's rows. Each field has one entry for each row, or is None.

    Attributes:
        y, groups: as the caller gave them.
        strata, group_codes: the rank of each among this dataset's distinct values.
        codes: the rank of each label among the batch's classes; ``ABSENT`` if its weight is 0.
        weight: the caller's weights.
    """

    y: Any
    groups: Any
    strata: np.ndarray
    group_codes: np.ndarray | None
    codes: np.ndarray
    weight: np.ndarray | None


def code_type(n_classes: int) -> np.dtype[Any]:
    """The narrowest dtype for class numbers and ``ABSENT``, which NumPy sorts the fastest."""
    return np.min_scalar_type(-n_classes - 1)


def by_dataset(values: Any, name: str, list_axes: tuple[int, ...] | None) -> np.ndarray:
    """An object array, in the shape of the leading axes of ``values``, of each dataset's vector.

    If X is a list, ``list_axes`` is its length and then a 1 for each leading axis of its entries,
    so that the entries of a list of ``values`` go with those of X.
    """
    if values is None or (np.ndim(values[0]) == 0 if _is_list(values) else np.ndim(values) == 1):
        vectors, shape = [values], ()
    elif _is_list(values) and all(np.ndim(vector) == 1 for vector in values):
        vectors, shape = values, (len(values), *(list_axes or (1,))[1:])
    elif (array := np.asarray(values)).ndim > 1 and array.size:
        vectors, shape = array.reshape(-1, array.shape[-1]), array.shape[:-1]
    else:
        raise ValueError(f"{name} must have shape (..., rows), not {array.shape}")
    return np.fromiter(vectors, object, len(vectors)).reshape(shape)


def _is_list(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0


def _ranks(values: Any, name: str, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ``values`` in order, and the rank of each row's."""
    masked, values = np.ma.getmask(values), np.asarray(values)
    try:
        if (((values != values) | masked) & live).any():
            raise ValueError(f"{name} contains NaN")
        distinct, ranks = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} has missing values or mixed types: {error}") from error
    return distinct, ranks.astype(code_type(len(distinct)))


def _labelling(y: Any, groups: Any, weight: Any) -> tuple[Labelling, np.ndarray]:
    """One dataset's labelling, with codes that number its own classes; and those classes."""
    if y is None:
        raise ValueError("y is None, but labels are needed")
    for name, values in (("groups", groups), ("sample_weight", weight)):
        if values is not None and len(values) != len(y):
            raise ValueError(f"{name} has {len(values)} rows but y has {len(y)}")
    live = np.ones(len(y), bool)
    if weight is not None:
        weight = np.asarray(inputs.as_array(weight, "sample_weight"), float)
        check_row_weights(weight)
        live = weight > 0
    labels, strata = _ranks(y, "y", live)
    group_codes = None if groups is None else _ranks(groups, "groups", live)[1]
    counted = np.bincount(strata[live], minlength=len(labels)) > 0
    codes = np.where(live, (counted.cumsum() - 1)[strata], ABSENT)
    return Labelling(y, groups, strata, group_codes, codes, weight), labels[counted]


def encode(
    y: np.ndarray, groups: np.ndarray, weight: np.ndarray
) -> tuple[list[Labelling], np.ndarray]:
    """The labellings that three results of :func:`by_dataset` broadcast to, and their classes."""
    labellings, own = zip(
        *(_labelling(*one) for one in np.broadcast(y, groups, weight)), strict=True
    )
    every = np.concatenate(own)
    classes, numbers = _ranks(every, "y", np.ones(len(every), bool))
    if len(classes) < 2:
        raise ValueError(f"y must hold at least two classes, not {len(classes)}")
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes != classes.round()).any():
        raise ValueError("y holds continuous values, where classes are needed")
    encoded, absent = [], np.array([ABSENT], numbers.dtype)
    parts = np.split(numbers, np.cumsum([len(labels) for labels in own[:-1]]))
    for labelling, part in zip(labellings, parts, strict=True):
        encoded.append(labelling._replace(codes=np.concatenate([part, absent])[labelling.codes]))
    return encoded, classes
