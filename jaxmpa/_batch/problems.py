"""Train a batch of two-class problems, each on a table that the caller gave whole."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxmpa._backend.arrays import with_leading_axes
from jaxmpa._batch import chunks, processes
from jaxmpa._batch.batch import Batch
from jaxmpa._batch.planning import Options
from jaxmpa._batch.progress import progress_bar
from jaxmpa._data import inputs, precision
from jaxmpa._data.tables import Indices, pick
from jaxmpa._fit.problem import Problem
from jaxmpa.result import Fit


def _inexact_labels(y: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray | None:
    """Labels go to a program as floats, so that their dtype compiles nothing.

    If that would round one, their ranks among the distinct labels go instead: these.
    """
    if y.itemsize < 4 or y.dtype == dtype:
        return None
    if y.dtype.kind == "f":
        return None if inputs.narrow_labels(y).itemsize <= dtype.itemsize else np.unique(y)
    return None if y.min() > -(1 << 24) and y.max() < 1 << 24 else np.unique(y)


def _load(problem: Problem, labels: Any, shape: tuple[int, ...], which: Indices) -> Problem:
    """The data of some problems."""
    X = pick(problem.X, 2, shape, which)
    y = pick(problem.y, 1, shape, which)
    dtype = inputs.float_type(problem.X)
    y = y if labels is None else np.where(np.isfinite(y), labels.searchsorted(y), np.nan)
    weight, live, checked = np.ones((1, X.shape[1]), dtype), None, X
    if problem.sample_weight is not None:
        weight = inputs.narrow_weights(pick(problem.sample_weight, 1, shape, which), dtype)
        if isinstance(X, np.ndarray):
            checked = np.broadcast_to(X, (max(len(X), len(weight)), *X.shape[1:]))
            live = np.broadcast_to(weight > 0, checked.shape[:2])
    initial = problem.initial
    if initial is not None:
        initial = pick(initial, len(problem.config.algorithm.initial_shape(1, 1)), shape, which)
    lost = precision.is_lost(checked, live, dtype)
    return Problem(None, X, y, weight, initial, problem.config, lost, X.shape[2])


def train(
    problem: Problem, options: Options, alone: bool = False, epochs: Any = None
) -> tuple[Fit, np.ndarray]:
    """The fits of a checked batch, and their statuses on the host.

    The processes of a distributed job share it, unless this one is to work ``alone``.
    """
    batch, (_, X, *others, config, _, _, _) = Batch.of(problem, problem.X, options, epochs), problem
    size, dtype, (n, d) = math.prod(batch.shape), inputs.float_type(X), X.shape[-2:]
    # A history and initial points have the table's shape, and an own rule might notice padding.
    exact = config.history or problem.initial is not None or not config.is_built_in
    shape = (n, d) if exact else batch.shapes(size, n, d).of(n, d)
    batch = batch.placed(size, shape, dtype)
    resident = batch.devices[0].platform != "cpu" and isinstance(X, jax.Array)
    y, weight, initial = (None if array is None else np.asarray(array) for array in others)
    problem = Problem(None, X if resident else np.asarray(X), y, weight, initial, config)
    labels = _inexact_labels(problem.y, dtype)

    def sample() -> Any:
        which = np.array([0, size // 2, size - 1])
        return batch.seed, batch.numbers, _load(problem, labels, batch.shape, which)

    def work(which: range, device: Any) -> Fit:
        data = _load(problem, labels, batch.shape, which)
        data = data._replace(X=jax.device_put(data.X, device)) if resident else data
        return batch.solve(plan, device, which, data)

    mine = range(size) if alone else processes.own_share(size, sample)
    plan = batch.plan(len(mine), shape, dtype)
    with progress_bar(len(mine), options.get("progress", True)) as advance:
        results = chunks.run(work, chunks.split(mine, plan.chunk), plan)
        fits = chunks.joined(results, len(mine), advance)
    fits = fits if alone else processes.gathered(fits, size)
    classes = fits.classes
    if labels is not None:
        classes = labels[np.nan_to_num(classes, nan=-1).astype(int)]
    boundary = fits.boundary.cropped(n, d) if shape[1] > d or shape[0] > n < d else fits.boundary
    fits = dataclasses.replace(
        fits, boundary=boundary, classes=inputs.narrow_labels(classes.astype(problem.y.dtype))
    )
    fits = fits if len(batch.shape) == 1 else with_leading_axes(fits, 1, batch.shape)
    return batch.on_device(fits), np.asarray(fits.status)
