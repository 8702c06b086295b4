"""What the estimators share: checked input, prediction from the pairs' scores, and pickling."""

import contextlib
import dataclasses
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxmpa import _migration
from jaxmpa._data import inputs
from jaxmpa._data.dataset import ABSENT, Dataset, Labelling
from jaxmpa._pairs import votes
from jaxmpa._pairs.samples import class_pairs
from jaxmpa._pairs.weights import ClassWeight, with_class_weight
from jaxmpa.config import FIELDS
from jaxmpa.estimators.fitting import Table

Auto = Literal["auto"]
Seed = int | np.random.RandomState | None

_FLOATS: Any = [np.float64, np.float32]
_BLOCK_NUMBERS = 1 << 21  # scores of pairs, or cells of a sparse table made dense, held at once


class MovingPoints(ClassifierMixin, BaseEstimator):
    """A subclass trains pairs of classes and gives their scores. It keeps only plain data."""

    class_weight: ClassWeight
    random_state: Seed
    n_features_in_: int
    _is_linear: ClassVar[bool] = False  # if so, it scores sparse rows and notices NaN itself

    def _pair_scores(self, X: Any) -> np.ndarray:
        """``(pairs, rows)``, positive for each pair's second class."""
        raise NotImplementedError

    def _features(self, X: Any, reset: bool, check_finite: bool) -> Any:
        if isinstance(X, np.ma.MaskedArray):
            return self._features(inputs.as_array(X, "X"), reset, check_finite)
        ready = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype in _FLOATS
        checks: Any = {"dtype": _FLOATS, "ensure_all_finite": check_finite, "accept_sparse": "csr"}
        skip = ready and not check_finite  # then there is nothing to convert
        return validate_data(self, reset=reset, skip_check_array=skip, **checks | {"X": X})

    @contextlib.contextmanager
    def _fitting(
        self, X: Any, y: Any, sample_weight: Any, groups: Any = None
    ) -> Iterator[tuple[Table, Labelling]]:
        """The rows whose weight is not 0, weighted by class too. An error undoes every change."""
        before = dict(vars(self))
        try:
            if y is None:
                name = type(self).__name__
                raise ValueError(f"{name} requires y to be passed, but the target y is None")
            X = self._features(X, reset=True, check_finite=False)
            y = y if isinstance(y, np.ma.MaskedArray) else np.asarray(y)
            y = y if y.ndim == 1 else np.ma.array(column_or_1d(y, warn=True), mask=np.ma.getmask(y))
            weight = (
                None if sample_weight is None else inputs.as_array(sample_weight, "sample_weight")
            )
            for name, vector in (("sample_weight", weight), ("groups", groups)):
                if vector is not None and np.ndim(vector) != 1:
                    raise ValueError(f"{name} must have shape (rows,), not {np.shape(vector)}")
            inputs.check_size(
                X.shape[0] if weight is None else int(np.count_nonzero(weight)) or 1, X.shape[1]
            )
            X = X.toarray() if issparse(X) else np.asarray(X)
            data = Dataset(X, y, groups, weight)
            (labelling,), self.classes_ = data.labellings, data.classes
            if y.dtype.kind not in "biuSU":
                check_classification_targets(self.classes_.repeat(3))  # as few, they draw a warning
            codes, weight, live = labelling.codes, labelling.weight, labelling.codes != ABSENT
            if weight is not None and not live.all():
                X, codes, weight = X[live], codes[live], weight[live]
            table = Table(X, codes, weight, len(self.classes_))
            weighted = with_class_weight(table.samples(), self.class_weight, self.classes_).weight
            self.pairs_ = class_pairs(table.n_classes).copy()
            yield table._replace(weight=None if weighted is None else weighted[0]), labelling
        except BaseException:
            self.__dict__ = before
            raise

    def _key(self) -> Any:
        """The words of ``jax.random.key(random_state)``, which take no device to make."""
        seed = self.random_state
        if not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32):
            seed = check_random_state(seed).randint(2**31)
        return np.array([0, seed], np.uint32)

    def _by_blocks(self, function: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
        """``function`` of the checked rows, a block at a time, since pairs can be many."""
        check_is_fitted(self, "classes_")
        X = self._features(X, reset=False, check_finite=not self._is_linear)
        densify, (n, d) = issparse(X) and not self._is_linear, X.shape
        step = max(_BLOCK_NUMBERS // max(math.comb(len(self.classes_), 2), densify * d), 1)
        blocks = (X[i : i + step] if step < n else X for i in range(0, n, step))
        return np.concatenate([function(rows.toarray() if densify else rows) for rows in blocks])

    def _decisions(self, X: Any) -> np.ndarray:
        scores, k = self._pair_scores(X), len(self.classes_)
        if k == 2:
            return scores[0]
        if not hasattr(self, "pairs_"):  # one that 0.1 pickled holds a boundary for each class
            return scores.T
        return votes.class_totals(votes.votes(scores, k), self.pairs_, k).T

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores: ``(n,)``, positive for ``classes_[1]``; with more classes, ``(n, classes)``.

        A class's score is then the number of its pairs that it wins, plus a fraction for ties.
        """
        return self._by_blocks(self._decisions, X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The label of each row."""
        scores = self.decision_function(X)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "jaxmpa_format": _migration.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migration.current(state))


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class Configured(MovingPoints):
    """An estimator whose parameters are fields of :class:`Config`; "auto" leaves one as it is."""

    learning_rate: float | Auto = "auto"
    max_epochs: int | Auto = "auto"
    margin: float | Auto = "auto"
    patience: int | Auto | None = "auto"
    schedule: str | Callable[[Any], Any] = "auto"
    shrinkage: float | Auto | None = "auto"
    saturation: float | Auto | None = "auto"
    step_cap: float | Auto | None = "auto"
    step_budget: float | Auto | None = "auto"
    max_visits: int | Auto | None = "auto"
    frame: str = "auto"
    start: str = "auto"
    shuffle: bool | Auto = "auto"
    keep: str = "auto"
    class_weight: ClassWeight = None
    random_state: Seed = 0

    def _settings(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in FIELDS if hasattr(self, name)}
        found = {k: v for k, v in found.items() if not (isinstance(v, str) and v == "auto")}
        for name, value in found.items():
            if isinstance(value, list | tuple) or getattr(value, "ndim", 0):
                raise ValueError(f"{name} must be one value, not {value!r}; try GridSearchCV")
        return found
