"""Engines decide in what order and shape to call a rule. They know no rule by name."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

from jaxmpa.engines import lanes, seek
from jaxmpa.engines.epoch import Progress, Task

ENGINES = ("auto", "seek", "lanes", "fused", "fused-interpreted")


def choose(tasks: Task, now: Progress, platform: str) -> str:
    """The faster engine, from shapes alone: lanes win on a CPU for many small models."""
    if platform != "cpu":
        return "lanes"
    return "lanes" if len(now.running) >= lanes.CPU_LANES and lanes.is_small(tasks, now) else "seek"


def train_batch(tasks: Task, now: Progress, engine: str, platform: str) -> Progress:
    """Train the problems along the first axis to the end."""
    engine = choose(tasks, now, platform) if engine == "auto" else engine
    if engine.startswith("fused"):
        from jaxmpa.engines import fused  # Pallas is slow to import

        return fused.train(tasks, now, interpret=engine != "fused")
    return seek.train(tasks, now) if engine == "seek" else lanes.train(tasks, now, platform)


def with_leading_axes(tree: Any, count: int, shape: tuple[int, ...]) -> Any:
    """``tree`` with the first ``count`` axes of every leaf reshaped to ``shape``."""
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[count:]), tree)


@custom_vmap
def train(task: Task, now: Progress) -> Progress:
    """Train problems with any leading axes. Under ``vmap``, one engine gets the whole batch."""
    shape = now.running.shape
    tasks, flat = with_leading_axes((task, now), len(shape), (now.running.size,))
    return with_leading_axes(train_batch(tasks, flat, "auto", jax.default_backend()), 1, shape)


@train.def_vmap
def _(size: int, batched: list[Any], task: Task, now: Progress) -> tuple[Progress, Any]:
    def widen(is_batched: bool, leaf: jax.Array) -> jax.Array:
        return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

    trained = train(*jax.tree.map(widen, batched, [task, now]))
    return trained, jax.tree.map(lambda _: True, trained)
