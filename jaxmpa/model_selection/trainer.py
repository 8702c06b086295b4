"""Trains every pair of classes of many samples. The estimators and cross-validation share it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxmpa._batch import subsets
from jaxmpa._batch.batch import Batch, Indices, fit_cost
from jaxmpa._batch.planning import Cost, Plan
from jaxmpa._batch.progress import Advance
from jaxmpa._batch.subsets import Chunk, Outcome, Tables
from jaxmpa._fit import inputs
from jaxmpa._fit.padding import Shapes
from jaxmpa.model_selection.pairs import ABSENT, Samples
from jaxmpa.result import Fit

_SLAB_BYTES = 64 << 20
_INDEX_BYTES = 40  # that it takes to find one row of one pair


def slab_bytes(batch: Batch) -> float:
    """The memory for the tables, row numbers and results that are held at one time."""
    budget = batch.options.get("memory_budget")
    return _SLAB_BYTES if budget is None else budget / 8


class Rounds(NamedTuple):
    """Classifiers to train. In a round, each pair of a sample's classes gets one fit.

    Attributes:
        problem: for each round, the flat index of its key and settings in the batch.
        sample: its index in ``train`` and ``test``.
        table: the index of its table in ``tables[0]``.
        test_tables: the indices in ``tables[-1]`` of those it is tested on, ``(rounds, t)``.
    """

    problem: np.ndarray
    sample: np.ndarray
    table: np.ndarray
    test_tables: np.ndarray
    train: Samples
    test: Samples
    tables: tuple[Tables, ...]


class Wanted(NamedTuple):
    """Whether to return the fits; and scores for "all" test rows, a pair's "own", or none."""

    fits: bool
    scores: Literal["all", "own"] | None


class Piece(NamedTuple):
    """Some finished fits, as NumPy arrays.

    Attributes:
        round, pair: which fit each is.
        status, fits, scores: as in :class:`Outcome`.
        test: the pairs' own test rows, if those were scored.
    """

    round: np.ndarray
    pair: np.ndarray
    status: np.ndarray
    fits: Fit
    scores: np.ndarray
    test: Samples


class PairTrainer:
    """Sorts fits by the shape that they are padded to, and runs each shape as a batch.

    A shape keeps its devices and chunk size from call to call, so it compiles once. If there will
    be several calls, ``usual_fits`` says how many fits each will bring.
    """

    def __init__(
        self,
        batch: Batch,
        shapes: Shapes,
        wanted: Wanted,
        advance: Advance,
        usual_fits: int = 0,
    ) -> None:
        self._batch, self._shapes, self._wanted = batch, shapes, wanted
        self._advance, self._usual_fits = advance, usual_fits
        self._plans: dict[tuple[int, int], Plan] = {}

    def train(self, rounds: Rounds, only: int | None = None) -> Iterator[Piece]:
        """Train each pair that has rows of both its classes, as many at a time as memory holds.

        With ``only``, train just the pair of that number, by the program that all would get.
        """
        values, _, widths = rounds.tables[0]
        round_, pair = np.nonzero(rounds.train.trainable[rounds.sample])
        sizes = rounds.train.pair_sizes[rounds.sample[round_], pair]
        widths = values.shape[-1] if widths is None else np.asarray(widths)[rounds.table[round_]]
        for (n, d), members in self._shapes.groups(sizes, widths):
            m = self._test_length(rounds, round_[members], pair[members])
            cost, held = self._costs(rounds, n, d, m)
            plan = self._batch.plan(len(members), cost)
            most = max(int(slab_bytes(self._batch) // held), plan.workers)
            parts = np.array_split(members, math.ceil(len(members) / most))
            if (n, d) not in self._plans:
                size = max(len(parts[0]), min(self._usual_fits // 4, most))
                self._plans[n, d] = self._batch.plan(size, cost)
            if only is not None:
                parts = members[pair[members] == only, None]
            for part in parts:
                yield self._run(rounds, round_[part], pair[part], (n, d, m), cost)

    def _test_length(self, rounds: Rounds, round_: np.ndarray, pair: np.ndarray) -> int:
        if self._wanted.scores != "own":
            return rounds.test.rows.shape[1] if self._wanted.scores else 0
        return self._shapes.test_length(rounds.test.pair_sizes[rounds.sample[round_], pair].max())

    def _costs(self, rounds: Rounds, n: int, d: int, m: int) -> tuple[Cost, float]:
        """What one fit takes while it runs, and the bytes that it holds until its piece is done."""
        config, dtype = self._batch.problem.config, rounds.tables[0].values.dtype
        cost, itemsize = fit_cost(config, n, d, dtype), dtype.itemsize
        n_scores = rounds.test_tables.shape[1] * m
        cost = cost._replace(
            bytes=cost.bytes + n_scores * d * itemsize, seconds=cost.seconds + 5e-10 * n_scores * d
        )
        n_vectors = min(n, d) + (0 if config.boundary == "hyperplane" else 3 * config.n_points)
        return cost, _INDEX_BYTES * n + itemsize * (n_scores + self._wanted.fits * n_vectors * d)

    def _run(
        self,
        rounds: Rounds,
        round_: np.ndarray,
        pair: np.ndarray,
        shape: tuple[int, int, int],
        cost: Cost,
    ) -> Piece:
        """Train fits of n rows and d columns, and score m rows."""
        (n, d, m), batch, dtype = shape, self._batch, rounds.tables[0].values.dtype
        n_pairs = rounds.train.trainable.shape[1]
        # Many fits share their rows: those of each dataset, setting and column set.
        keys, rows_of = np.unique(rounds.sample[round_] * n_pairs + pair, return_inverse=True)
        samples, pairs = np.divmod(keys, n_pairs)
        train = rounds.train.of_pairs(samples, pairs, n)
        own = self._wanted.scores == "own"
        test = rounds.test.of_pairs(samples, pairs, m) if own else rounds.test.take(samples, m)
        plain = self._shapes.exact and train.weight is None and (train.codes != ABSENT).all()
        weight = None if plain else inputs.narrow_weights(train.live_weight, dtype)

        def load(flat: Indices) -> Chunk:
            fit = np.minimum(flat, len(round_) - 1)  # spare places repeat the last fit
            its_round, its_rows = round_[fit], rows_of[fit]
            problems = batch.load(rounds.problem[its_round])._replace(
                y=train.codes[its_rows] == 1,
                sample_weight=None if weight is None else weight[its_rows],
            )
            tested = (rounds.test_tables[its_round], test.rows[its_rows]) if m else (None, None)
            return Chunk(problems, rounds.table[its_round], train.rows[its_rows], *tested)

        first_plan = self._plans[n, d]
        size = max(len(round_), first_plan.chunk * batch.n_processes)
        program = functools.partial(subsets.program, width=d, keep_fits=self._wanted.fits)
        plan = batch.plan(size, cost, first_plan)
        outcome: Outcome = batch.run(program, load, (size,), plan, self._advance, rounds.tables)
        status, fits, scores = jax.tree.map(lambda leaf: np.asarray(leaf)[: len(round_)], outcome)
        return Piece(round_, pair, status, fits, scores, test.take(rows_of, m if own else 0))
