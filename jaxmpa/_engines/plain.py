"""Training in loops of fixed length, which is slow but can be differentiated."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxmpa._engines.epoch import Driver, Progress, Task


def next_epoch(task: Task, now: Progress) -> Progress:
    """One more epoch of one problem."""
    return Driver(task, len(task.rows.x)).epoch(now, now.n_epochs.astype(jnp.uint32))


def train(task: Task, now: Progress) -> Progress:
    """Every epoch of one problem. Reverse mode holds the steps of only one epoch at a time."""
    epoch = jax.checkpoint(lambda _, now: next_epoch(task, now))
    return lax.fori_loop(0, task.config.max_epochs, epoch, now)
