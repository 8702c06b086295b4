"""Training with a record of its course. It takes plain scans, so no engine pays for it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._backend.draws import ranked
from jaxmpa._engines.epoch import Driver, Progress, Task, tally_all, target_of, visit
from jaxmpa._fit.state import State, boundary_of, conclude
from jaxmpa.config import Config
from jaxmpa.result import Fit, History


class _Recorder(Driver):
    """Keeps the model, the count of updates and the target after each row of the last sweep."""

    steps: Any

    def sweep(
        self, model: Any, count: Array, rate: Array, epoch: Array, config: Config
    ) -> tuple[Any, Array]:
        def step(carry: tuple[Any, Array], i: Array) -> tuple[tuple[Any, Array], Any]:
            row, slot = self.fetch(i, epoch)
            after = visit(*carry, row, slot, rate, config)
            return after, (after[0], after[1] > carry[1], target_of(row, slot))

        carry, self.steps = lax.scan(step, (model, count), jnp.arange(self.n_rows, dtype="uint32"))
        return carry


def _record(task: Task, start: Progress) -> tuple[Progress, Any]:
    def epoch(now: Progress, index: Array) -> tuple[Progress, Any]:
        recorder = _Recorder(task, len(task.rows.x))
        after = recorder.epoch(now, index)
        if task.config.history == "epoch":
            return after, after.model
        models, moved, targets = recorder.steps
        return after, (models, moved & (now.running > 0), targets)

    return lax.scan(epoch, start, jnp.arange(task.config.max_epochs, dtype=jnp.uint32))


def _prepend(first: Any, rest: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), first, rest)


def train_with_history(state: State, in_kernel: bool = False) -> Fit:
    """Train one problem to the end, recording what ``Config.history`` asks for."""
    config, first = state.task.config, state.progress.model
    progress, steps = (xla.one_kernel(_record) if in_kernel else _record)(
        state.task, state.progress
    )
    row = target = None
    if config.history == "epoch":
        models = _prepend(first, steps)
    else:
        models, moved, target = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), steps)
        visits = _prepend(jnp.int32(-1), ranked(moved))
        time = jnp.arange(len(visits), dtype=jnp.int32)
        real = (time > 0) & (time <= progress.n_updates)
        entries = visits[jnp.minimum(time, progress.n_updates)] + 1
        models = jax.tree.map(lambda leaf: leaf[entries], _prepend(first, models))
        row = jnp.where(real, state.order[visits % len(state.order)], -1)
        if target is not None:
            target = _prepend(jnp.zeros(target.shape[1:], target.dtype), target)[entries]
            target = jnp.where(real[:, None], state.start.frame.leave(target), jnp.nan)

    def describe(model: Any) -> tuple[Any, Array]:
        boundary, status = boundary_of(model, state)
        errors = tally_all(model, state.task.rows, config)[0].errors
        return boundary, jnp.where(status == 0, errors, jnp.nan)

    boundaries, errors = lax.map(describe, models, batch_size=64)
    history = History(boundaries, errors, row, target)
    return dataclasses.replace(conclude(state._replace(progress=progress)), history=history)
