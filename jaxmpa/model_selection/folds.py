"""A caller's ``cv`` as arrays of row numbers, for a dataset's true labels or for shuffled ones."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
lazy from sklearn.model_selection import StratifiedKFold, check_cv

from jaxmpa._data.dataset import ABSENT, Labelling
from jaxmpa._data.padding import joined

Splits = Iterable[tuple[ArrayLike, ArrayLike]]
"""The training and the test rows of each fold, as row numbers or masks."""


class CrossValidator(Protocol):
    """A splitter in the manner of scikit-learn's."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Splits:
        """The training and the test rows of each fold."""
        ...


CV = int | CrossValidator | Splits | None
"""A number of stratified folds, a splitter, or the folds themselves."""

# scikit-learn's splitters whose folds owe nothing to the labels; and those that deal each class's
# rows out in turn. Any other is asked again for each permutation, which is slower.
_BLIND = {"KFold", "RepeatedKFold", "ShuffleSplit", "TimeSeriesSplit", "PredefinedSplit"}
_BLIND |= {"GroupKFold", "GroupShuffleSplit", "LeaveOneGroupOut", "LeavePGroupsOut"}
_BLIND |= {"LeaveOneOut", "LeavePOut"}
_DEALING = {"StratifiedKFold", "RepeatedStratifiedKFold"}


class Folds(NamedTuple):
    """Training and test row numbers, ``(..., folds, length)``, padded with ``ABSENT``."""

    train: np.ndarray
    test: np.ndarray

    @staticmethod
    def of(splits: Splits, n_rows: int) -> Folds:
        """The folds of one labelling."""
        every = np.arange(n_rows, dtype=np.int32)

        def numbers(rows: ArrayLike) -> np.ndarray:
            try:
                return every[np.asarray(rows)] if np.size(rows) else every[:0]
            except IndexError as error:
                raise ValueError(f"cv must give numbers or masks of rows: {error}") from error

        folds = [Folds(numbers(train), numbers(test)) for train, test in splits]
        if not folds:
            raise ValueError("cv must give at least one fold")
        return Folds.stack(folds)

    @staticmethod
    def stack(parts: Iterable[Folds]) -> Folds:
        """``parts`` along a new first axis. One with fewer folds than the rest gets empty ones."""
        sides = zip(*parts, strict=True)
        return Folds(*(joined([rows[None] for rows in side], ABSENT) for side in sides))


def _complete(folds: Folds) -> Folds:
    if any(side.size == 0 or (side[:, 0] == ABSENT).any() for side in folds):
        raise ValueError("every fold of cv must have training rows and test rows")
    return folds


class Splitter:
    """Gives each labelling the folds that scikit-learn would."""

    def __init__(self, cv: CV) -> None:
        given: Any = 5 if cv is None else cv
        self._cv: Any = (
            StratifiedKFold(int(given)) if isinstance(given, int | np.integer) else check_cv(given)
        )
        kind = type(self._cv)
        self._users_own = not kind.__module__.startswith("sklearn.")
        listed = isinstance(cv, Iterable) and not hasattr(cv, "split")
        self._blind = listed or (not self._users_own and kind.__name__ in _BLIND)
        self._dealing = not self._users_own and kind.__name__ in _DEALING
        self._deals: dict[tuple[int, ...], Folds] = {}

    def folds(self, X: Any, labelling: Labelling) -> Folds:
        """The folds under the true labels."""
        if self._dealing:
            return Folds(*(side[0] for side in self._dealt(labelling.strata[None], labelling)))
        return _complete(self.unchecked(X, labelling))

    def shuffled(self, X: Any, labelling: Labelling, sources: np.ndarray, truth: Folds) -> Folds:
        """The folds when each row takes the label of the row in ``sources (r, n)``."""
        if self._blind:
            return Folds(*(np.broadcast_to(side, (len(sources), *side.shape)) for side in truth))
        if self._dealing:
            return self._dealt(labelling.strata[sources], labelling)
        labels = np.asarray(labelling.y) if self._users_own else labelling.strata
        unmoved = (sources == np.arange(len(labels))).all(1)  # a random splitter would not repeat
        return Folds.stack(
            truth if same else _complete(self.unchecked(X, labelling, labels[source]))
            for source, same in zip(sources, unmoved, strict=True)
        )

    def unchecked(self, X: Any, labelling: Labelling, y: Any = None) -> Folds:
        """The folds for ``y``, or for the true labels. Some may be empty."""
        own = self._users_own
        y = (labelling.y if own else labelling.strata) if y is None else y
        groups = labelling.groups if own else labelling.group_codes
        return Folds.of(self._cv.split(X, y, groups), len(y))

    def _dealt(self, strata: np.ndarray, labelling: Labelling) -> Folds:
        """Stratified folds for each row of ``strata (r, n)``, from few calls of the splitter.

        With the classes in the order in which they first appear, a row's fold depends only on
        the sizes of the classes and on its rank in its own. So the rows are put in that order,
        and all labellings with the same sizes share one deal.
        """
        holds = strata[:, None] == np.arange(strata.max() + 1, dtype=strata.dtype)[:, None]
        first_rows = holds.argmax(-1)
        ranks = first_rows.argsort().argsort().astype(strata.dtype)
        order = np.full((len(strata), strata.shape[1] + 1), ABSENT, np.int32)  # ABSENT stays so
        order[:, :-1] = np.take_along_axis(ranks, strata, 1).argsort(stable=True)
        alike: dict[tuple[int, ...], list[int]] = {}
        counts = np.take_along_axis(holds.sum(-1), first_rows.argsort(), 1)
        for i, sizes in enumerate(counts.tolist()):
            alike.setdefault(tuple(sizes), []).append(i)
        for sizes in alike:
            if sizes not in self._deals:
                y = np.repeat(np.arange(len(sizes)), sizes)
                self._deals[sizes] = _complete(self.unchecked(y[:, None], labelling, y))
        sides = []
        for deals in Folds.stack(self._deals[sizes] for sizes in alike):
            rows = np.empty((len(strata), *deals.shape[1:]), np.int32)
            for deal, members in zip(deals, alike.values(), strict=True):
                rows[members] = order[members].take(deal, axis=1)
            rows.view(np.uint32).sort()  # unsigned, so that ABSENT comes last
            sides.append(rows)
        return Folds(*sides)
