"""Cross-validation and permutation tests, with every fold a problem of one batch."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Unpack

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmpa._batch import processes
from jaxmpa._batch.planning import Options
from jaxmpa._data import inputs
from jaxmpa._data.dataset import ABSENT, Dataset
from jaxmpa._pairs import votes
from jaxmpa._pairs.samples import class_pairs
from jaxmpa._pairs.store import FitStore
from jaxmpa._pairs.training import Jobs, Trained
from jaxmpa._pairs.weights import ClassWeight
from jaxmpa.config import Config
from jaxmpa.model_selection.folds import CV
from jaxmpa.model_selection.permutations import PermutationTest, pvalue
from jaxmpa.model_selection.scoring import Metrics, Scoring, Tally, mean_of_defined
from jaxmpa.model_selection.study import Study
from jaxmpa.result import Fit
from jaxmpa.status import FitWarning, Status, raise_on_failure, warn_on_failure
from jaxmpa.training import DEFAULT

Batched = ArrayLike | Sequence[ArrayLike]
"""An array with any leading axes, or a list with an entry for each dataset."""


def _report(status: np.ndarray, real: np.ndarray, stacklevel: int) -> None:
    """Warn once of the folds that failed, or raise if all the ``real`` ones did."""
    if ((status != 0) | ~real).all():
        raise_on_failure(status)
    warn_on_failure(status, stacklevel + 2)


def _score(study: Study, scoring: Scoring, numbers: range, total: int) -> tuple[np.ndarray, ...]:
    """The scores ``(numbers, tables, [pairs], metrics, folds)`` and statuses of cross-validations.

    Those of permutations have just one fold, which holds the mean.
    """
    n_pairs, permuted = math.comb(len(study.data.classes), 2), numbers.start > 0
    shape = study.n_tables, *[n_pairs] * scoring.pairwise
    n_folds = 1 if permuted else study.sampler.truth.n_folds
    dtype = jax.dtypes.canonicalize_dtype(float)
    share = processes.own_share(len(numbers), study.sample)
    mine = numbers[share.start : share.stop]
    scores = np.empty((len(mine), *shape, len(scoring.metrics), n_folds), dtype)
    status = np.zeros((len(mine), *shape, n_folds), np.int8)

    def receive(run: range, jobs: Jobs, results: Iterable[Trained]) -> None:
        found = (a.reshape(len(run), -1, *a.shape[1:]) for a in scoring.of(jobs, results))
        values, failed = (np.moveaxis(array, 1, -1) for array in found)
        own = slice(run.start - mine.start, run.stop - mine.start)
        scores[own] = mean_of_defined(values)[..., None] if permuted else values
        status[own] = 0 if permuted else failed

    study.train(mine, receive, scoring.rows, total)
    return processes.gathered((scores, status), len(numbers))


def _true_scores(study: Study, scoring: Scoring, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores ``(..., metrics, folds)`` of the true labels; and which are NaN in a real fold."""
    scores, status = _score(study, scoring, range(study.size), total)
    real = np.expand_dims(study.real_folds, tuple(range(1, status.ndim - 1)))
    scores, status, real = map(
        study.arranged, (scores, status, np.broadcast_to(real, status.shape))
    )
    _report(status, real, stacklevel=3)
    missing = np.isnan(scores) & real[..., None, :]
    for i, name in enumerate(scoring.metrics):
        if (missing[..., i, :] & (status == 0)).any():
            message = f"{name} is undefined, and NaN, where a test fold lacks a class"
            warnings.warn(message, FitWarning, stacklevel=3)
    return scores, missing


def _by_metric(scoring: Scoring, results: list[Any]) -> Any:
    return dict(zip(scoring.metrics, results, strict=True)) if scoring.several else results[0]


def cross_val_score(
    key: Array,
    X: Batched,
    y: Batched,
    config: Config = DEFAULT,
    *,
    cv: CV = 5,
    groups: Batched | None = None,
    scoring: Metrics = "accuracy",
    sample_weight: Batched | None = None,
    class_weight: ClassWeight = None,
    features: Sequence[ArrayLike] | None = None,
    X_test: Batched | None = None,
    pairwise: bool = False,
    **options: Unpack[Options],
) -> Any:
    """The test score of each fold: ``(..., [column sets], [pairs], folds)``.

    Each is the score, on its test rows, of an :class:`MPAClassifier` trained on its training rows.
    The leading axes of the key, the data and the numeric settings broadcast as in
    :func:`fit_batch`.

    Args:
        key: a JAX random key.
        X: ``(..., n, d)``, or a list of such arrays that may differ in n.
        y: labels of any type and number, ``(..., n)``, or a list with a vector for each entry of X.
        config: the settings.
        cv: a number of stratified folds, a scikit-learn splitter, or (train, test) index pairs.
            Each vector of labels gets its own folds; any that it has fewer than another are NaN.
        groups: a group for each row, for the splitter; shaped like ``y``.
        scoring: "accuracy", "balanced_accuracy", "roc_auc" or "average_precision"; with more
            classes, the last two are means over the pairs. Or a function of a fold's labels and
            its ``decision_function``, which is also given any ``sample_weight``. A list or dict
            of metrics gives a dict of results.
        sample_weight: a weight for each row, in training and in the score; shaped like ``y``.
        class_weight: a dict or "balanced", worked out within each training fold.
        features: a list of arrays of column numbers, of any lengths. Each is a study of its own.
        X_test: other data with the same rows, on which each fold's test rows are scored. It
            broadcasts against the batch, and an axis that only it has costs no training.
        pairwise: score each pair of classes on its own rows, in the order of
            ``itertools.combinations(np.unique(y), 2)``.
        options: as in :func:`fit_batch`.

    A fold that fails scores NaN, with one warning for all of them. If every fold fails, a
    ValueError names the cause.
    """
    data = Dataset(X, y, groups, sample_weight)
    metrics = Scoring(scoring, pairwise, data)
    study = Study(key, data, config, cv, class_weight, features, X_test, options)
    scores = np.moveaxis(_true_scores(study, metrics, study.size)[0], -2, 0)
    return _by_metric(metrics, study.batch.on_device(list(scores)))


def permutation_test_score(
    key: Array,
    X: Batched,
    y: Batched,
    config: Config = DEFAULT,
    *,
    cv: CV = 5,
    groups: Batched | None = None,
    scoring: Metrics = "accuracy",
    n_permutations: int = 100,
    sample_weight: Batched | None = None,
    class_weight: ClassWeight = None,
    features: Sequence[ArrayLike] | None = None,
    X_test: Batched | None = None,
    pairwise: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Test whether the cross-validated score beats chance, as scikit-learn's function does.

    Returns ``(score, permutation_scores, pvalue)``, which also has a ``corrected_pvalue`` for the
    whole batch. The other arguments are those of :func:`cross_val_score`.

    A larger score must be a better one, so negate a loss.

    Labels are permuted within ``groups``. If every group has one label, whole groups exchange
    theirs. Each permutation gets the folds that ``cv`` gives its labels, and scores the mean of
    those that have a score. Datasets with the same rows and groups get the same permutations.
    """
    if not isinstance(n_permutations, int | np.integer) or n_permutations < 1:
        raise ValueError(f"n_permutations must be a positive integer, not {n_permutations!r}")
    data = Dataset(X, y, groups, sample_weight)
    metrics = Scoring(scoring, pairwise, data)
    with warnings.catch_warnings():  # here groups have a use even if the splitter has none for them
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        study = Study(key, data, config, cv, class_weight, features, X_test, options)
        total = (1 + int(n_permutations)) * study.size
        scores, missing = _true_scores(study, metrics, total)
        null = _score(study, metrics, range(study.size, total), total)[0][..., 0]
    score = np.where(missing.any(-1), np.nan, mean_of_defined(scores))
    null = study.arranged(np.moveaxis(null.reshape(n_permutations, -1, *null.shape[1:]), 0, -1))
    each = zip(np.moveaxis(score, -1, 0), np.moveaxis(null, -2, 0), strict=True)
    tests = [PermutationTest._make(map(np.asarray, (*both, pvalue(*both)))) for both in each]
    return _by_metric(metrics, study.batch.on_device(tests))


def cross_val_predict(
    key: Array,
    X: Batched,
    y: Batched,
    config: Config = DEFAULT,
    *,
    cv: CV = 5,
    groups: Batched | None = None,
    method: Literal["predict", "decision_function"] = "predict",
    sample_weight: Batched | None = None,
    class_weight: ClassWeight = None,
    features: Sequence[ArrayLike] | None = None,
    X_test: Batched | None = None,
    **options: Unpack[Options],
) -> np.ndarray | list[np.ndarray]:
    """What ``method`` of an :class:`MPAClassifier` gives each row, from the fold that tests it.

    The result is ``(..., [column sets], n)``, and "decision_function" adds an axis of classes if
    there are more than two. Datasets with different numbers of rows give a list. ``cv`` must test
    each row once. The other arguments are those of :func:`cross_val_score`.

    A fold that fails gives NaN scores and a warning; "predict" raises a ValueError instead.
    """
    if method not in ("predict", "decision_function"):
        raise ValueError(f"method must be 'predict' or 'decision_function', not {method!r}")
    data = Dataset(X, y, groups, sample_weight)
    study = Study(key, data, config, cv, class_weight, features, X_test, options)
    study.sampler.check_partition()
    shape, n_folds = (study.size, study.n_tables), study.sampler.truth.n_folds
    by_class = (len(data.classes),) if method != "predict" and len(data.classes) > 2 else ()
    dtype = data.classes.dtype if method == "predict" else inputs.float_type(data.tables)
    results = np.empty((*shape, study.lengths.max(), *by_class), dtype)
    status = np.zeros((*shape, n_folds), np.int8)

    def receive(run: range, jobs: Jobs, trained: Iterable[Trained]) -> None:
        tally = Tally(jobs, decide=True)
        for some in trained:
            tally.add(some)
        job, place = np.nonzero(tally.test.rows != ABSENT)
        found, failed = tally.decisions[job, :, :, place], tally.worst_status
        found[failed[job] != 0] = np.nan
        if method == "predict":
            raise_on_failure(failed.max(), "cannot predict, for a fold failed: ")
            if np.isnan(found).any():
                raise ValueError("cannot predict: X contains NaN or infinity")
            found = data.classes[votes.winners(found[..., None])]
        rows = run.start + job // n_folds, slice(None), tally.test.rows[job, place]
        results[rows] = found if by_class else found[..., 0]
        status[run.start : run.stop] = failed.reshape(-1, n_folds, study.n_tables).mT

    study.train(range(study.size), receive, "all", study.size)
    real = np.broadcast_to(study.real_folds[:, None], status.shape)
    _report(study.arranged(status), study.arranged(real), stacklevel=2)
    results = study.arranged(results)
    if study.lengths.min() == study.lengths.max():
        return results
    axis, rest = len(study.shape) - len(data.tables.shape), (slice(None),) * len(by_class)
    parts = zip(np.moveaxis(results, axis, 0), data.tables.lengths.flat, strict=True)
    return [part[..., :n, *rest] for part, n in parts]


def cross_val_fit(
    key: Array,
    X: Batched,
    y: Batched,
    config: Config = DEFAULT,
    *,
    cv: CV = 5,
    groups: Batched | None = None,
    sample_weight: Batched | None = None,
    class_weight: ClassWeight = None,
    features: Sequence[ArrayLike] | None = None,
    **options: Unpack[Options],
) -> Fit:
    """The fit of each fold: a batch of shape ``(..., [column sets], [pairs], folds)``.

    The axis of pairs is there if there are more than two classes. Each fit's ``classes`` are its
    pair's labels or, if JAX cannot hold those, their ranks in ``np.unique(y)``. A column set's
    fit has the features of that set, and then zeros up to the widest. No history is kept. The
    arguments are those of :func:`cross_val_score`.
    """
    data = Dataset(X, y, groups, sample_weight)
    study = Study(key, data, config, cv, class_weight, features, None, options)
    couples, n_folds = class_pairs(len(data.classes)), study.sampler.truth.n_folds
    store = FitStore((study.size, len(couples), n_folds))

    def receive(run: range, jobs: Jobs, results: Iterable[Trained]) -> None:
        for job, pair, fits, _, _ in results:
            if config.is_built_in:
                n = jobs.train.pair_sizes[jobs.sample[job], pair]
                d = jobs.tables.widths[jobs.table[job]]
                fits = dataclasses.replace(fits, boundary=fits.boundary.cropped(n.max(), d.max()))
            store.put((run.start + job // n_folds, pair, job % n_folds), fits)

    study.train(range(study.size), receive, None, study.size)
    fits = store.result()
    real = np.broadcast_to(study.real_folds[:, None], fits.shape)
    labels = np.broadcast_to(_as_held_by_jax(data.classes)[couples][:, None], (*fits.shape, 2))
    status = np.where(real, fits.status, np.int8(Status.NO_ROWS))
    fits = dataclasses.replace(fits, classes=labels, status=status)
    fits, real = jax.tree.map(
        lambda a: study.arranged(a if len(couples) == 1 else a[:, None]), (fits, real)
    )
    _report(fits.status * real, real, stacklevel=2)
    return study.batch.on_device(fits)


def _as_held_by_jax(classes: np.ndarray) -> Any:
    """``classes`` if JAX has a dtype for them, and otherwise their ranks."""
    narrowed = inputs.narrowed_exactly(classes) if classes.dtype.kind in "biuf" else None
    return np.arange(len(classes)) if narrowed is None else narrowed
