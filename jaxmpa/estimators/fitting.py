"""Train the pairs of classes of one table, in this process and by default on the CPU."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxmpa._batch.batch import Batch
from jaxmpa._data import inputs
from jaxmpa._data.tables import Tables
from jaxmpa._fit.problem import Problem
from jaxmpa._pairs.samples import Samples
from jaxmpa._pairs.training import Jobs, Outputs, Trained, train_pairs
from jaxmpa.config import Config
from jaxmpa.status import raise_on_failure


class Table(NamedTuple):
    """The rows that count, with the class number of each, and weights unless all are equal."""

    X: np.ndarray
    codes: np.ndarray
    weight: np.ndarray | None
    n_classes: int

    def samples(self, rows: np.ndarray | None = None) -> Samples:
        """Some selections of ``rows``, ``(samples, length)``; by default, one of them all."""
        codes, weight = self.codes[None], None if self.weight is None else self.weight[None]
        if rows is None:
            return Samples(np.arange(len(self.X))[None], codes, weight, self.n_classes)
        return Samples.of(rows[None], codes, weight, self.n_classes)


def train(
    key: Any,
    config: Config,
    table: Table,
    receive: Callable[[Trained, np.ndarray], None],
    *,
    points: bool = True,
    folds: tuple[np.ndarray, np.ndarray] | None = None,
    only_pair: int | None = None,
) -> None:
    """Pass each chunk of fits to ``receive``, with the origin that was taken from the rows.

    With ``folds``, there is a job for each setting of ``config`` and each fold, and each pair
    scores its own test rows; the caller has then centred the table. A fit that fails raises.
    """
    batch = Batch.of(Problem.without_data(key, config), None, {"progress": False})
    rows, test = (table.samples(), None) if folds is None else map(table.samples, folds)
    assert rows is not None
    n_settings, d, dtype = math.prod(batch.shape), table.X.shape[1], inputs.float_type(table.X)
    n_fits, largest = n_settings * int(rows.trainable.sum()), int(rows.pair_sizes.max())
    shapes = batch.shapes(n_fits, largest, d)
    shape = shapes.of(largest, d)
    batch = batch.placed(0, shape, dtype)
    tables = Tables.of(table.X[None], None, np.array([d]), shape[1], centre=folds is None)
    problem, sample = np.divmod(np.arange(n_settings * len(rows.rows)), len(rows.rows))
    first = 0 * sample
    jobs = Jobs(problem, first, sample, tables, rows, test, first[:, None], tables.given, only_pair)

    def check(_: range, __: Jobs, results: Iterable[Trained]) -> None:
        for trained in results:
            raise_on_failure(trained.fits.status.max())
            receive(trained, tables.origin)

    outputs = Outputs(points, None if folds is None else "own")
    train_pairs(batch, lambda _: jobs, range(1), n_fits, shapes, dtype, outputs, check)
