"""A fit in progress: how a problem becomes one, and how it becomes the result."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmpa._backend import sharding, xla
from jaxmpa._engines.epoch import Progress, Task, begin
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.schedule import Schedule
from jaxmpa._prepare.rows import arrange
from jaxmpa.boundaries import Boundary
from jaxmpa.config import altered, is_valid
from jaxmpa.result import Fit, summary
from jaxmpa.rules.base import Start
from jaxmpa.status import Status


class State(NamedTuple):
    """A fit in progress, from :func:`init`. A pytree.

    ``order`` holds the caller's index of each row, in the order of the visits.
    """

    task: Task
    progress: Progress
    start: Start
    order: Array
    classes: Array
    status: Array

    @property
    def done(self) -> Array:
        """Whether training has ended; further epochs then change nothing."""
        return self.progress.running == 0

    def result(self) -> Fit:
        """What :func:`fit` would return if training ended here."""
        return conclude(self)

    def __repr__(self) -> str:
        _, _, _, _, n_epochs, n_updates, running = self.progress
        counts = {"n_epochs": n_epochs, "n_updates": n_updates, "running": running}
        return f"State({self.task.config.algorithm!r}, {summary(self.status, **counts)})"


def prepare(problem: Problem, schedule: Schedule) -> State:
    """Check one narrowed problem, put its rows in order and in their frame, and make the start."""
    seed, X, y, weight, initial, config, imprecise, width, scale = sharding.varying_alike(problem)
    config, schedule = jax.tree.map(lambda number: number.astype(X.dtype), (config, schedule))
    rows, order, classes, status = arrange(seed, X, y, weight, config.shuffle)
    valid, n_rows, rule = is_valid(config), rows.n_live, config.algorithm
    max_epochs, factors = schedule.within(config.max_visits, n_rows)
    if factors is not None:
        valid &= (jnp.isfinite(factors) & (factors >= 0)).all()
    status = jnp.where(valid, status, jnp.int8(Status.BAD_SETTING))
    status = jnp.where((status == 0) & imprecise, jnp.int8(Status.PRECISION_LOST), status)

    start, rows, model = rule.start(
        seed, rows._replace(width=width, table_scale=scale), initial, config
    )
    if start.bisector is not None:
        config = altered(config, margin=config.margin * start.bisector.margin_unit)
    n_axes = start.frame.active.sum(dtype=X.dtype)
    task = Task(rows.stacked, None, factors, config, n_rows, n_axes, max_epochs)
    progress = begin(model, task, wanted=status == 0)
    pool = xla.if_needed(progress.running > 0, lambda: rule.draw_pool(seed, rows, model, config))
    return State(task._replace(pool=pool), progress, start, order, classes, status)


def boundary_of(model: Any, state: State) -> tuple[Boundary, Array]:
    """``model`` in the caller's coordinates, all NaN if the fit failed; and the status."""
    config = state.task.config
    boundary = config.algorithm.finish(model, state.start, config)
    # A program that only scores then need not work out a hyperplane's points.
    needed = [leaf for leaf in jax.tree.leaves(boundary.for_scoring()) if leaf.size]
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in needed]).all()
    status = jnp.where((state.status == 0) & ~finite, jnp.int8(Status.BROKE_DOWN), state.status)
    return jax.tree.map(lambda leaf: jnp.where(status == 0, leaf, jnp.nan), boundary), status


def conclude(state: State) -> Fit:
    """The result of one problem."""
    boundary, status = boundary_of(state.progress.kept, state)
    now = state.progress
    kept_epoch = now.n_epochs - (0 if now.best is None else now.best.age.astype(jnp.int32))
    kept_epoch = jnp.where(now.n_updates > 0, kept_epoch, 0)
    return Fit(boundary, state.classes, status, now.n_epochs, now.n_updates, None, kept_epoch)
