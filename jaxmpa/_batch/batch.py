"""Many fits from one call."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypedDict, Unpack

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmpa import _engines as engines
from jaxmpa._backend import calls
from jaxmpa._backend.devices import devices_for
from jaxmpa._batch import planning, processes
from jaxmpa._fit import inputs
from jaxmpa._fit.problem import Problem, history_size
from jaxmpa._fit.program import solve_batch
from jaxmpa._fit.training import DEFAULT
from jaxmpa.config import NUMERIC, Config, altered, split_schedule
from jaxmpa.result import Fit
from jaxmpa.status import warn_on_failure


class Options(TypedDict, total=False):
    """How a batch is run. No result depends on these, beyond rounding.

    Attributes:
        engine: "auto", "seek", "lanes", "fused", or "fused-interpreted", which runs the GPU
            kernel, very slowly, on any device.
        chunk_size: the problems in one compiled call; by default, set from the memory budget.
        memory_budget: working memory in bytes: by default 512 MB on a CPU, a quarter of a GPU's.
        progress: show a bar on runs of more than a few seconds (the default).
    """

    engine: engines.Engine
    chunk_size: int | None
    memory_budget: float | None
    progress: bool


Indices = range | np.ndarray
"""Flat indices into a batch."""


def pick(array: Any, rank: int, shape: tuple[int, ...], flat: Indices, *more: Any) -> Any:
    """The problems ``flat`` of ``array`` broadcast to ``shape``; ``more`` indexes within each.

    ``rank`` is the number of the array's axes that belong to one problem. An array that every
    problem shares is given once, unless ``more`` tells them apart.
    """
    lead = array.shape[: array.ndim - rank]
    longest = max(lead, default=1)
    if not more and (longest == 1 or (longest == math.prod(shape) and isinstance(flat, range))):
        array = array.reshape(longest, *array.shape[len(lead) :])
        return array if longest in (1, len(flat)) else array[flat[0] : flat[-1] + 1]
    flat = np.asarray(flat)
    places = np.unravel_index(flat, shape or (1,))[len(shape) - len(lead) :] if lead else ()
    places = [0 * flat, *(place % size for place, size in zip(places, lead, strict=True))]
    return array[None][(*(place[:, None] if more else place for place in places), *more)]


class Batch(NamedTuple):
    """Problems whose arguments broadcast to ``shape``, read a few at a time."""

    problem: Problem
    schedule: np.ndarray | None
    shape: tuple[int, ...]
    devices: list[Any]

    @staticmethod
    def of(problem: Problem, n_rows: int) -> Batch:
        """Check the shapes, for fits of at most ``n_rows`` rows."""
        if calls.is_traced(problem):
            raise ValueError("a batch runs outside jit and vmap; inside them, use jax.vmap(fit)")
        problem.check(n_rows)
        axes = problem.leading_axes()
        try:
            shape = np.broadcast_shapes(*set(axes.values()))
        except ValueError:
            raise ValueError(f"the leading axes do not broadcast: {axes}") from None
        if 0 in shape:
            raise ValueError(f"the batch is empty: its shape is {shape}")
        config, schedule = split_schedule(problem.config)
        devices = devices_for(problem.X)
        host = functools.partial(_on_host_if_cpu, devices[0])
        return Batch(jax.tree.map(host, problem._replace(config=config)), schedule, shape, devices)

    def load(self, flat: Indices) -> Problem:
        """The problems with these flat indices, each argument with one leading axis."""
        parts = {
            name: pick(array, rank, self.shape, flat)
            for name, (array, rank) in self.problem.arrays().items()
        }
        settings = {name: parts.pop(name) for name in NUMERIC if name in parts}
        return self.problem._replace(**parts, config=altered(self.problem.config, **settings))

    def run(self, program: Any, load: Any, shape: tuple[int, ...], options: Options) -> Any:
        """Run ``program`` on what ``load`` reads, for every problem of ``shape``."""
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword arguments: {sorted(unknown)}")
        engine = options.get("engine", "auto")
        engines.check(engine, self.devices[0])
        limits = options.get("chunk_size"), options.get("memory_budget")
        plan = planning.plan(math.prod(shape), self._cost(), self.devices, *limits)
        if engine == "fused-interpreted":  # the interpreter's memory is global
            plan = plan._replace(workers=1, chunk=math.prod(shape))
        call = functools.partial(program, engine=engine, platform=plan.platform)
        progress = options.get("progress", True)
        return processes.run(lambda part: call(part, self.schedule), load, shape, plan, progress)

    def _cost(self) -> planning.Cost:
        config, (n, d) = self.problem.config, self.problem.X.shape[-2:]
        m = min(n, d)
        numbers = n * (8 * d + 12) + 12 * m * d + 400 * m + config.max_epochs
        numbers += 6 * history_size(config, n, d)
        visits = min(n * config.max_epochs, config.max_visits or math.inf) + n
        size = inputs.float_type(self.problem.X).itemsize
        return planning.Cost(numbers * size, 1e-10 * (visits * (30 + m * m) + n * m * d))


def _on_host_if_cpu(device: Any, leaf: Any) -> Any:
    """What a CPU holds or is to read goes to NumPy, which slices it much faster."""
    holders = leaf.devices() if isinstance(leaf, jax.Array) else ()
    on_cpu = holders and any(each.platform == "cpu" for each in (device, *holders))
    return np.asarray(leaf) if on_cpu else leaf


_solve = calls.program(solve_batch, wait=False)


def solve(problem: Problem, options: Options) -> Fit:
    """Every fit that the leading axes of ``problem`` call for. Failures are left to the caller."""
    batch = Batch.of(problem, problem.X.shape[-2])
    return batch.run(_solve, lambda flat: batch.load(flat).narrowed(), batch.shape, options)


def fit_batch(
    keys: Array,
    X: ArrayLike,
    y: ArrayLike,
    config: Config = DEFAULT,
    *,
    sample_weight: ArrayLike | None = None,
    initial_points: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Train many classifiers, on every core, device and process.

    The leading axes of ``keys``, ``X (..., n, d)``, ``y (..., n)``, ``sample_weight (..., n)``,
    ``initial_points (..., d, d)`` and the numeric fields of ``config`` broadcast as in NumPy, and
    the result has that shape. The data is read a chunk at a time, so it may be a memmap. ``X``,
    ``y`` and ``sample_weight`` may also be lists of problems with different numbers of rows.

    A problem with bad values gets a ``status`` and a NaN boundary, and the rest are untouched;
    one :class:`FitWarning` reports them all. For ``options`` see :class:`Options`.

    >>> keys = jax.random.split(jax.random.key(0), 3)
    >>> rates = Config(learning_rate=np.array([[0.01], [0.1]]))
    >>> fit_batch(keys, [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1], rates).shape
    (2, 3)
    """
    fits = solve(Problem.of(keys, X, y, sample_weight, initial_points, config), options)
    warn_on_failure(fits.status)
    return fits
