"""The "seek" engine: one problem at a time, skipping from mistake to mistake."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._engines.epoch import FIRST, Driver, Progress, Task, is_mistake, learn, margin_of
from jaxmpa._engines.rewrite import vectors
from jaxmpa.config import Config


class Seek(Driver):
    """Pays for an update only on the rows that need one. Its progress is held by columns."""

    only_while_running = True

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """In the form that SIMD units run best."""
        return vectors.call(function, *args)

    def sweep(
        self, model: Any, count: Array, rate: Array, epoch: Array, config: Config
    ) -> tuple[Any, Array]:
        """An inner loop finds the next mistake, and the outer one learns from it."""
        n_rows = jnp.asarray(self.n_rows, jnp.uint32)

        def next_mistake(model: Any, start: Array) -> Array:
            def passes(i: Array) -> Array:
                row = self.read(self.task.rows, i)
                lam = self.call(margin_of, model, row, config)
                return (i < n_rows) & ~is_mistake(lam, row, config)

            return lax.while_loop(passes, lambda i: i + 1, start)

        def step(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            model, count, i = carry
            row, slot = vectors.split(self.fetch(i, epoch))
            lam = self.call(margin_of, model, row, config)
            model = self.call(learn, model, lam, row, slot, rate, config)
            return model, count + 1, next_mistake(model, i + 1)

        carry = model, count, next_mistake(model, jnp.zeros_like(n_rows))
        return lax.while_loop(lambda carry: carry[2] < n_rows, step, carry)[:2]


def _epochs(task: Task, now: Progress, first: Any, stop: Any) -> Progress:
    return vectors.join(Seek(task, task.n_rows).train(vectors.split(now), first, stop))


@xla.kernel_for_each
def next_epoch(task: Task, now: Progress) -> Progress:
    """One more epoch of one problem."""
    epoch = now.n_epochs.astype(jnp.uint32)
    return _epochs(task, now, epoch, epoch + 1)


@xla.traced_once
def _train_one(problem: tuple[Task, Progress]) -> Progress:
    return _epochs(*problem, first=FIRST, stop=np.uint32(problem[0].config.max_epochs))


@xla.one_kernel
def train(tasks: Task, now: Progress) -> Progress:
    """Train a batch, one problem after another."""
    return xla.each(_train_one, (tasks, now))
