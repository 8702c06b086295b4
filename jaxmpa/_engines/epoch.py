"""The one training loop. An engine subclasses :class:`Driver` to change how it is carried out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._backend.arrays import select
from jaxmpa._prepare.rows import Row
from jaxmpa.config import Config, altered
from jaxmpa.rules.base import Epoch, Mistake, Outcome

FIRST = np.uint32(0)
"""Rows and epochs are counted unsigned, which spares every read a check for negative indices."""


class Task(NamedTuple):
    """All that stays fixed while a problem trains.

    The first three are tables, read an entry at a time: by row, by slot and by epoch. ``n_rows``
    counts the live rows, and ``n_axes`` the axes along which they vary. If the rows are a
    shortlist, the table ``places`` holds the numbers by which they find their slots.
    """

    rows: Row
    pool: Array | None
    schedule: Array | None
    config: Config
    n_rows: Array
    n_axes: Array
    max_epochs: Array
    places: Array | None = None


class Tally(NamedTuple):
    """Weighted sums over the rows: those misclassified, and how far they fall short."""

    errors: Array
    shortfall: Array


class Best(NamedTuple):
    """The best model so far, the errors to beat, and the epochs since it was found."""

    model: Any
    errors: Array
    age: Array


class Progress(NamedTuple):
    """All that changes while a problem trains. ``running`` is 1 or 0.

    Unless the best epoch is kept, ``best`` is None, and so is ``margin``, which then never changes.
    """

    model: Any
    best: Best | None
    margin: Array | None
    shortfall: Array
    n_epochs: Array
    n_updates: Array
    running: Array

    @property
    def kept(self) -> Any:
        """The model to return."""
        return self.model if self.best is None else self.best.model


def margin_of(model: Any, row: Row, config: Config) -> Array:
    """λ: the row's score, positive if it lies on its own side."""
    return row.sign * config.algorithm.score(model, row.x)


def is_mistake(lam: Array, row: Row, config: Config) -> Array:
    """Whether the row calls for an update."""
    wrong = config.algorithm.is_mistake(lam, config)
    return wrong if row.weight is None else wrong & (row.weight > 0)


def _shortfall(lam: Array, config: Config) -> Array:
    shortfall = jnp.maximum(config.margin - lam, 0)
    return shortfall if config.saturation is None else jnp.minimum(shortfall, config.saturation)


def target_of(row: Row, slot: Array | None) -> Array | None:
    """A pool slot's one member; or of two, the one of the other class."""
    return slot if slot is None or slot.ndim == 1 else jnp.where(row.sign > 0, slot[0], slot[1])


def learn[T](model: T, lam: Array, row: Row, slot: Array | None, rate: Array, config: Config) -> T:
    """The model after its update on a mistake."""
    shortfall, target = _shortfall(lam, config), target_of(row, slot)
    mistake = Mistake(row.x, row.sign, shortfall, row.weigh(rate), target)
    return config.algorithm.update(model, mistake, config)


def visit[T](
    model: T, count: Array, row: Row, slot: Array | None, rate: Array, config: Config
) -> tuple[T, Array]:
    """One row without a branch: update, and keep the result only if the row was a mistake."""
    lam = margin_of(model, row, config)
    updated = learn(model, lam, row, slot, rate, config), count + 1
    return select(is_mistake(lam, row, config), updated, (model, count))


def _tally_of(lam: Array, row: Row, config: Config) -> Tally:
    error = jnp.where(lam > 0, jnp.zeros_like(lam), jnp.ones_like(lam))
    return Tally(row.weigh(error), row.weigh(_shortfall(lam, config)))


def _add_to_tally(tally: Tally, model: Any, row: Row, config: Config) -> Tally:
    return jax.tree.map(jnp.add, tally, _tally_of(margin_of(model, row, config), row, config))


def tally_all(model: Any, rows: Row, config: Config) -> tuple[Tally, Array]:
    """The tally of all the rows at once, and whether any is a mistake."""
    lam = jax.vmap(margin_of, (None, 0, None))(model, rows, config)
    return jax.tree.map(jnp.sum, _tally_of(lam, rows, config)), is_mistake(lam, rows, config).any()


def begin(model: Any, task: Task, wanted: Array) -> Progress:
    """The progress before training. A start that nothing could improve is finished already."""
    config, zero = task.config, jnp.zeros_like(task.max_epochs)
    tally, improvable = tally_all(model, task.rows, config)
    best = margin = None
    if config.keep == "best":
        errors, margin = lax.stop_gradient(tally.errors), config.margin
        to_beat = errors - config.algorithm.required_gain * jnp.sqrt(errors)
        to_beat -= config.algorithm.required_gain_per_axis * task.n_axes
        best = Best(model, to_beat, jnp.zeros_like(errors))
        improvable &= to_beat > 0
    wanted &= task.max_epochs > 0
    # The tally was the one epoch that such a start needs.
    n_epochs, running = (jnp.where(wanted & c, 1, zero) for c in (~improvable, improvable))
    return Progress(model, best, margin, tally.shortfall, n_epochs, zero, running)


def _open(now: Progress, factor: Array | None, task: Task, config: Config) -> tuple[Any, ...]:
    """The model and the rate for an epoch, and its empty count and tally."""
    dtype = now.shortfall.dtype
    epoch = Epoch(task.n_rows.astype(dtype), now.shortfall, task.n_axes)
    model, rate = config.algorithm.begin_epoch(now.model, epoch, config)
    if config.schedule == "linear":
        factor = 1 - now.n_epochs.astype(dtype) / jnp.maximum(task.max_epochs.astype(dtype), 1)
    rate, zero = rate if factor is None else rate * factor, jnp.zeros_like(now.shortfall)
    return model, rate, jnp.zeros_like(now.n_updates), Tally(zero, zero)


def _close(now: Progress, model: Any, count: Array, tally: Tally, task: Task) -> Progress:
    """The progress after an epoch that ended with ``model``, after ``count`` updates."""
    config, best, margin, n_epochs = task.config, now.best, now.margin, now.n_epochs + 1
    running = (count > 0) & (n_epochs < task.max_epochs)
    if best is not None and margin is not None:
        better = Best(model, tally.errors, jnp.zeros_like(best.age))
        # Sums of weights round, and a tie must not pass for a gain.
        gain = tally.errors < best.errors * (1 - 1e-6)
        best = select(gain, better, best._replace(age=best.age + 1))
        running &= best.errors > 0
        if config.patience is not None:
            running &= best.age < config.patience
        outcome = Outcome(tally.errors, count.astype(margin.dtype), task.n_axes)
        margin = config.algorithm.next_margin(margin, outcome, config)
    running, n_updates = jnp.where(running, now.running, 0), now.n_updates + count
    return Progress(model, best, margin, tally.shortfall, n_epochs, n_updates, running)


def _close_if_running(now: Progress, *outcome: Any) -> Progress:
    return select(now.running > 0, _close(now, *outcome), now)


class Driver:
    """Runs the epochs of one problem, visiting each of its first ``n_rows`` rows in turn.

    As it stands this is the plain engine: ordinary JAX, which takes any rule.
    """

    only_while_running = False
    """Whether no epoch is ever run on a problem that has finished."""

    def __init__(self, task: Task, n_rows: Array | int) -> None:
        self.task, self.n_rows = task, n_rows
        self.held = self.hold(task._replace(rows=None, pool=None, schedule=None, places=None))

    def hold[T](self, tree: T) -> T:
        """Values in the form that :meth:`call` takes."""
        return tree

    def call[T](self, function: Callable[..., T], *args: Any) -> T:
        """Apply a function that was written for one problem."""
        return function(*args)

    def read[T](self, table: T, index: Array) -> T:
        """One entry of a table, held."""
        return self.hold(xla.entry(table, index))

    def fetch(self, i: Array, epoch: Array) -> tuple[Row, Array | None]:
        """Row i, and the pool slot that goes with it in this epoch."""
        row, slot = self.read(self.task.rows, i), self.task.config.algorithm.slot
        if self.task.places is None:
            return row, self.read(self.task.pool, slot(i, epoch))
        return row, self.look_up(
            self.task.pool, lambda place: slot(place, epoch), xla.entry(self.task.places, i)
        )

    def look_up(self, table: Any, index_of: Callable[[Array], Array], place: Array) -> Array:
        """The entry of a table for a place, which each problem has for itself."""
        return self.read(table, index_of(place))

    def each_row[T](self, step: Callable[[Array, T], T], carry: T) -> T:
        """``carry = step(i, carry)`` for each row in turn."""
        n = self.n_rows
        stop = np.uint32(n) if isinstance(n, int) else n.astype(jnp.uint32)
        return lax.fori_loop(FIRST, stop, step, carry)

    def sweep[T](
        self, model: T, count: Array, rate: Array, epoch: Array, config: Config
    ) -> tuple[T, Array]:
        """Learn from each mistake in turn, counting them."""

        def step(i: Array, carry: tuple[T, Array]) -> tuple[T, Array]:
            return self.call(visit, *carry, *self.fetch(i, epoch), rate, config)

        return self.each_row(step, (model, count))

    def epoch(self, now: Progress, epoch: Array) -> Progress:
        """One epoch. A problem that has finished stays as it is."""
        config, factor = self.held.config, self.read(self.task.schedule, epoch)
        if now.margin is not None:
            config = altered(config, margin=now.margin)
        model, rate, count, tally = self.call(_open, now, factor, self.held, config)
        model, count = self.sweep(model, count, rate, epoch, config)

        def add(i: Array, tally: Tally) -> Tally:
            return self.call(_add_to_tally, tally, model, self.read(self.task.rows, i), config)

        if config.keep == "best" or config.step_budget is not None:
            tally = self.each_row(add, tally)
        close = _close if self.only_while_running else _close_if_running
        return self.call(close, now, model, count, tally, self.held)

    def any_running(self, now: Progress) -> Array:
        """Whether there is work left."""
        return jax.tree.leaves(now.running)[0].max() > 0

    def train(self, now: Progress, first: Any, stop: Any) -> Progress:
        """Epochs ``first`` to ``stop``, or until there is no work left."""
        return lax.while_loop(
            lambda carry: (carry[1] < stop) & self.any_running(carry[0]),
            lambda carry: (self.epoch(*carry), carry[1] + 1),
            (now, first),
        )[0]
