"""The "seek" engine: one problem at a time, skipping from mistake to mistake."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa.engines import xla
from jaxmpa.engines.epoch import FIRST, Driver, Progress, Task, is_mistake, learn, margin_of


class Seek(Driver):
    """Pays for an update only on the rows that need one."""

    def sweep(self, model: Any, count: Array, rate: Array, epoch: Array) -> tuple[Any, Array]:
        """An inner loop finds the next mistake, and the outer one learns from it."""

        def next_mistake(model: Any, start: Array) -> Array:
            def passes(i: Array) -> Array:
                row = self.read(self.tables.rows, i)
                lam = margin_of(model, row, self.config)
                return (i < self.n_rows) & ~is_mistake(lam, row, self.config)

            return lax.while_loop(passes, lambda i: i + 1, start)

        def step(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            model, count, i = carry
            row, slot = self.fetch(i, epoch)
            model = learn(model, margin_of(model, row, self.config), row, slot, rate, self.config)
            return model, count + 1, next_mistake(model, i + 1)

        carry = model, count, next_mistake(model, jnp.zeros_like(self.n_rows))
        return lax.while_loop(lambda carry: carry[2] < self.n_rows, step, carry)[:2]


def _train(task: Task, now: Progress) -> Progress:
    return Seek(task, task.terms.n_rows).train(now, FIRST, np.uint32(task.terms.config.max_epochs))


def train(tasks: Task, now: Progress) -> Progress:
    """Train a batch, one problem after another."""
    if len(now.running) == 1:  # a map would copy the rows out of the batch
        only = xla.one_kernel(_train)(*jax.tree.map(lambda leaf: leaf[0], (tasks, now)))
        return jax.tree.map(lambda leaf: leaf[None], only)
    return xla.one_kernel(lambda *batch: lax.map(lambda one: _train(*one), batch))(tasks, now)
