"""A cross-validation study: every dataset, setting, column set, permutation and fold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmpa._batch.batch import Batch, Options, broadcast_axes
from jaxmpa._batch.progress import progress_bar
from jaxmpa._fit import inputs
from jaxmpa._fit.padding import Shapes, join_padded, ladder
from jaxmpa._fit.problem import Problem
from jaxmpa.config import Config, altered
from jaxmpa.model_selection import labels
from jaxmpa.model_selection.folds import CV, Splitter
from jaxmpa.model_selection.labels import Labelling
from jaxmpa.model_selection.pairs import ABSENT
from jaxmpa.model_selection.sampler import Sampler
from jaxmpa.model_selection.tables import Datasets, Reader, column_sets
from jaxmpa.model_selection.trainer import PairTrainer, Piece, Rounds, Wanted, slab_bytes
from jaxmpa.model_selection.weights import ClassWeight


def _owners(lead: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """For each flat index of ``shape``, the flat index of what ``lead`` broadcasts to it."""
    return np.broadcast_to(np.arange(math.prod(lead)).reshape(lead), shape).ravel()


def _result_places(trained: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """The flat index in ``shape`` of each problem of ``trained`` and each of its test tables."""
    trained = (1,) * (len(shape) - len(trained)) + trained
    grid = np.arange(math.prod(shape)).reshape(shape)
    problems = grid[tuple(slice(None if size > 1 else 1) for size in trained)]
    tables = grid[tuple(slice(1 if size > 1 else None) for size in trained)]
    return np.reshape(problems, (-1, 1)) + np.ravel(tables)


class Slab(NamedTuple):
    """As many consecutive jobs as memory holds at once. Each job has ``n_folds`` rounds."""

    jobs: slice
    n_folds: int
    rounds: Rounds
    pieces: Iterator[Piece]


class Study:
    """The checked arguments of a cross-validation.

    A job is one cross-validation. Jobs are numbered by permutation, then by problem of the batch,
    then by column set.

    Attributes:
        classes: the distinct labels of all the datasets.
        shape: the batch's shape, with the axes that only ``X_test`` brings.
        lengths: the number of rows at each place in that shape.
        n_jobs: the number of jobs for each permutation.
        n_tables: the number of tables on which each job is tested.
    """

    def __init__(
        self,
        key: jax.Array,
        X: Any,
        y: Any,
        config: Config,
        cv: CV,
        groups: Any,
        sample_weight: Any,
        class_weight: ClassWeight,
        features: Sequence[ArrayLike] | None,
        X_test: Any,
        options: Options,
    ) -> None:
        self.data = data = Datasets(X, "X")
        tests = data if X_test is None else Datasets(X_test, "X_test")
        if tests.n_columns != data.n_columns:
            raise ValueError(f"X_test has {tests.n_columns} features but X has {data.n_columns}")
        given = {"y": y, "groups": groups, "sample_weight": sample_weight}
        vectors = {name: labels.by_dataset(v, name, data.list_axes) for name, v in given.items()}
        axes = {name: vector.shape for name, vector in vectors.items()}
        settings = Problem.without_data(key, config)
        settings = settings._replace(config=altered(config, history=None))
        self._batch = batch = Batch.of(settings, data.parts, options, X=data.shape, **axes)
        self.shape = broadcast_axes({"the batch": batch.shape, "X_test": tests.shape})
        self._places = _result_places(batch.shape, self.shape)

        labellings, self.classes = labels.encode(*vectors.values())
        lengths = np.reshape([len(one.codes) for one in labellings], broadcast_axes(axes))
        self.lengths = np.broadcast_to(lengths, self.shape)
        data.check_lengths(self.lengths)
        tests.check_lengths(self.lengths)
        self._labelling_of = _owners(lengths.shape, batch.shape)
        dataset_of = _owners(data.shape, batch.shape)
        first_use = np.unique(self._labelling_of, return_index=True)[1]
        shown = [data.as_given(dataset) for dataset in dataset_of[first_use]]
        seed = np.asarray(batch.load(range(1)).seed)[0].tolist()
        self.sampler = Sampler(labellings, shown, self.classes, Splitter(cv), class_weight, seed)

        sets = None if features is None else column_sets(features, data.n_columns)
        live = self._live_rows(labellings, dataset_of)
        self._readers = [Reader(data, dataset_of[:, None], sets, live)]
        if X_test is not None:
            test_of = _owners(tests.shape, self.shape)[self._places]
            self._readers.append(Reader(tests, test_of, sets))
        self._widths, self._set_axis = self._readers[0].widths, () if sets is None else (len(sets),)
        inputs.check_size(int(self.sampler.truth.train.counts.sum(1).max()), self._widths.max())
        self.n_jobs, self.n_tables = len(self._places) * len(self._widths), self._places.shape[1]

    @property
    def real_folds(self) -> np.ndarray:
        """Which folds each job has, ``(n_jobs, folds)``: a labelling may have fewer than others."""
        train, _, n_folds = self.sampler.truth
        real = (train.rows[:, 0] != ABSENT).reshape(-1, n_folds)
        return real[self._labelling_of].repeat(len(self._widths), 0)

    def _live_rows(self, labellings: list[Labelling], dataset_of: np.ndarray) -> np.ndarray | None:
        """For each dataset, the rows that count under any of its labellings; None if all do."""
        live = join_padded([one.codes[None] != ABSENT for one in labellings], False)
        if live.all():
            return None
        counted = np.zeros((math.prod(self.data.shape), live.shape[1]), bool)
        np.logical_or.at(counted, dataset_of, live[self._labelling_of])
        return counted

    def _shapes(self, n_fits: int) -> Shapes:
        """The sizes to pad to: the true folds', and larger ones that a permutation may need."""
        train, test, _ = self.sampler.truth
        longest, sizes = int(self.lengths.max()), train.pair_sizes[train.trainable]
        if n_fits == 0:
            raise ValueError("the training rows of every fold hold only one class; two are needed")

        def rungs(sizes: np.ndarray) -> list[int]:
            steps = ladder(sizes, n_fits)
            return [*steps, min(steps[-1] * 5 // 4 + 1, longest), longest]

        widths = ladder(self._widths, n_fits, most=2, overhead=8)
        config = self._batch.problem.config
        if not (isinstance(config.rule, str) and isinstance(config.boundary, str)):
            # A rule of the caller's own might notice columns of padding.
            widths = np.unique(self._widths).tolist()
        rows = rungs(sizes)
        return Shapes(rows, widths, rungs(test.pair_sizes), bool(np.isin(sizes, rows).all()))

    def _jobs_in_a_slab(self, n_jobs: int, budget: float) -> int:
        """How many jobs have row numbers, scores and tables of at most ``budget`` bytes."""
        train, test, n_folds = self.sampler.truth
        n, m, n_pairs = train.rows.shape[1], test.rows.shape[1], train.trainable.shape[1]
        job_bytes = n_folds * (24 * (n + m) + n_pairs * (64 + 16 * self.n_tables * m))
        job_bytes += sum(reader.bytes_for_a_job(budget) for reader in self._readers)
        return math.ceil(n_jobs / math.ceil(n_jobs / max(budget // job_bytes, 1)))

    def _rounds(self, jobs: slice, most_jobs: int) -> tuple[int, Rounds]:
        """The number of folds of some jobs, and a round for each fold of each."""
        permutation, job = np.divmod(np.arange(jobs.start, jobs.stop), self.n_jobs)
        problem = job // len(self._widths)
        (train, test, n_folds), place = self.sampler.draw(self._labelling_of[problem], permutation)
        sample = (place[:, None] * n_folds + np.arange(n_folds)).ravel()
        tables, places = zip(*(each.read(job, most_jobs) for each in self._readers), strict=True)
        problem, table, tested = (a.repeat(n_folds, 0) for a in (problem, places[0], places[-1]))
        return n_folds, Rounds(problem, sample, table[:, 0], tested, train, test, tables)

    def slabs(self, wanted: Wanted, n_permutations: int = 0) -> Iterator[Slab]:
        """Every job, for the true labels and then for each permutation."""
        n_jobs, (train, _, n_folds) = (1 + n_permutations) * self.n_jobs, self.sampler.truth
        most_jobs = self._jobs_in_a_slab(n_jobs, slab_bytes(self._batch))
        fits_in_a_job = train.trainable.reshape(-1, n_folds * train.trainable.shape[1]).sum(1)
        n_fits = round(fits_in_a_job[self._labelling_of].mean() * n_jobs)
        shapes, usual = self._shapes(n_fits), n_fits * most_jobs // n_jobs * (most_jobs < n_jobs)
        with progress_bar(n_fits, self._batch.options.get("progress", True)) as advance:
            trainer = PairTrainer(self._batch, shapes, wanted, advance, usual)
            for first in range(0, n_jobs, most_jobs):
                jobs = slice(first, min(first + most_jobs, n_jobs))
                n_folds, rounds = self._rounds(jobs, most_jobs)
                yield Slab(jobs, n_folds, rounds, trainer.train(rounds))

    def arranged(self, results: np.ndarray) -> np.ndarray:
        """``(n_jobs, n_tables, ...)`` as ``(*shape, [column sets], ...)``."""
        rest = results.shape[2:]
        if self.n_tables > 1:
            by_place = results.reshape(len(self._places), -1, self.n_tables, *rest).swapaxes(1, 2)
            results = by_place[np.divmod(self._places.argsort(None), self.n_tables)]
        return results.reshape(*self.shape, *self._set_axis, *rest)

    def on_device(self, results: Any) -> Any:
        """A pytree of results as JAX arrays, on a device of the kind that holds X."""
        with jax.default_device(self._batch.devices[0]):
            return jax.device_put(results)
