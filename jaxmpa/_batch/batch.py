"""Many fits from one call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict, Unpack

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmpa import _engines as engines
from jaxmpa._backend import calls
from jaxmpa._backend.devices import devices_for, may_use_cpu, once_per_device
from jaxmpa._batch import chunks, placement, planning, processes
from jaxmpa._batch.progress import Advance, progress_bar
from jaxmpa._fit import inputs
from jaxmpa._fit.problem import Problem, history_size
from jaxmpa._fit.program import solve_batch
from jaxmpa._fit.schedule import Schedule, open_ended, split_schedule
from jaxmpa._fit.training import DEFAULT
from jaxmpa.config import NUMERIC, Config, altered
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


def pick(array: Any, rank: int, shape: tuple[int, ...], flat: Indices) -> Any:
    """The problems ``flat`` of ``array`` broadcast to ``shape``.

    ``rank`` is the number of the array's axes that belong to one problem. An array that every
    problem shares is given once.
    """
    lead = array.shape[: array.ndim - rank]
    longest = max(lead, default=1)
    if longest == 1 or (longest == math.prod(shape) and isinstance(flat, range)):
        array = array.reshape(longest, *array.shape[len(lead) :])
        return array if longest in (1, len(flat)) else array[flat[0] : flat[-1] + 1]
    places = np.unravel_index(flat, shape)[len(shape) - len(lead) :]
    return array[tuple(place % size for place, size in zip(places, lead, strict=True))]


def broadcast_axes(axes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape of a batch, from the leading axes of each argument by name."""
    try:
        shape = np.broadcast_shapes(*set(axes.values()))
    except ValueError:
        given = {name: lead for name, lead in axes.items() if lead}
        raise ValueError(f"the leading axes do not broadcast: {given}") from None
    if 0 in shape:
        raise ValueError(f"the batch is empty: its shape is {shape}")
    return shape


def fit_cost(config: Config, n: int, d: int, dtype: np.dtype[Any]) -> planning.Cost:
    """A rough account of one fit to n rows of d features."""
    m = min(n, d)
    numbers = n * (8 * d + 12) + 12 * m * d + 400 * m + 256
    numbers += 6 * history_size(config, n, d)
    steps = min(n * config.max_epochs, config.max_visits or math.inf)
    visit = 30 + (m * m if config.boundary == "hyperplane" else config.n_points * (60 + 4 * d))
    seconds = 1e-10 * ((steps + n) * visit + n * d * (100 + m))
    return planning.Cost(numbers * dtype.itemsize, seconds, steps, shape=(n, d), dtype=dtype)


class Batch(NamedTuple):
    """Problems whose arguments broadcast to ``shape``, read a few at a time.

    They run on ``devices``, in all the job's processes or, if ``n_processes`` is 1, in this one.
    If ``movable``, the user has not asked for those devices, and the CPU may be taken instead.
    """

    problem: Problem
    schedule: Schedule
    shape: tuple[int, ...]
    devices: list[Any]
    options: Options
    n_processes: int
    movable: bool

    @staticmethod
    def of(problem: Problem, data: Any, options: Options, **axes: tuple[int, ...]) -> Batch:
        """A batch that runs where ``data`` lies. ``axes`` are those of arguments held elsewhere."""
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword arguments: {sorted(unknown)}")
        if calls.is_traced((problem, data)):
            raise ValueError("a batch runs outside jit and vmap; inside them, use jax.vmap(fit)")
        shape, devices = broadcast_axes(problem.leading_axes() | axes), devices_for(data)
        engines.check(options.get("engine", "auto"), devices[0])
        config, schedule = split_schedule(problem.config)
        movable = options.get("engine") != "fused" and may_use_cpu(data, problem)
        host = functools.partial(_on_host_if_cpu, movable or devices[0].platform == "cpu")
        problem = jax.tree.map(host, problem._replace(config=config))
        return Batch(problem, schedule, shape, devices, options, jax.process_count(), movable)

    def load(self, flat: Indices) -> Problem:
        """The problems with these flat indices, each argument with one leading axis."""
        parts = {
            name: pick(array, rank, self.shape, flat)
            for name, (array, rank) in self.problem.arrays().items()
        }
        settings = {name: parts.pop(name) for name in NUMERIC if name in parts}
        config = altered(open_ended(self.problem.config), **settings)
        return self.problem._replace(**parts, config=config)

    def _place(self, size: int, cost: planning.Cost) -> tuple[list[Any], int]:
        """The devices for ``size`` fits, and the streams on each."""
        engine, count = self.options.get("engine", "auto"), len(self.devices)

        def has_kernel() -> bool:
            auto = engine == "auto" and placement.has_kernel(self.problem, cost.shape, cost.dtype)
            return auto or engine == "fused"

        if self.devices[0].platform == "cpu":
            return self.devices, 1
        for_gpus = engine in ("auto", "lanes")
        if self.movable and (
            not for_gpus or placement.cpu_is_faster(size, cost, count, has_kernel)
        ):
            return jax.local_devices(backend="cpu"), 1
        return self.devices, placement.streams(-(-size // count), cost, has_kernel)

    def plan(
        self, size: int, cost: planning.Cost, like: planning.Plan | None = None
    ) -> planning.Plan:
        """How this process runs its share of ``size`` fits. ``like`` sets devices and chunk."""
        share = -(-size // self.n_processes)
        devices, streams = self._place(share, cost) if like is None else (like.devices, 1)
        chunk = self.options.get("chunk_size") if like is None else like.chunk
        plan = planning.plan(
            share, cost, devices, chunk, self.options.get("memory_budget"), streams
        )
        if self.options.get("engine") == "fused-interpreted":  # the interpreter's memory is global
            return plan._replace(workers=1, chunk=size)
        return plan

    def run(
        self,
        program: Callable[..., Any],
        load: Callable[[Indices], Any],
        shape: tuple[int, ...],
        plan: planning.Plan,
        advance: Advance,
        *shared: Any,
    ) -> Any:
        """``program(load(indices), schedule, *shared)`` for every flat index of ``shape``."""
        static = {"engine": self.options.get("engine", "auto"), "platform": plan.platform}
        resident = once_per_device(shared) if shared else tuple

        def call(chunk: Any) -> Any:
            return program(chunk, self.schedule, *resident(), **static)

        if self.n_processes == 1:
            return chunks.run(call, load, shape, plan, advance)
        return processes.run(call, load, shape, plan, advance, shared)


def _on_host_if_cpu(cpu_may_read: bool, leaf: Any) -> Any:
    """What a CPU holds or may have to read goes to NumPy, which slices it much faster."""
    holders = leaf.devices() if isinstance(leaf, jax.Array) else ()
    on_cpu = holders and (cpu_may_read or any(each.platform == "cpu" for each in holders))
    return np.asarray(leaf) if on_cpu else leaf


_solve = calls.program(solve_batch, wait=False)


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
    problem = Problem.of(keys, X, y, sample_weight, initial_points, config)
    n, d = problem.X.shape[-2:]
    problem.check(n)
    batch = Batch.of(problem, problem.X, options)
    size = math.prod(batch.shape)
    cost, table = fit_cost(config, n, d, inputs.float_type(problem.X)), batch.problem.X
    if isinstance(table, np.ndarray):
        cost = cost._replace(transfer=table.nbytes / size)
    plan = batch.plan(size, cost)
    with progress_bar(size, options.get("progress", True)) as advance:
        fits = batch.run(_solve, lambda i: batch.load(i).narrowed(), batch.shape, plan, advance)
    warn_on_failure(fits.status)
    return fits
