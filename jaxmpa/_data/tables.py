"""The tables of a batch, read from the caller's X a few at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxmpa._data import inputs, padding, precision

Indices = range | np.ndarray
"""Flat indices into a batch."""


def pick(array: Any, rank: int, shape: tuple[int, ...], flat: Indices) -> Any:
    """The entries ``flat`` of ``array`` broadcast to ``shape``; or just one, if all share it.

    ``rank`` is the number of the array's axes that belong to one entry.
    """
    lead = array.shape[: array.ndim - rank]
    longest = max(lead, default=1)
    if longest == 1 or (longest == math.prod(shape) and isinstance(flat, range)):
        array = array.reshape(longest, *array.shape[len(lead) :])
        return array if longest in (1, len(flat)) else array[flat[0] : flat[-1] + 1]
    places = np.unravel_index(flat, shape)[len(shape) - len(lead) :]
    return array[tuple(place % size for place, size in zip(places, lead, strict=True))]


def column_sets(features: Sequence[ArrayLike], n_columns: int) -> list[np.ndarray]:
    """``features`` as arrays of column numbers. A set may also be a mask of booleans."""
    if not np.iterable(features):
        raise ValueError(f"features must be a list of arrays of column numbers, not {features!r}")
    sets, every = [], np.arange(n_columns)
    for i, chosen in enumerate(map(np.asarray, features)):
        if chosen.ndim != 1 or chosen.size == 0 or chosen.dtype.kind not in "iub":
            raise ValueError(
                f"features must be a list of arrays of column numbers, each with at least one, "
                f"but features[{i}] is {chosen!r:.60}"
            )
        as_long = chosen.dtype != bool and len(chosen) == n_columns
        if as_long and chosen.max() < 2 and len(set(chosen)) < n_columns:
            raise ValueError(f"features[{i}] looks like a mask of 0 and 1; give it as booleans")
        try:
            sets.append(every[chosen])
        except IndexError as error:
            raise ValueError(f"features[{i}] does not fit {n_columns} columns: {error}") from error
        if sets[-1].size == 0:
            raise ValueError(f"features[{i}] is a mask that selects no column")
    if not sets:
        raise ValueError("features must hold at least one set of columns")
    return sets


class Tables(NamedTuple):
    """Tables of one shape, ready to train on.

    Attributes:
        given: ``(tables, n, d)``, as the caller has them.
        values: the same less ``origin (tables, d)``, rounded, and with columns of padding.
        widths: the number of columns that each really has.
        imprecise: whether the rounding has lost too much of each.
    """

    given: np.ndarray
    values: np.ndarray
    origin: np.ndarray
    widths: np.ndarray
    imprecise: np.ndarray

    @staticmethod
    @np.errstate(all="ignore")  # what overflows gets a status
    def of(
        X: np.ndarray, live: np.ndarray | None, widths: np.ndarray, columns: int, centre: bool
    ) -> Tables:
        """Of ``X``, only the ``live`` rows count. Its ``values`` get this many ``columns``."""
        origin = precision.origin_of(X, live) if centre else np.zeros(X.shape[::2])
        centred, dtype = X - origin[:, None] if origin.any() else X, inputs.float_type(X)
        values = padding.padded(centred, (*X.shape[:2], max(columns, X.shape[2])), dtype)
        lost = precision.is_lost(centred, live, dtype)
        return Tables(X, np.ascontiguousarray(values), origin, widths, lost)


class TableStack:
    """An array ``(..., n, d)``, or a list of such arrays that may differ in n. Nothing is copied.

    Attributes:
        shape: the leading axes, of which a list is the first.
        list_axes: for a list, its length and then a 1 for each further leading axis; or None.
        lengths: the number of rows of each table, in that shape.
        as_given: the entries of the list, or the one array, with frames still frames.
    """

    def __init__(self, X: Any, name: str) -> None:
        listed = isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) >= 2
        self.as_given, self._name = list(X) if listed else [X], name
        inputs.check_column_order(self.as_given, name)
        self.parts = [inputs.as_array(part, name) for part in self.as_given]
        first = self.parts[0]
        if first.ndim < 2 or first.shape[-1] == 0:
            raise ValueError(f"{name} must have shape (..., rows, features), not {first.shape}")
        self._inner, self.n_columns = first.shape[:-2], first.shape[-1]
        for i, part in enumerate(self.parts):
            if part.ndim < 2 or (part.shape[:-2], part.shape[-1]) != (self._inner, self.n_columns):
                raise ValueError(
                    f"the entries of {name} may differ only in their rows, but {name}[0] has "
                    f"shape {first.shape} and {name}[{i}] has {part.shape}"
                )
        self.shape = (len(X), *self._inner) if listed else self._inner
        self.list_axes = (len(X), *(1 for _ in self._inner)) if listed else None
        self.lengths = np.reshape([part.shape[-2] for part in self.parts], self.list_axes or ())
        self.dtype = np.result_type(*{part.dtype for part in self.parts})

    def check_lengths(self, n_labels: np.ndarray) -> None:
        """Require a row for each label, at every place of the batch."""
        n_rows = np.broadcast_to(self.lengths, n_labels.shape)
        if (wrong := n_rows != n_labels).any():
            raise ValueError(
                f"y needs one value for each row, but {self._name} has {n_rows[wrong][0]} rows "
                f"and y has {n_labels[wrong][0]}"
            )

    def __getitem__(self, flat: int) -> Any:
        """One table: a view, or a frame."""
        part, within = divmod(flat, math.prod(self._inner))
        if not self._inner:
            return self.as_given[part]
        return self._array(part, within)

    def _array(self, part: int, within: int) -> np.ndarray:
        return np.asarray(self.parts[part])[np.unravel_index(within, self._inner)]

    def read(self, flat: np.ndarray, sets: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """The tables with these numbers, or a set of columns of each; padded with zeros."""
        tables = [self._array(*divmod(number, math.prod(self._inner))) for number in flat.tolist()]
        if sets is not None:
            tables = [table[:, own] for table, own in zip(tables, sets, strict=True)]
        return np.ascontiguousarray(padding.joined([one[None] for one in tables], 0), self.dtype)
