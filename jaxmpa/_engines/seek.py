"""The "seek" engine: one problem at a time, skipping from mistake to mistake."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._engines import vectors
from jaxmpa._engines.epoch import FIRST, Driver, Progress, Task, is_mistake, learn, margin_of


class Seek(Driver):
    """Pays for an update only on the rows that need one. Its progress is held by columns."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """In the form that SIMD units run best."""
        return vectors.call(function, *args)

    def sweep(self, model: Any, count: Array, rate: Array, epoch: Array) -> tuple[Any, Array]:
        """An inner loop finds the next mistake, and the outer one learns from it."""

        def next_mistake(model: Any, start: Array) -> Array:
            def passes(i: Array) -> Array:
                row = self.read(self.tables.rows, i)
                lam = self.call(margin_of, model, row, self.config)
                return (i < self.n_rows) & ~is_mistake(lam, row, self.config)

            return lax.while_loop(passes, lambda i: i + 1, start)

        def step(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            model, count, i = carry
            row, slot = vectors.split(self.fetch(i, epoch))
            lam = self.call(margin_of, model, row, self.config)
            model = self.call(learn, model, lam, row, slot, rate, self.config)
            return model, count + 1, next_mistake(model, i + 1)

        carry = model, count, next_mistake(model, jnp.zeros_like(self.n_rows))
        return lax.while_loop(lambda carry: carry[2] < self.n_rows, step, carry)[:2]


def epochs(task: Task, now: Progress, first: Any, stop: Any) -> Progress:
    """Epochs ``first`` to ``stop`` of one problem."""
    trained = Seek(task, task.terms.n_rows).train(vectors.split(now), first, stop)
    return vectors.join(trained)


@xla.one_kernel
def train(tasks: Task, now: Progress) -> Progress:
    """Train a batch, one problem after another."""
    last = np.uint32(tasks.terms.config.max_epochs)
    return xla.in_turn(lambda one: epochs(*one, first=FIRST, stop=last), (tasks, now))
