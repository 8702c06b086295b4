"""The one training loop. An engine subclasses :class:`Driver` to change how it is carried out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend.arrays import take
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import POOL_SIZE
from jaxmpa.config import Config
from jaxmpa.rules.base import Epoch, Mistake

T = TypeVar("T")
FIRST = np.uint32(0)
"""Rows and epochs are counted unsigned, which spares every read a check for negative indices."""


class Tables(NamedTuple):
    """What training reads an entry at a time: by row, by pool slot and by epoch.

    That index comes first in each, so here ``rows.x`` is ``(n, d)``.
    """

    rows: Rows
    pool: Array | None
    schedule: Array | None


class Terms(NamedTuple):
    """A problem's scalars."""

    config: Config
    n_rows: Array
    max_epochs: Array


class Task(NamedTuple):
    """All that stays fixed while a problem trains."""

    tables: Tables
    terms: Terms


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
    """All that changes while a problem trains. ``running`` is 1 or 0."""

    model: Any
    best: Best | None
    shortfall: Array
    n_epochs: Array
    n_updates: Array
    running: Array

    @property
    def kept(self) -> Any:
        """The model to return."""
        return self.model if self.best is None else self.best.model


def select(condition: Array, chosen: T, other: T) -> T:
    """``jnp.where`` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def margin_of(model: Any, row: Rows, config: Config) -> Array:
    """λ: the row's score, positive if it lies on its own side."""
    return row.sign * config.algorithm.score(model, row.x)


def is_mistake(lam: Array, row: Rows, config: Config) -> Array:
    """Whether the row calls for an update."""
    wrong = config.algorithm.is_mistake(lam, config)
    return wrong if row.weight is None else wrong & (row.weight > 0)


def _shortfall(lam: Array, config: Config) -> Array:
    shortfall = jnp.maximum(config.margin - lam, 0)
    return shortfall if config.saturation is None else jnp.minimum(shortfall, config.saturation)


def target_of(row: Rows, slot: Array | None) -> Array | None:
    """Of a pool slot's two members, the one of the other class."""
    return None if slot is None else jnp.where(row.sign > 0, slot[0], slot[1])


def learn(model: T, lam: Array, row: Rows, slot: Array | None, rate: Array, config: Config) -> T:
    """The model after its update on a mistake."""
    shortfall, target = _shortfall(lam, config), target_of(row, slot)
    mistake = Mistake(row.x, row.sign, shortfall, row.weigh(rate), target)
    return config.algorithm.update(model, mistake, config)


def visit(
    model: T, count: Array, row: Rows, slot: Array | None, rate: Array, config: Config
) -> tuple[T, Array]:
    """One row without a branch: update, and keep the result only if the row was a mistake."""
    lam = margin_of(model, row, config)
    updated = learn(model, lam, row, slot, rate, config), count + 1
    return select(is_mistake(lam, row, config), updated, (model, count))


def charge(lam: Array, row: Rows, config: Config) -> Tally:
    """A row's part in the tally."""
    error = jnp.where(lam > 0, jnp.zeros_like(lam), jnp.ones_like(lam))
    return Tally(row.weigh(error), row.weigh(_shortfall(lam, config)))


def _add_charge(tally: Tally, model: Any, row: Rows, config: Config) -> Tally:
    return jax.tree.map(jnp.add, tally, charge(margin_of(model, row, config), row, config))


def survey(model: Any, rows: Rows, config: Config) -> tuple[Tally, Array]:
    """The tally of all the rows at once, and whether any is a mistake."""
    lam = jax.vmap(margin_of, (None, 0, None))(model, rows, config)
    return jax.tree.map(jnp.sum, charge(lam, rows, config)), is_mistake(lam, rows, config).any()


def begin(model: Any, toll: float, task: Task, wanted: Array) -> Progress:
    """The progress before training. A start that nothing could improve is finished already."""
    config, _, max_epochs = task.terms
    tally, improvable = survey(model, task.tables.rows, config)
    zero, best = jnp.zeros_like(max_epochs), None
    if config.keep == "best":
        best = Best(
            model, tally.errors - toll * jnp.sqrt(tally.errors), jnp.zeros_like(tally.errors)
        )
        improvable &= best.errors > 0
    wanted &= max_epochs > 0
    # The survey was the one epoch that such a start needs.
    n_epochs, running = (jnp.where(wanted & c, 1, zero) for c in (~improvable, improvable))
    return Progress(model, best, tally.shortfall, n_epochs, zero, running)


def _open(now: Progress, factor: Array | None, terms: Terms) -> tuple[Any, Array, Array, Tally]:
    epoch = Epoch(terms.n_rows.astype(now.shortfall.dtype), now.shortfall)
    model, rate = terms.config.algorithm.begin_epoch(now.model, epoch, terms.config)
    rate, zero = rate if factor is None else rate * factor, jnp.zeros_like(now.shortfall)
    return model, rate, jnp.zeros_like(now.n_updates), Tally(zero, zero)


def _close(now: Progress, model: Any, count: Array, tally: Tally, terms: Terms) -> Progress:
    best, n_epochs = now.best, now.n_epochs + 1
    running = (count > 0) & (n_epochs < terms.max_epochs)
    if best is not None:
        better = Best(model, tally.errors, jnp.zeros_like(best.age))
        # Sums of weights round, and a tie must not pass for a gain.
        gain = tally.errors < best.errors * (1 - 1e-6)
        best = select(gain, better, best._replace(age=best.age + 1))
        running &= best.errors > 0
        if terms.config.patience is not None:
            running &= best.age < terms.config.patience
    running = jnp.where(running, now.running, 0)
    after = Progress(model, best, tally.shortfall, n_epochs, now.n_updates + count, running)
    return select(now.running > 0, after, now)


class Driver:
    """Runs the epochs of one problem, visiting each of its first ``n_rows`` rows in turn."""

    def __init__(self, task: Task, n_rows: Array | int) -> None:
        self.tables, self.terms = task
        self.config = self.terms.config
        self.n_rows = np.uint32(n_rows) if isinstance(n_rows, int) else n_rows.astype(jnp.uint32)

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Apply a function that was written for one problem."""
        return function(*args)

    def read(self, table: T, index: Array) -> T:
        """One entry of a table."""
        return jax.tree.map(lambda leaf: take(leaf, index), table)

    def fetch(self, i: Array, epoch: Array) -> tuple[Rows, Array | None]:
        """Row i, and the pool slot that goes with it in this epoch."""
        slot = (i + epoch) & np.uint32(POOL_SIZE - 1)
        return self.read(self.tables.rows, i), self.read(self.tables.pool, slot)

    def sweep(self, model: T, count: Array, rate: Array, epoch: Array) -> tuple[T, Array]:
        """Learn from each mistake in turn, counting them."""

        def step(i: Array, carry: tuple[T, Array]) -> tuple[T, Array]:
            return self.call(visit, *carry, *self.fetch(i, epoch), rate, self.config)

        return lax.fori_loop(FIRST, self.n_rows, step, (model, count))

    def epoch(self, now: Progress, epoch: Array) -> Progress:
        """One epoch. A problem that has finished stays as it is."""
        factor = self.read(self.tables.schedule, epoch)
        model, rate, count, tally = self.call(_open, now, factor, self.terms)
        model, count = self.sweep(model, count, rate, epoch)

        def add(i: Array, tally: Tally) -> Tally:
            return self.call(_add_charge, tally, model, self.read(self.tables.rows, i), self.config)

        if self.config.keep == "best" or self.config.step_budget is not None:
            tally = lax.fori_loop(FIRST, self.n_rows, add, tally)
        return self.call(_close, now, model, count, tally, self.terms)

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
