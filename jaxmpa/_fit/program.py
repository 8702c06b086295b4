"""The compiled program behind every fit: prepare a batch, train it, and conclude."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxmpa import _engines as engines
from jaxmpa._backend import sharding, xla
from jaxmpa._backend.arrays import with_leading_axes
from jaxmpa._backend.derivatives import differentiated_as
from jaxmpa._engines import plain
from jaxmpa._fit.history import train_with_history
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.schedule import Schedule
from jaxmpa._fit.state import conclude, prepare
from jaxmpa.result import Fit

_KERNEL_FEATURES = 48  # a wider problem is better off with library products

_prepare, _conclude = xla.traced_once(prepare), xla.traced_once(conclude)


class Chunk(NamedTuple):
    """The inputs of a program. Of the problems along the first axis, the first ``count`` are real.

    Every argument of a call costs time, so each problem's small numbers travel in one row of
    ``numbers``: the numeric settings, the epochs, ``imprecise``, ``width`` and ``table_scale``.
    """

    count: Any
    seed: Any
    X: Any
    y: Any
    sample_weight: Any
    initial: Any
    numbers: Any
    factors: Any

    def problem(self, settings: Any) -> tuple[Problem, Schedule]:
        """One problem's part of a chunk, unpacked. ``settings`` is the structure of its config."""
        *leaves, n_epochs, imprecise, width = self.numbers[: settings.num_leaves + 3]
        data = self.seed, self.X, self.y, self.sample_weight, self.initial
        rest = imprecise > 0, width.astype(jnp.int32), self.numbers[settings.num_leaves + 3 :]
        return Problem(*data, settings.unflatten(leaves), *rest), Schedule(n_epochs, self.factors)


def _solve(
    batch: Any, shared: Any, count: Any, *, unpack: Any, engine: str, platform: str, points: bool
) -> Fit:
    """Fit the problems along the first axis, each of which is ``unpack(one, shared)``."""
    size, n, d = batch.X.shape
    small = d <= min(n, _KERNEL_FEATURES) and xla.is_small(batch.X[0])
    each = partial(xla.map_batch, small=small, count=count) if platform == "cpu" else xla.at_once
    history = unpack(jax.tree.map(lambda leaf: leaf[0], batch), shared)[0].config.history
    if platform == "cpu" and size > 1 and (history or not engines.batches(engine, size, d)):
        # Each problem goes through all three stages while it is in the cache.
        def alone(one: Any, shared: Any) -> Fit:
            given = {"unpack": unpack, "engine": engine, "platform": platform, "points": points}
            fits = _solve(with_leading_axes(one, 0, (1,)), shared, None, **given)
            return with_leading_axes(fits, 1, ())

        return xla.each(alone, batch, shared, count=count)

    states = each(lambda one, shared: _prepare(*unpack(one, shared)), batch, shared)
    if history and platform == "cpu":
        return xla.each(partial(train_with_history, in_kernel=True), states)
    if history:
        return jax.vmap(train_with_history)(states)
    progress = states.progress
    if count is not None:
        real = jnp.arange(size, dtype=jnp.int32) < count
        progress = progress._replace(running=jnp.where(real, progress.running, 0))
    progress = engines.train(states.task, progress, engine, platform)
    return each(_conclude if points else _without_points, states._replace(progress=progress))


def _without_points(state: Any) -> Fit:
    fit = _conclude(state)
    return dataclasses.replace(fit, boundary=fit.boundary.for_scoring())


def solve_chunk(chunk: Chunk, *, settings: Any, engine: str, platform: str, points: bool) -> Fit:
    """Fit a chunk. An array that its problems share may have 1 along the first axis."""
    size, batch = len(chunk.numbers), chunk._replace(count=None, factors=None)
    batch = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape[1:])), batch)

    def unpack(one: Chunk, factors: Any) -> tuple[Problem, Schedule]:
        return one._replace(factors=factors).problem(settings)

    given = {"unpack": unpack, "engine": engine, "platform": platform, "points": points}
    return _solve(batch, chunk.factors, chunk.count if size > 1 else None, **given)


def _solve_plainly(problem: Problem, schedule: Schedule) -> Fit:
    state = _prepare(problem, schedule)
    if problem.config.history:
        return train_with_history(state)
    return conclude(state._replace(progress=plain.train(state.task, state.progress)))


def solve_one(problem: Problem, schedule: Schedule, *, platform: str) -> Fit:
    """Fit one problem. Under ``vmap``, however nested, the whole batch goes to one engine."""

    @custom_vmap
    def solve(batch: Problem, schedule: Schedule) -> Fit:
        given = {"unpack": lambda *both: both, "engine": "auto", "platform": platform}
        on_device = partial(_solve, count=None, points=True, **given)
        return sharding.by_device(on_device, batch, schedule)

    @solve.def_vmap
    def _(size: int, batched: list[Any], batch: Problem, schedule: Schedule) -> Any:
        def widen(is_batched: bool, leaf: Array) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

        batch = jax.tree.map(widen, batched[0], batch)
        shape = batch.X.shape[:2]
        fits = solve(with_leading_axes(batch, 2, (size * shape[1],)), schedule)
        return with_leading_axes(fits, 1, shape), jax.tree.map(lambda _: True, fits)

    def solve_fast(problem: Problem, schedule: Schedule) -> Fit:
        return with_leading_axes(solve(with_leading_axes(problem, 0, (1,)), schedule), 1, ())

    return differentiated_as(_solve_plainly, solve_fast)(problem, schedule)
