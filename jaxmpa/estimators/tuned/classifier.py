"""A classifier that selects, bags and calibrates its boundaries from one round of inner folds."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from jaxmpa._pairs.scores import finite_scores
from jaxmpa._pairs.votes import class_totals
from jaxmpa._pairs.weights import ClassWeight
from jaxmpa.estimators.base import MovingPoints, Seed
from jaxmpa.estimators.fitting import Table
from jaxmpa.estimators.tuned.candidates import Candidates, spelled_out
from jaxmpa.estimators.tuned.held_out import validated
from jaxmpa.estimators.tuned.inner_folds import inner_folds
from jaxmpa.estimators.tuned.stacking import Evidence, Stack
from jaxmpa.estimators.tuned.views import View
from jaxmpa.model_selection.folds import CV, Folds

_SUREST = 600  # log odds whose exponential is still finite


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
        A number of shuffled stratified folds; None is 5, or 3 from 1,000 rows. Copies of a row,
        and the rows of a group, then share a fold. A training set that lacks a class is given
        that class's rows, which are then not tested.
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
    kept_epoch_ : ndarray of shape (n_candidates, n_pairs, n_splits)
        The epoch that each fit kept; 0 is the untrained start.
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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train, choose and calibrate on the rows whose ``sample_weight`` is not 0.

        The rows of each of the ``groups`` share an inner fold.
        """
        key = self._key()
        with self._fitting(X, y, sample_weight, groups) as (table, labelling):
            raw = View.of(table.X, "raw")  # which refuses what is not finite
            repeats, splits, n_independent = inner_folds(
                self.cv, X, raw[1], labelling, np.random.default_rng(key)
            )
            weight = (
                np.ones(len(table.X)) if table.weight is None else table.weight / table.weight.max()
            )
            if repeats.max() > 1:
                weight = (weight / repeats).repeat(repeats)
                table = Table(
                    table.X.repeat(repeats, 0), table.codes.repeat(repeats), weight, table.n_classes
                )
            params = spelled_out(self.candidates, 2 * len(splits[0][0]) / table.n_classes)
            batches = validated(key, table, params, Folds.of(splits, len(weight)))
            order = np.argsort(np.concatenate([batch.members for batch in batches]))
            scores, rows, sizes = (
                np.vstack([batch.scores for batch in batches])[order],
                *batches[0][-2:],
            )

            is_second = table.codes[rows] == self.pairs_[:, 1].repeat(sizes)
            evidence = Evidence(
                scores, is_second, weight[rows] * n_independent / weight.sum(), sizes
            )
            stack = Stack.of(evidence)
            losses = [Stack.of(evidence._replace(scores=own[None])).loss for own in scores]
            self._groups, self._stack = [batch.saved() for batch in batches], stack._asdict()
            self.cv_results_ = {
                "params": params,
                "log_loss": np.array(losses),
                "share": stack.shares,
            }
            self.best_index_, self.n_splits_ = int(np.argmin(losses)), len(splits)
            self.best_params_ = params[self.best_index_]
            epochs = np.concatenate([np.asarray(batch.fits.kept_epoch) for batch in batches])
            self.kept_epoch_ = epochs.reshape(len(params), -1, len(splits))[order]
        return self

    def _pair_scores(self, X: np.ndarray) -> np.ndarray:
        stack = Stack(**self._stack)
        scores = np.empty((*stack.slopes.shape, len(X)))
        for group in self._groups:
            features, members = View(**group["view"]).show(X), group["members"]
            found = finite_scores(group["boundaries"], np.zeros_like(features[:1]), features)
            scores[members] = found.reshape(len(members), -1, self.n_splits_, len(X)).mean(2)
        # Odds that are even but for round-off must be even to predict_proba and predict alike.
        return stack.log_odds(scores).round(12).clip(-_SUREST, _SUREST)

    def _log_probabilities(self, X: np.ndarray) -> np.ndarray:
        """1 / p is 1 plus the odds of each other class against this one: exact if pairs agree."""
        odds = np.exp(self._pair_scores(X))
        against = class_totals(np.stack([odds, 1 / odds]), self.pairs_, len(self.classes_))
        return log_softmax(-np.log1p(against).T, axis=1)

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
