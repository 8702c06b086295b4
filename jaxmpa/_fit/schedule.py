"""The number of epochs and their rates, as data, so that neither compiles a new program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa.config import Config, altered

_MOST = 2**30  # of epochs, and of visits: their counts have 32 bits


class Schedule(NamedTuple):
    """``Config.max_epochs``, and the value of an optax schedule in each epoch, padded."""

    n_epochs: Any
    factors: Any

    def within(self, max_visits: int | None, n_rows: Array) -> tuple[Array, Array | None]:
        """The epochs that ``max_visits`` affords, and their factors, in strides as much longer."""
        wanted = jnp.full_like(n_rows, self.n_epochs.astype(jnp.int32))
        if max_visits is None:
            return wanted, self.factors
        affordable = -(-min(max_visits, _MOST) // jnp.maximum(n_rows, 1))
        n_epochs = jnp.minimum(wanted, jnp.maximum(affordable, 2))
        if self.factors is None:
            return n_epochs, None
        epochs = jnp.arange(len(self.factors), dtype=jnp.int32)
        steps = jnp.where(n_epochs < wanted, epochs * wanted // n_epochs, epochs)
        return n_epochs, self.factors.at[steps].get(mode="clip")


def split_schedule(config: Config) -> tuple[Config, Schedule]:
    """``config`` without its optax schedule, which is a new closure every time; and the data."""
    n_epochs = float(min(config.max_epochs, _MOST))
    if isinstance(config.schedule, str):
        return config, Schedule(n_epochs, None)
    factors = _evaluate(config.schedule, config.max_epochs)
    return altered(config, schedule="constant"), Schedule(n_epochs, factors)


def open_ended(config: Config) -> Config:
    """``config`` with ``max_epochs`` as a mere bound, unless it sets the shape of the program."""
    return altered(config, max_epochs=_MOST) if config.max_epochs and not config.history else config


@functools.lru_cache(maxsize=32)
def _evaluate(schedule: Callable[[Any], Any], n_epochs: int) -> np.ndarray:
    """A step at a time, as optax does: some of its schedules misread an array of steps."""
    factors = np.zeros(next(size for size in 4 ** np.arange(4, 16) if size >= n_epochs))
    with jax.core.eval_context(), jax.numpy_dtype_promotion("standard"):
        factors[:n_epochs] = [float(schedule(step)) for step in np.arange(n_epochs, dtype=np.int32)]
    return factors
