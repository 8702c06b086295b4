"""A cross-validation study: every dataset, setting, column set, permutation and fold."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmpa._batch.batch import Batch
from jaxmpa._batch.planning import Options
from jaxmpa._data import inputs, padding
from jaxmpa._data.dataset import ABSENT, Dataset, broadcast_axes
from jaxmpa._data.tables import Tables, TableStack, column_sets
from jaxmpa._fit.problem import Problem
from jaxmpa._pairs.training import Jobs, Outputs, Trained, train_pairs
from jaxmpa._pairs.weights import ClassWeight
from jaxmpa.config import Config, altered
from jaxmpa.model_selection.folds import CV, Splitter
from jaxmpa.model_selection.sampler import Sampler

_BYTES_OF_A_SCORE = 64  # with what votes and metrics make of it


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


class Study:
    """The checked arguments of many cross-validations, each of which is a job for each fold.

    They are numbered by permutation, then by problem of the batch, then by column set.

    Attributes:
        shape: the batch's shape, with the axes that only ``X_test`` brings.
        lengths: the number of rows at each place in that shape.
        size: the number of cross-validations for each permutation.
        n_tables: the number of tables on which each is tested.
        real_folds: which folds each has, ``(size, folds)``, for some may have fewer than others.
    """

    def __init__(
        self,
        key: jax.Array,
        data: Dataset,
        config: Config,
        cv: CV,
        class_weight: ClassWeight,
        features: Sequence[ArrayLike] | None,
        X_test: Any,
        options: Options,
    ) -> None:
        self.data, tables = data, data.tables
        self._tests = tests = tables if X_test is None else TableStack(X_test, "X_test")
        if tests.n_columns != tables.n_columns:
            raise ValueError(f"X_test has {tests.n_columns} features but X has {tables.n_columns}")
        inputs.check_column_order([tables.as_given[0], tests.as_given[0]], "X and X_test")
        settings = Problem.without_data(key, config)._replace(config=altered(config, history=None))
        self.batch = batch = Batch.of(settings, tables.parts, options, None, **data.axes)
        self.shape = broadcast_axes({"the batch": batch.shape, "X_test": tests.shape})
        self.lengths = np.broadcast_to(data.lengths, self.shape)
        tests.check_lengths(self.lengths)

        self._places = _result_places(batch.shape, self.shape)
        self._labelling_of = _owners(data.lengths.shape, batch.shape)
        self._table_of = _owners(tables.shape, batch.shape)
        self._tests_of = _owners(tests.shape, self.shape)[self._places]
        first_use = np.unique(self._labelling_of, return_index=True)[1]
        shown = [tables[i] for i in self._table_of[first_use]]
        seed = batch.seed[(0,) * (batch.seed.ndim - 1)]
        self.sampler = Sampler(data, shown, Splitter(cv), class_weight, seed.tolist())
        self._sets = None if features is None else column_sets(features, tables.n_columns)
        self._widths = np.array([len(own) for own in self._sets or [range(tables.n_columns)]])
        self.size, self.n_tables = len(self._places) * len(self._widths), self._places.shape[1]

        train, _, n_folds = self.sampler.truth
        inputs.check_size(int(train.counts.sum(1).max()), self._widths.max())
        if not train.trainable.any():
            raise ValueError("the training rows of every fold hold only one class; two are needed")
        real = (train.rows[:, 0] != ABSENT).reshape(-1, n_folds)
        self.real_folds = real[self._labelling_of].repeat(len(self._widths), 0)

    @functools.cached_property
    def _live(self) -> np.ndarray:
        """For each table, the rows that count under any of its labellings."""
        live = padding.joined([one.codes[None] != ABSENT for one in self.data.labellings], False)
        counted = np.full((math.prod(self.data.tables.shape), live.shape[1]), live.all())
        if not live.all():
            np.logical_or.at(counted, self._table_of, live[self._labelling_of])
        return counted

    def _read(self, stack: TableStack, keys: tuple[int, ...]) -> np.ndarray:
        """The tables with these keys: a table's number times the column sets, plus a set's."""
        flat, which = np.divmod(keys, len(self._widths))
        return stack.read(flat, self._sets and [self._sets[i] for i in which])

    def train(
        self,
        numbers: range,
        receive: Callable[[range, Jobs, Iterable[Trained]], None],
        scores: Literal["all", "own"] | None,
        total: int,
    ) -> None:
        """Train the cross-validations with these ``numbers``, of ``total`` that share programs.

        Without ``scores`` the fits themselves are wanted. A ``Fit`` could not hold what centring
        takes from a column, so the tables are then left as they are.
        """
        (train, test, _), width = self.sampler.truth, int(self._widths.max())
        n_fits = (
            train.trainable.reshape(len(self.data.labellings), -1).sum(1)[self._labelling_of].mean()
        )
        largest = int(train.pair_sizes[train.trainable].max())
        shapes = self.batch.shapes(math.ceil(n_fits * total), largest, width)
        shape, dtype = shapes.of(largest, width), inputs.float_type(self.data.tables)
        self.batch = self.batch.placed(shapes.n_fits, shape, dtype)
        m = test.rows.shape[1] if scores == "all" else int(test.pair_sizes.max())
        n_bytes = m * (_BYTES_OF_A_SCORE * self.n_tables + 8 * width)
        if self._sets or (self._tests_of[1:2] != self._tests_of[:1]).any():  # each reads its own
            n_bytes += self.n_tables * self.lengths.max() * width * 8 / n_fits

        @functools.lru_cache(1)  # consecutive runs often share their tables
        def training_tables(keys: tuple[int, ...]) -> Tables:
            X = self._read(self.data.tables, keys)
            (flat, which) = np.divmod(keys, len(self._widths))
            live, widths = self._live[flat, : X.shape[1]], self._widths[which]
            return Tables.of(X, live, widths, shape[1], centre=scores is not None)

        test_tables = functools.lru_cache(1)(functools.partial(self._read, self._tests))

        def describe(run: range) -> Jobs:
            permutation, number = np.divmod(run, self.size)
            problem, which = np.divmod(number, len(self._widths))
            drawn, place = self.sampler.draw(self._labelling_of[problem], permutation)
            sample = (place[:, None] * drawn.n_folds + np.arange(drawn.n_folds)).ravel()
            keys = self._table_of[problem] * len(self._widths) + which
            keys, table = np.unique(keys, return_inverse=True)
            tables = training_tables(tuple(keys.tolist()))
            tests, tested = tables.given, table[:, None]
            if self._tests is not self.data.tables:
                keys = self._tests_of[problem] * len(self._widths) + which[:, None]
                keys, tested = np.unique(keys, return_inverse=True)
                tests = test_tables(tuple(keys.tolist()))
            problem, table, tested = (a.repeat(drawn.n_folds, 0) for a in (problem, table, tested))
            return Jobs(problem, table, sample, tables, drawn.train, drawn.test, tested, tests)

        outputs = Outputs(points=scores is None, scores=scores, n_bytes=n_bytes)
        count = math.ceil(n_fits * len(numbers))
        train_pairs(self.batch, describe, numbers, count, shapes, dtype, outputs, receive)

    def sample(self) -> Any:
        """Some of the inputs, which the processes of a distributed job compare."""
        tables = self.data.tables.read(self._table_of[[0, -1]])
        train = self.sampler.truth.train
        return self.batch.seed, self.batch.numbers, tables, train.rows, train.codes, train.weight

    def arranged(self, results: np.ndarray) -> np.ndarray:
        """``(size, n_tables, ...)`` as ``(*shape, [column sets], ...)``."""
        rest, set_axis = results.shape[2:], () if self._sets is None else (len(self._sets),)
        if self.n_tables > 1:
            by_place = results.reshape(len(self._places), -1, self.n_tables, *rest).swapaxes(1, 2)
            results = by_place[np.divmod(self._places.argsort(None), self.n_tables)]
        return results.reshape(*self.shape, *set_axis, *rest)
