"""Cross-validation and permutation tests, with every fold a problem of one batch."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa._backend import calls
from jaxmpa._batch.batch import Batch, Indices, Options, pick
from jaxmpa._fit.inputs import cast
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.program import solve_batch
from jaxmpa._fit.training import DEFAULT
from jaxmpa.config import Config
from jaxmpa.model_selection.folds import Folds, Permutations
from jaxmpa.model_selection.metrics import METRICS
from jaxmpa.prediction import score_rows
from jaxmpa.status import FitWarning, Status, raise_on_failure, warn_on_failure


class PermutationTest(NamedTuple):
    """The mean score over the folds, the same for each permutation, and the p-value."""

    score: Array
    permutation_scores: Array
    pvalue: Array


class _Chunk(NamedTuple):
    training: Problem
    X_test: Any
    positive: Any
    negative: Any


def _fit_and_score(
    chunk: _Chunk, schedule: Array | None, *, scoring: str, engine: str, platform: str
) -> tuple[Array, Array]:
    fits = solve_batch(chunk.training, schedule, engine=engine, platform=platform)
    scores = jax.vmap(score_rows)(fits.boundary, chunk.X_test)
    unscored = (fits.status == 0) & jnp.isnan(scores).any(1)
    status = jnp.where(unscored, jnp.int8(Status.NOT_FINITE), fits.status)
    metric = jax.vmap(METRICS[scoring])(scores, chunk.positive, chunk.negative)
    return jnp.where(status == 0, metric, jnp.nan), status


_program = calls.program(_fit_and_score, wait=False)


def _codes(values: Any, name: str) -> np.ndarray:
    values = np.asarray(values)
    if values.ndim != 1:
        raise ValueError(f"{name} must have shape (rows,), not {values.shape}")
    try:
        if (values != values).any():
            raise ValueError(f"{name} contains NaN")
        return np.unique(values, return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"{name} has missing values or mixed types: {error}") from error


class _Study:
    """A batch of datasets and settings, the folds of their rows, and a metric."""

    def __init__(
        self, key: Array, X: Any, y: Any, config: Config, cv: Any, groups: Any, scoring: str
    ) -> None:
        from sklearn.model_selection import check_cv  # slow to import

        if scoring not in METRICS:
            raise ValueError(f"scoring must be one of {tuple(METRICS)}, not {scoring!r}")
        codes = _codes(y, "y")
        if (n_classes := codes.max(initial=-1) + 1) != 2:
            raise ValueError(f"y must hold two classes, not {n_classes}")
        self.y, self.scoring = codes == 1, scoring
        self.groups = None if groups is None else _codes(groups, "groups")
        if self.groups is not None and len(self.groups) != len(codes):
            raise ValueError(f"groups has {len(self.groups)} rows but y has {len(codes)}")
        problem = Problem.of(key, X, self.y, None, None, config)
        self.splitter = check_cv(cv, codes, classifier=True)
        self.folds = Folds.of(self.splitter, self.y, self.groups)
        problem = problem._replace(config=problem.config.replace(history=None))
        self.batch = Batch.of(problem, self.folds.train.shape[1])

    def _pack(self, dataset: np.ndarray, folds: Folds, labels: np.ndarray) -> _Chunk:
        """One fold for each problem. Its test rows are kept apart, so nothing can leak."""
        X, shape = self.batch.problem.X, self.batch.shape
        settings = self.batch._replace(problem=self.batch.problem._replace(X=None, y=None))
        training = Problem.narrowed(
            settings.load(dataset)._replace(
                X=pick(X, 2, shape, dataset, folds.train),
                y=np.take_along_axis(labels, folds.train, 1),
                sample_weight=None if self.folds.train_weight.all() else folds.train_weight,
            )
        )
        X_test = cast(pick(X, 2, shape, dataset, folds.test))
        positive = np.take_along_axis(labels, folds.test, 1)
        return _Chunk(training, X_test, positive & folds.test_weight, ~positive & folds.test_weight)

    def scores(
        self,
        repeats: tuple[int, ...],
        relabel: Callable[[np.ndarray, Folds], tuple[Folds, np.ndarray]],
        options: Options,
    ) -> Array:
        """Scores ``(*batch, *repeats, folds)``; ``relabel`` gives a repeat's folds and labels."""
        n_folds, n_repeats = len(self.folds.train), int(np.prod(repeats))
        n_datasets = int(np.prod(self.batch.shape))

        def load(flat: Indices) -> _Chunk:
            dataset, repeat, fold = np.unravel_index(flat, (n_datasets, n_repeats, n_folds))
            return self._pack(dataset, *relabel(repeat, Folds(*(a[fold] for a in self.folds))))

        program = functools.partial(_program, scoring=self.scoring)
        shape = (*self.batch.shape, *repeats, n_folds)
        scores, status = self.batch.run(program, load, shape, options)
        if np.asarray(status).all():
            raise_on_failure(status)
        warn_on_failure(status, stacklevel=4)
        if (np.isnan(scores) & (np.asarray(status) == 0)).any():
            message = f"{self.scoring} is undefined, and NaN, where a test fold has only one class"
            warnings.warn(message, FitWarning, stacklevel=3)
        return scores


def cross_val_score(
    key: Array,
    X: Any,
    y: Any,
    config: Config = DEFAULT,
    *,
    cv: Any = 5,
    groups: Any = None,
    scoring: str = "accuracy",
    **options: Unpack[Options],
) -> Array:
    """The test score of each fold: ``(..., folds)``.

    Each is the score of ``fit(key, X[train], y[train], config)`` on its test rows.

    Args:
        key: a JAX random key.
        X: ``(..., n, d)``. Its leading axes broadcast with those of ``key`` and ``config``.
        y: two labels of any type, ``(n,)``.
        config: the settings.
        cv: a number of stratified folds, a scikit-learn splitter, or (train, test) index pairs.
        groups: a group for each row, passed to the splitter.
        scoring: "accuracy", "balanced_accuracy" or "roc_auc".
        options: as in :func:`fit_batch`.

    A fold that fails scores NaN, with one warning for all of them. If every fold fails, a
    ValueError names the cause.
    """
    study = _Study(key, X, y, config, cv, groups, scoring)

    def unchanged(repeat: np.ndarray, folds: Folds) -> tuple[Folds, np.ndarray]:
        return folds, study.y[None]

    return study.scores((), unchanged, options)


def permutation_test_score(
    key: Array,
    X: Any,
    y: Any,
    config: Config = DEFAULT,
    *,
    cv: Any = 5,
    groups: Any = None,
    scoring: str = "accuracy",
    n_permutations: int = 100,
    **options: Unpack[Options],
) -> PermutationTest:
    """Test whether the cross-validated score beats chance, as scikit-learn's function does.

    Returns ``(score (...), permutation_scores (..., n_permutations), pvalue (...))``, where the
    p-value is (1 + the permutations that score at least as well) / (1 + ``n_permutations``).
    Labels are permuted within ``groups``, and stratified folds stay stratified. Every dataset of
    a batch gets the same permutations. The other arguments are those of :func:`cross_val_score`.
    """
    if not isinstance(n_permutations, int | np.integer) or n_permutations < 1:
        raise ValueError(f"n_permutations must be a positive integer, not {n_permutations!r}")
    with warnings.catch_warnings():  # here groups have a use even if the splitter has none for them
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        study = _Study(key, X, y, config, cv, groups, scoring)
        seeds = np.asarray(study.batch.problem.seed)
        within = np.zeros(len(study.y), int) if study.groups is None else study.groups
        shuffles = Permutations(study.y, within, seeds.reshape(-1, seeds.shape[-1])[0].tolist())
        trials = [Folds.of(study.splitter, y, study.groups) for y in shuffles.labels(1, 4)]
    stratified = any(not np.array_equal(folds.test, study.folds.test) for folds in trials)

    def permuted(repeat: np.ndarray, folds: Folds) -> tuple[Folds, np.ndarray]:
        labels, which = shuffles.labels(repeat.min(), repeat.max() + 1), repeat - repeat.min()
        if stratified:
            places = shuffles.follow(labels)
            train, test = (places[which[:, None], rows] for rows in (folds.train, folds.test))
            folds = folds._replace(train=train, test=test)
        return folds, labels[which]

    means = np.asarray(study.scores((1 + n_permutations,), permuted, options), float).mean(-1)
    score, null = means[..., 0], means[..., 1:]
    # Equal scores summed in another order differ in the last place, and must count as ties.
    pvalue = (1 + (null >= score[..., None] - 1e-7).sum(-1)) / (1 + n_permutations)
    pvalue = np.where(np.isnan(means).any(-1), np.nan, pvalue)
    return PermutationTest(*jax.device_put((score, null, pvalue)))
