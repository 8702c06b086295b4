"""Train a fit for every pair of classes of many classifiers: the one path of all who do."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpa._batch import chunks
from jaxmpa._batch.batch import Batch
from jaxmpa._batch.planning import Plan
from jaxmpa._batch.progress import progress_bar
from jaxmpa._data import inputs
from jaxmpa._data.padding import Shapes, aligned
from jaxmpa._data.tables import Tables
from jaxmpa._fit.problem import Problem
from jaxmpa._pairs import scales
from jaxmpa._pairs.samples import Samples
from jaxmpa._pairs.scores import boundary_scores
from jaxmpa.result import Fit


class Jobs(NamedTuple):
    """Classifiers to train. Each gets a fit for every pair of classes in its training rows.

    Attributes:
        problem: for each, the flat index of its key and settings in the batch.
        table: its index in ``tables``.
        sample: its index in ``train`` and ``test``.
        test_table: the indices in ``test_tables`` of those that it is tested on, ``(jobs, t)``.
        only_pair: the number of the one pair to train, or None for all.
    """

    problem: np.ndarray
    table: np.ndarray
    sample: np.ndarray
    tables: Tables
    train: Samples
    test: Any = None
    test_table: Any = None
    test_tables: Any = None
    only_pair: int | None = None


class Outputs(NamedTuple):
    """Whether the planes' points are needed, and scores for "all" test rows or a pair's "own".

    ``n_bytes`` is the memory that those scores take for each fit.
    """

    points: bool = False
    scores: Literal["all", "own"] | None = None
    n_bytes: float = 0


class Trained(NamedTuple):
    """Some finished fits, as NumPy arrays with columns of padding.

    Attributes:
        job, pair: which fit each is.
        scores: ``(fits, t, m)``, for the rows ``test``.
    """

    job: np.ndarray
    pair: np.ndarray
    fits: Fit
    scores: Any
    test: Any


class _Part(NamedTuple):
    """One chunk of the fits of the ``jobs`` with these ``numbers``."""

    numbers: range
    jobs: Jobs
    plan: Plan
    job: np.ndarray
    pair: np.ndarray


def _gathered(part: _Part, rows: np.ndarray, device: Any) -> Any:
    """The training rows of each fit. An accelerator is sent the tables, which fits share."""
    values, (n, d) = part.jobs.tables.values, part.plan.shape
    places = part.jobs.table[part.job, None] * values.shape[1] + rows
    values = values.reshape(-1, values.shape[2])[:, :d]
    if part.plan.platform != "cpu":
        places = np.pad(places, [(0, part.plan.capacity - len(places)), (0, 0)])
        return jnp.take(*jax.device_put((values, places), device), axis=0, mode="clip")
    X = aligned((part.plan.capacity, n, values.shape[1]), values.dtype)
    values.take(places, 0, X[: len(places)], "clip")
    return X if values.shape[1] == d else X[: len(places)]


def _scores(jobs: Jobs, job: np.ndarray, rows: np.ndarray, fits: Fit) -> np.ndarray:
    """Each fit's scores for its ``rows`` of each of its test tables."""
    tables, d = jobs.test_table[job], fits.boundary.n_features  # further columns are padding
    X, origin = jobs.test_tables, jobs.tables.origin[jobs.table[job], :d]

    def test_rows(tables: np.ndarray, rows: np.ndarray) -> np.ndarray:
        places = tables[..., None] * X.shape[1] + rows[:, None]
        return X.reshape(-1, X.shape[2]).take(places, 0, mode="clip")[..., :d]

    if tables.shape[1] == 1:
        return boundary_scores(fits.boundary, origin, test_rows(tables, rows))
    alike: dict[bytes, list[int]] = {}  # fits that are tested on the same rows share one product
    for i, key in enumerate(np.hstack([tables, rows])):
        alike.setdefault(key.tobytes(), []).append(i)
    scores = np.empty((*tables.shape, rows.shape[1]))
    for own in alike.values():
        shared = test_rows(tables[own[:1]], rows[own[:1]])
        scores[own] = boundary_scores(fits[own].boundary, origin[own], shared)
    return scores


def _train(batch: Batch, part: _Part, device: Any, outputs: Outputs) -> Trained:
    """Training is given only its own rows, so nothing of a test row can leak into a fit."""
    _, jobs, plan, job, pair = part
    (_, values, _, widths, imprecise), table = jobs.tables, jobs.table[job]
    # Many fits share their rows: those of each table, setting and column set.
    n_pairs = math.comb(jobs.train.n_classes, 2)
    keys, shared = np.unique(jobs.sample[job] * n_pairs + pair, return_inverse=True)
    samples, pairs = np.divmod(keys, n_pairs)
    train, scale = jobs.train.of_pairs(samples, pairs, plan.shape[0]), None
    if n_pairs > 1 and (few := jobs.train.pair_sizes[samples, pairs] < scales.DIFFERENCES).any():
        own, places = np.unique(job, return_inverse=True)
        scale = scales.table_scale(jobs.train, jobs.sample[own], values, jobs.table[own])
        scale = scale[places, : plan.shape[1]] * few[shared, None]
    X, y = _gathered(part, train.rows[shared], device), train.codes[shared]
    weight = inputs.narrow_weights(train.live_weight, values.dtype)[shared]
    data = Problem(None, X, y, weight, None, batch.config, imprecise[table], widths[table], scale)
    fits = batch.solve(plan, device, jobs.problem[job], data, outputs.points)
    if outputs.scores is None:
        return Trained(job, pair, fits, None, None)
    test, which = jobs.test, jobs.sample[job]
    if outputs.scores == "own":
        length = max(test.pair_sizes[samples, pairs].max(), 1)
        test, which = test.of_pairs(samples, pairs, length), shared
    test = test.take(which, test.rows.shape[1])
    return Trained(job, pair, fits, _scores(jobs, job, test.rows, fits), test)


def train_pairs(
    batch: Batch,
    describe: Callable[[range], Jobs],
    numbers: range,
    n_fits: int,
    shapes: Shapes,
    dtype: np.dtype[Any],
    outputs: Outputs,
    receive: Callable[[range, Jobs, Iterable[Trained]], None],
) -> None:
    """Train the jobs that ``describe`` gives for runs of ``numbers``, and pass them to ``receive``.

    A run has about one chunk's fits, or is a single number. So only a few chunks' rows, tables
    and results are ever held. There are about ``n_fits`` in all, on tables of ``dtype``.
    """
    outputs = outputs._replace(points=outputs.points or shapes.coarse)  # one program serves both

    @functools.cache
    def plan_for(shape: tuple[int, int]) -> Plan:
        # The capacity is that of the whole job, of which these numbers may be only a part.
        whole, own = (batch.plan(k, shape, dtype, outputs.n_bytes) for k in (shapes.n_fits, n_fits))
        return own._replace(capacity=max(whole.capacity, own.capacity))

    plan = plan_for(shapes.of(shapes.n_rows, shapes.n_features))

    def parts() -> Iterator[_Part]:
        for run in chunks.split(numbers, max(plan.chunk * len(numbers) // n_fits, 1)):
            jobs = describe(run)
            job, pair = np.nonzero(jobs.train.trainable[jobs.sample])
            if jobs.only_pair is not None:
                job, pair = job[pair == jobs.only_pair], pair[pair == jobs.only_pair]
            n = jobs.train.pair_sizes[jobs.sample[job], pair]
            d = jobs.tables.widths[jobs.table[job]]
            sizes, alike = np.unique(n * (shapes.n_features + 1) + d, return_inverse=True)
            padded = [shapes.of(*divmod(size, shapes.n_features + 1)) for size in sizes.tolist()]
            for shape in dict.fromkeys(padded):
                members = np.flatnonzero(np.array([own == shape for own in padded])[alike])
                for some in np.array_split(
                    members, math.ceil(len(members) / plan_for(shape).chunk)
                ):
                    yield _Part(run, jobs, plan_for(shape), job[some], pair[some])
            if not len(job):
                receive(run, jobs, ())

    def work(part: _Part, device: Any) -> tuple[_Part, Trained]:
        return part, _train(batch, part, device, outputs)

    with progress_bar(n_fits, batch.options.get("progress", True)) as advance:

        def counted(results: Iterable[tuple[_Part, Trained]]) -> Iterator[Trained]:
            for _, trained in results:
                advance(len(trained.job))
                yield trained

        results = chunks.run(work, parts(), plan)
        for _, group in itertools.groupby(results, lambda result: result[0].numbers):
            first = next(group)
            receive(first[0].numbers, first[0].jobs, counted(itertools.chain([first], group)))  # noqa: B031
