"""An experiment in one call: every dataset, every setting of a grid and every seed, as a table."""

import dataclasses
import itertools
import warnings
from collections.abc import Collection, Mapping, Sized
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array

from jaxmpa._batch import problems
from jaxmpa._batch.planning import Options
from jaxmpa._data import inputs
from jaxmpa._fit.problem import Problem
from jaxmpa.config import FIELDS, Config, altered, stacked
from jaxmpa.prediction import UNSCORABLE, accuracy
from jaxmpa.result import Fit
from jaxmpa.status import FitWarning, warn_on_failure
from jaxmpa.training import DEFAULT

_COUNTS = "n_epochs", "kept_epoch", "n_updates", "status"


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """The result of :func:`sweep`.

    Attributes:
        table: equally long NumPy columns with a row for each fit, which ``pandas.DataFrame`` and
            ``polars.DataFrame`` take as they are. The rows go by dataset, setting and seed.
    """

    table: dict[str, np.ndarray]
    _settings: list[tuple[Config, Fit, int]]
    _shape: tuple[int, int, int]

    def __len__(self) -> int:
        return len(self.table["seed"])

    def __repr__(self) -> str:
        return f"Sweep({len(self)} rows, columns={list(self.table)})"

    def fit(self, row: int) -> Fit:
        """The fit of one row."""
        dataset, setting, seed = np.unravel_index(range(len(self))[row], self._shape)
        _, fits, place = self._settings[setting]
        return fits[place, seed, dataset]

    def config(self, row: int) -> Config:
        """The settings of one row."""
        return self._settings[np.unravel_index(range(len(self))[row], self._shape)[1]][0]


def _checked(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must be a dict from settings to lists of values, not {grid!r:.60}")
    if unknown := [name for name in grid if name not in FIELDS]:
        raise ValueError(f"grid names {unknown}, but the settings are {FIELDS}")
    for name, values in grid.items():
        listed = np.iterable(values) and not isinstance(values, str)
        if not (listed and isinstance(values, Sized) and len(values)):
            raise ValueError(f"grid[{name!r}] must be a list of at least one value, not {values!r}")
    return {
        name: own.tolist() if hasattr(own, "tolist") else list(own) for name, own in grid.items()
    }


def _column(values: list[Any]) -> np.ndarray:
    """A setting's values as numbers, with NaN for None; or else as text."""
    column = np.array([np.nan if value is None else value for value in values])
    return column if column.dtype.kind in "biuf" else np.array(list(map(str, values)))


def _dataset_count(*sets: tuple[Any, Any, Any]) -> int:
    """Along the one leading axis that the rows, labels and weights may have."""
    leads = {X.shape[:-2] for X, _, _ in sets}
    leads |= {vector.shape[:-1] for data in sets for vector in data[1:] if vector is not None}
    if len(leads := leads - {(), (1,)}) > 1 or any(len(lead) > 1 for lead in leads):
        raise ValueError(f"the data may have one leading axis of datasets, but it has {leads}")
    return leads.pop()[0] if leads else 1


def sweep(
    key: Array,
    X: Any,
    y: Any,
    config: Config = DEFAULT,
    *,
    grid: Mapping[str, Collection[Any]] | None = None,
    n_seeds: int = 1,
    X_test: Any = None,
    y_test: Any = None,
    sample_weight: Any = None,
    sample_weight_test: Any = None,
    **options: Unpack[Options],
) -> Sweep:
    """Train on every dataset, with every combination of ``grid`` and every seed.

    A row is ``fit(jax.random.split(key, n_seeds)[seed], X[dataset], y[dataset], config)``, with its
    settings replaced. Numeric settings and ``max_epochs`` share a batch; other ones take a batch
    each. A fit that fails is a row with its ``status``, and one warning reports them all.

    Args:
        key: a JAX random key.
        X, y, sample_weight: one dataset, an array of them, or a list, as in :func:`fit_batch`.
        config: the settings that the grid does not name.
        grid: for some fields of :class:`Config`, the values to try.
        n_seeds: the fits for each dataset and setting.
        X_test, y_test, sample_weight_test: the data for the column "test_accuracy", else NaN.
        options: as in :func:`fit_batch`.

    >>> found = sweep(jax.random.key(0), [[0.0], [1.0], [5.0]], [0, 0, 1], grid={"alpha": [0, 1]})
    >>> found.table["alpha"].tolist(), found.table["train_accuracy"].tolist()
    ([0, 1], [1.0, 1.0])
    """
    if not isinstance(n_seeds, int | np.integer) or n_seeds < 1:
        raise ValueError(f"n_seeds must be a positive integer, not {n_seeds!r}")
    if (X_test is None) != (y_test is None) or (X_test is None and sample_weight_test is not None):
        raise ValueError("X_test and y_test go together, and sample_weight_test needs both")
    problem = Problem.of(key, X, y, sample_weight, None, config)
    lists = _checked({} if grid is None else grid)
    sets = {"train_accuracy": (problem.X, problem.y, problem.sample_weight)}
    if X_test is not None:
        inputs.check_column_order([X, X_test], "X and X_test")
        sets["test_accuracy"] = inputs.as_data(X_test, y_test, sample_weight_test)
    combinations = list(itertools.product(*lists.values()))
    configs = [config.replace(**dict(zip(lists, own, strict=True))) for own in combinations]
    if problem.seed.ndim > 1 or any(np.ndim(leaf) for leaf in jax.tree.leaves(configs)):
        raise ValueError("sweep takes one key and scalar settings; lists of values go in grid")

    shape = n_datasets, _, _ = _dataset_count(*sets.values()), len(configs), int(n_seeds)
    seeds = np.asarray(inputs.as_seeds(jax.random.split(key, n_seeds)))
    problem = problem._replace(seed=seeds[:, None].repeat(n_datasets, 1))
    results = {name: np.full(shape, np.nan) for name in ("train_accuracy", "test_accuracy")}
    results |= {name: np.empty(shape, np.int8 if name == "status" else int) for name in _COUNTS}
    settings: list[Any] = [None] * len(configs)
    # The epochs are data, unless they set the length of a history.
    for members, together in stacked(
        [own if own.history else altered(own, max_epochs=1) for own in configs]
    ):
        epochs = np.array([configs[i].max_epochs for i in members])
        together = altered(
            jax.tree.map(lambda a: a[:, None, None], together), max_epochs=int(epochs.max())
        )
        batch = problem._replace(config=together)
        batch.check()
        fits, _ = problems.train(batch, options, epochs=epochs[:, None, None])
        found = {name: accuracy(fits, X, y, sample_weight=w) for name, (X, y, w) in sets.items()}
        for name, values in (found | {name: getattr(fits, name) for name in _COUNTS}).items():
            results[name][:, members] = np.moveaxis(np.asarray(values), -1, 0)
        for place, i in enumerate(members):
            settings[i] = configs[i], fits, place
    warn_on_failure(results["status"].ravel())
    if X_test is not None and np.isnan(results["test_accuracy"][results["status"] == 0]).any():
        warnings.warn(f"test_accuracy is NaN where {UNSCORABLE}", FitWarning, stacklevel=2)

    dataset, setting, seed = np.indices(shape).reshape(3, -1)
    table = {"dataset": dataset, "seed": seed}
    table |= {
        name: _column([own[i] for own in combinations])[setting] for i, name in enumerate(lists)
    }
    return Sweep(
        table | {name: column.ravel() for name, column in results.items()}, settings, shape
    )
