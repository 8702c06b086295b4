"""The compiled program behind every fit: prepare a batch, train it, and conclude."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.sharding import PartitionSpec

from jaxmpa import _engines as engines
from jaxmpa._backend import linalg, xla
from jaxmpa._fit.history import train_with_history
from jaxmpa._fit.problem import Narrowed, conclude, prepare
from jaxmpa.result import Fit

_KERNEL_NUMBERS = 1 << 17  # a larger problem is better off with library products on every core


def _each(function: Callable[..., Any], batch: Any, *shared: Any, small: bool) -> Any:
    """Map over a batch. Small problems go one by one through a kernel, and stay in the cache."""

    def in_turn(batch: Any, *shared: Any) -> Any:
        return xla.in_turn(lambda one: function(one, *shared), batch)

    alone = len(jax.tree.leaves(batch)[0]) == 1
    together = in_turn if alone else jax.vmap(function, (0, *(None for _ in shared)))
    return (xla.one_kernel(in_turn, together) if small else together)(batch, *shared)


def solve_batch(batch: Narrowed, schedule: Array | None, *, engine: str, platform: str) -> Fit:
    """Fit the problems along the first axis."""
    size, (n, d) = max(map(len, jax.tree.leaves(batch))), batch.X.shape[1:]
    batch = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *leaf.shape[1:])), batch)
    small = platform == "cpu" and d <= min(n, linalg.SMALL) and n * d <= _KERNEL_NUMBERS
    states = _each(prepare, batch, schedule, small=small)
    if states.task.terms.config.history:
        return jax.vmap(train_with_history)(states)
    progress = engines.train(states.task, states.progress, engine, platform)
    return _each(conclude, states._replace(progress=progress), small=small)


def _by_device(solve: Callable[[Narrowed, Any], Fit], batch: Narrowed, schedule: Any) -> Fit:
    """Give each device of the batch's mesh its own problems: XLA cannot partition a kernel."""
    shardings = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves(batch)]
    if any(any(sharding.spec) for sharding in shardings):
        raise ValueError("fit cannot follow Explicit mesh axes; use Auto ones, or jax.shard_map")
    mesh = max((sharding.mesh for sharding in shardings), key=lambda mesh: mesh.size)
    if mesh.size <= 1 or not mesh.are_all_axes_auto:
        return solve(batch, schedule)
    spec = PartitionSpec(mesh.axis_names if len(batch.X) % mesh.size == 0 else None)
    specs = {"in_specs": (spec, PartitionSpec()), "out_specs": spec}
    return jax.shard_map(solve, mesh=mesh, **specs)(batch, schedule)


def solve_one(problem: Narrowed, schedule: Array | None, *, platform: str) -> Fit:
    """Fit one problem. Under ``vmap``, however nested, the whole batch goes to one engine."""

    @custom_vmap
    def solve(batch: Narrowed, schedule: Array | None) -> Fit:
        return _by_device(partial(solve_batch, engine="auto", platform=platform), batch, schedule)

    @solve.def_vmap
    def _(size: int, batched: list[Any], batch: Narrowed, schedule: Array | None) -> Any:
        def widen(is_batched: bool, leaf: Array) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

        batch = jax.tree.map(widen, batched[0], batch)
        shape = batch.X.shape[:2]
        fits = solve(engines.with_leading_axes(batch, 2, (size * shape[1],)), schedule)
        return engines.with_leading_axes(fits, 1, shape), jax.tree.map(lambda _: True, fits)

    batch = engines.with_leading_axes(problem, 0, (1,))
    return engines.with_leading_axes(solve(batch, schedule), 1, ())
