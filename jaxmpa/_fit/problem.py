"""A problem's way through a program: prepare it, train it, and put the result together."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa._backend import xla
from jaxmpa._engines.epoch import Progress, Tables, Task, Terms, begin
from jaxmpa._fit import inputs
from jaxmpa._prepare.rows import arrange
from jaxmpa.boundaries import Boundary
from jaxmpa.config import Config, Packed, altered, is_valid
from jaxmpa.result import Fit
from jaxmpa.rules.base import Start
from jaxmpa.status import Status

MAX_HISTORY = 1 << 26
"""The most numbers that one fit's history may hold."""


class Problem(NamedTuple):
    """The caller's inputs to one fit, or to a batch."""

    seed: Any
    X: Any
    y: Any
    weight: Any
    initial: Any
    config: Config


class Narrowed(NamedTuple):
    """A :class:`Problem` as a program takes it. ``blurred``: did X lose too much on the way?

    In a batch, every array has one leading axis: of the batch's size, or of 1 if it is shared.
    """

    seed: Any
    X: Any
    y: Any
    weight: Any
    initial: Any
    settings: Packed
    blurred: Any


class State(NamedTuple):
    """A fit in progress, from :func:`init`. A pytree."""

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


def history_size(config: Config, n_rows: int, n_features: int) -> int:
    """About how many numbers one fit's history holds."""
    steps = {None: 0, "epoch": 1, "update": n_rows}[config.history] * config.max_epochs
    return steps * (min(n_rows, n_features) + 4) * n_features


def check(problem: Problem, n_rows: int) -> None:
    """Refuse, from shapes alone, what cannot be trained."""
    config, d = problem.config, problem.X.shape[-1]
    inputs.check_size(n_rows, d)
    if history_size(config, n_rows, d) > MAX_HISTORY:
        raise ValueError(
            f"history={config.history!r} over {config.max_epochs} epochs of {n_rows} × {d} data "
            f"would hold more than {MAX_HISTORY} numbers; lower max_epochs"
        )
    if problem.initial is not None:
        shape = config.algorithm.initial_shape(d)
        if problem.initial.shape[-len(shape) :] != shape:
            raise ValueError(
                f"with {d} features the initial values must have shape (..., "
                f"{', '.join(map(str, shape))}), not {problem.initial.shape}"
            )


def narrow(problem: Problem) -> Narrowed:
    """A problem or a batch in the dtypes it is computed in."""
    seed, X, y, weight, initial, config = problem
    dtype = inputs.float_type(X)
    with np.errstate(all="ignore"):  # what overflows gets a status
        blurred = inputs.loses_precision(X, weight, dtype)
        weight = None if weight is None else inputs.narrow_weights(weight, dtype)
        initial = None if initial is None else initial.astype(dtype)
        settings = Packed.of(config, X.ndim - 2, dtype)
        X, y = inputs.cast(X), inputs.narrow_labels(y)
    return Narrowed(seed, X, y, weight, initial, settings, blurred)


def _varying_alike(problem: Narrowed) -> Narrowed:
    """Under ``shard_map``, a loop's carry must vary over every mesh axis that any input does."""

    def axes(leaf: Array) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves(problem)))
    if not every:
        return problem
    return jax.tree.map(lambda a: jax.lax.pcast(a, tuple(every - axes(a)), to="varying"), problem)


def prepare(problem: Narrowed, schedule: Array | None) -> State:
    """Check one problem, put its rows in order and in their frame, and make the start."""
    seed, X, y, weight, initial, settings, blurred = _varying_alike(problem)
    config = settings.unpacked()
    rows, order, classes, status = arrange(seed, X, y, weight, config.shuffle)
    valid = is_valid(config)
    n_rows = rows.n_live
    max_epochs = jnp.full_like(n_rows, config.max_epochs)
    if config.max_visits is not None and len(X) * config.max_epochs > config.max_visits:
        affordable = -(-min(config.max_visits, 2**31 - 1) // jnp.maximum(n_rows, 1))
        max_epochs = jnp.minimum(max_epochs, jnp.maximum(affordable, 2))
        if schedule is not None:  # fewer epochs go through the same schedule in longer strides
            epochs = jnp.arange(config.max_epochs, dtype=jnp.int32)
            schedule = schedule.at[epochs * config.max_epochs // max_epochs].get(mode="clip")
    if schedule is not None:
        schedule = schedule.astype(X.dtype)
        valid &= (jnp.isfinite(schedule) & (schedule >= 0)).all()
    status = jnp.where(valid, status, jnp.int8(Status.BAD_SETTING))
    status = jnp.where((status == 0) & blurred, jnp.int8(Status.PRECISION_LOST), status)

    start = config.algorithm.start(seed, rows, initial, config)
    if start.bisector is not None:  # a margin wider than a class would push the plane out of it
        config = altered(config, margin=config.margin * start.bisector.evenness)
    by_row = start.rows._replace(x=start.rows.x.T)
    task = Task(Tables(by_row, None, schedule), Terms(config, n_rows, max_epochs))
    progress = begin(start.model, start.toll, task, wanted=status == 0)
    pool = xla.if_needed(
        progress.running > 0, lambda: config.algorithm.draw_pool(seed, start, config)
    )
    task = task._replace(tables=Tables(by_row, pool, schedule))
    return State(task, progress, start._replace(pool=pool), order, classes, status)


def boundary_of(model: Any, state: State) -> tuple[Boundary, Array]:
    """``model`` in the caller's coordinates, all NaN if the fit failed; and the status."""
    config = state.task.terms.config
    boundary = config.algorithm.finish(model, state.start, config)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(boundary)]).all()
    status = jnp.where((state.status == 0) & ~finite, jnp.int8(Status.BROKE_DOWN), state.status)
    return jax.tree.map(lambda leaf: jnp.where(status == 0, leaf, jnp.nan), boundary), status


def conclude(state: State) -> Fit:
    """The result of one problem."""
    boundary, status = boundary_of(state.progress.kept, state)
    return Fit(boundary, state.classes, status, state.progress.n_epochs, state.progress.n_updates)
