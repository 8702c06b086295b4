"""A classifier that selects, bags and calibrates its boundaries from one round of inner folds."""

import numbers
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from jaxmpa.estimators import MovingPoints, Seed
from jaxmpa.model_selection.candidates import Candidates, batched, spelled_out
from jaxmpa.model_selection.folds import CV
from jaxmpa.model_selection.inner_folds import (
    Split,
    live_splits,
    stratified_splits,
    with_every_class,
)
from jaxmpa.model_selection.one_vs_one import TrainingSet, boundary_scores, cross_validate_pairs
from jaxmpa.model_selection.pairs import class_pairs, class_totals
from jaxmpa.model_selection.stacking import Evidence, Stack
from jaxmpa.model_selection.views import View
from jaxmpa.model_selection.weights import ClassWeight
from jaxmpa.result import Fit

_SUREST = 600  # log odds whose exponential is still finite


class _Group(NamedTuple):
    """Candidates that differ only in numbers, and their fits ``(candidates, pairs, folds)``."""

    members: list[int]
    view: View
    fits: Fit

    def scores(self, X: np.ndarray) -> np.ndarray:
        """The mean over the folds: ``(candidates, pairs, rows)``."""
        features = self.view.show(X)
        return boundary_scores(self.fits, features, np.zeros_like(features[0])).mean(2)


class MPAClassifierCV(MovingPoints):
    """Moving points that tune themselves, and give probabilities. No feature needs scaling.

    Each candidate is trained on every inner fold of every pair of classes. The held-out rows then
    decide how much each candidate counts for each pair, and what odds its scores stand for. To
    predict, the folds' boundaries are averaged. None of this is in the paper.

    Parameters
    ----------
    candidates : {"auto", "planes"} or list of dict or Config, default="auto"
        "planes" is a plane on the raw features and one on their ranks; "auto" adds an oriented
        curve on each. A dict holds fields of :class:`Config`, and "features": "raw" or "ranks".
        A list as a value stands for a candidate with each of its entries.
    cv : int, splitter, iterable of splits or None, default=None
        A number of shuffled stratified folds; None is 5, or 3 from 1,000 rows. A training set
        that lacks a class is given that class's rows.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weights of each class's rows, and so moves the probabilities too.
    random_state : int, RandomState or None, default=0
        Decides the folds and the order of the rows in training.

    Attributes
    ----------
    cv_results_ : dict
        For each candidate: its "params"; its out-of-fold "log_loss" on its own, over the rows of
        all pairs; and its "share" in the predictions, as a mean over the pairs.
    best_index_, best_params_
        The candidate with the least out-of-fold loss, and its parameters.
    n_splits_ : int
        The number of folds.
    classes_, pairs_, n_features_in_, feature_names_in_
        As in :class:`MPAClassifier`.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [7.0], [8.0], [9.0]], list("aaabbb")
    >>> MPAClassifierCV("planes").fit(X, y).predict_proba([[0.0], [9.0]]).round(1).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    def __init__(
        self,
        candidates: Candidates = "auto",
        *,
        cv: CV = None,
        class_weight: ClassWeight = None,
        random_state: Seed = 0,
    ) -> None:
        self.candidates: Candidates = candidates
        self.cv = cv
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train, choose and calibrate on the rows whose ``sample_weight`` is not 0."""
        data, key = self._training_set(X, y, sample_weight), self._key()
        if self.cv is None or isinstance(self.cv, numbers.Integral):
            splits = stratified_splits(data.codes, self.cv, np.random.default_rng(key))
        else:
            splits = live_splits(self.cv, X, y, sample_weight)
        splits = with_every_class(splits, data.codes)
        params = spelled_out(self.candidates, 2 * len(splits[0][0]) / len(data.classes))
        self._groups, evidence = _cross_validate(key, data, params, splits)
        self._stack = Stack.of(evidence)

        losses = [Stack.of(evidence._replace(scores=own[None])).loss for own in evidence.scores]
        shares = self._stack.shares
        self.cv_results_ = {"params": params, "log_loss": np.array(losses), "share": shares}
        self.best_index_ = int(np.argmin(losses))
        self.best_params_, self.n_splits_ = params[self.best_index_], len(splits)
        self.classes_, self.pairs_ = data.classes, class_pairs(len(data.classes))
        return self

    def _pair_scores(self, X: np.ndarray) -> np.ndarray:
        scores = np.empty((*self._stack.slopes.shape, len(X)))
        for group in self._groups:
            scores[group.members] = group.scores(X)
        # Odds that are even but for round-off must be even to predict_proba and predict alike.
        return self._stack.log_odds(scores).round(12).clip(-_SUREST, _SUREST)

    def _log_probabilities(self, X: np.ndarray) -> np.ndarray:
        """1 / p is 1 plus the odds of each other class against this one: exact if pairs agree."""
        odds = np.exp(self._pair_scores(X))
        return log_softmax(-np.log1p(class_totals(odds, 1 / odds)).T, axis=1)

    def _decisions(self, X: np.ndarray) -> np.ndarray:
        return self._pair_scores(X)[0] if len(self.classes_) == 2 else self._log_probabilities(X)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log odds of ``classes_[1]``; or, with more classes, :meth:`predict_log_proba`."""
        return super().decision_function(X)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of :meth:`predict_proba`, which is always finite."""
        return self._by_blocks(self._log_probabilities, X)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class for each row: ``(n, classes)``."""
        return np.exp(self.predict_log_proba(X))


def _cross_validate(
    key: np.ndarray, data: TrainingSet, params: list[dict[str, Any]], splits: list[Split]
) -> tuple[list[_Group], Evidence]:
    """Train the candidates, with one batch for those that differ only in numbers."""
    groups, scores, rows = [], {}, []
    for features, batches in batched(params).items():
        view, seen = View.of(data, features)
        for members, config in batches:
            fits, held_out = cross_validate_pairs(key, seen, config, splits)
            groups.append(_Group(members, view, fits))
            scores |= zip(members, np.hstack([pair.scores for pair in held_out]), strict=True)
            rows = [pair.rows for pair in held_out]
    sizes, rows = np.array([len(own) for own in rows]), np.concatenate(rows)
    is_second = data.codes[rows] == class_pairs(len(data.classes))[:, 1].repeat(sizes)
    weight = data.weight / data.weight.max()
    stacked = np.array([scores[i] for i in range(len(params))], float)
    return groups, Evidence(stacked, is_second, weight[rows] / weight.mean(), sizes)
