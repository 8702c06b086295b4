"""Fit one problem, whole or an epoch at a time. Pure, so it works under any JAX transformation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jaxmpa import engines, inputs
from jaxmpa.config import NUMERIC, Config, split_schedule
from jaxmpa.engines import xla
from jaxmpa.engines.epoch import Driver, Progress, Task
from jaxmpa.engines.seek import Seek
from jaxmpa.history import train_with_history
from jaxmpa.problem import Problem, State, check, conclude, narrow, prepare
from jaxmpa.result import Fit
from jaxmpa.status import raise_on_failure

DEFAULT = Config()


def as_problem(key: Any, X: Any, y: Any, weight: Any, initial: Any, config: Config) -> Problem:
    """The caller's arguments as arrays, with whatever leading axes they have."""
    if not isinstance(config, Config):
        raise ValueError(f"config must be a jaxmpa.Config, not {config!r:.60}")
    initial = None if initial is None else inputs.as_array(initial, "the initial values")
    config = jax.tree.map(lambda a: a if isinstance(a, jax.Array) else np.asarray(a), config)
    return Problem(inputs.as_seeds(key), *inputs.as_data(X, y, weight), initial, config)


def leading_axes(problem: Problem) -> dict[str, tuple[int, ...]]:
    """The batch axes of each argument, by name."""
    seed, X, y, weight, initial, config, _ = problem
    axes = {"key": seed.shape[:-1], "X": X.shape[:-2], "y": y.shape[:-1]}
    if weight is not None:
        axes["sample_weight"] = weight.shape[:-1]
    if initial is not None:
        axes["initial values"] = initial.shape[: -len(config.algorithm.initial_shape(1))]
    values = {name: getattr(config, name) for name in NUMERIC}
    return axes | {name: value.shape for name, value in values.items() if value is not None}


def _one(problem: Problem) -> tuple[Problem, np.ndarray | None]:
    """One checked problem, ready for a program, and its schedule."""
    check(problem, problem.X.shape[-2])
    if extra := {name: axes for name, axes in leading_axes(problem).items() if axes}:
        raise ValueError(
            f"one fit takes one key, X of shape (rows, features) and scalar settings, but got X "
            f"of shape {problem.X.shape} and the leading axes {extra}; use fit_batch for many"
        )
    config, schedule = split_schedule(problem.config)
    return narrow(problem._replace(config=config)), schedule


def _solve_one(problem: Problem, schedule: Array | None) -> Fit:
    state = prepare(problem, schedule)
    if problem.config.history:
        return train_with_history(state)
    return conclude(state._replace(progress=engines.train(state.task, state.progress)))


def solve_batch(batch: Problem, schedule: Array | None, *, engine: str, platform: str) -> Fit:
    """Fit the problems along the first axis."""
    states = jax.vmap(prepare, (0, None))(batch, schedule)
    if batch.config.history:
        return jax.vmap(train_with_history)(states)
    progress = engines.train_batch(states.task, states.progress, engine, platform)
    return jax.vmap(conclude)(states._replace(progress=progress))


_init, _fit = xla.program(prepare), xla.program(_solve_one)


def fit(
    key: Array,
    X: Any,
    y: Any,
    config: Config = DEFAULT,
    *,
    sample_weight: Any = None,
    initial_points: Any = None,
) -> Fit:
    """Train one classifier.

    Args:
        key: a JAX random key.
        X: the rows, ``(n, d)``.
        y: two distinct numeric or boolean labels, ``(n,)``.
        config: the settings.
        sample_weight: a weight for each row; 0 means that the row is absent.
        initial_points: d starting points, ``(d, d)``, in place of the bisector's.

    Raises:
        ValueError: on bad input. Under ``jit`` or ``vmap`` only shapes can raise; a fault in the
            values then gives a ``status`` and a NaN boundary.

    >>> model = fit(jax.random.key(0), [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1])
    >>> round(float(model.points[0, 0]), 3)
    2.5
    """
    result = _fit(*_one(as_problem(key, X, y, sample_weight, initial_points, config)))
    if not xla.is_traced(result.status):
        raise_on_failure(result.status)
    return result


def init(
    key: Array,
    X: Any,
    y: Any,
    config: Config = DEFAULT,
    *,
    sample_weight: Any = None,
    initial_points: Any = None,
) -> State:
    """The state of :func:`fit` before its first epoch, for a loop of your own.

    Pass it to :func:`train_epoch` until ``state.done``; ``state.result()`` is the fit so far.
    """
    state = _init(*_one(as_problem(key, X, y, sample_weight, initial_points, config)))
    if not xla.is_traced(state.status):
        raise_on_failure(state.status)
    return state


def _epoch(task: Task, now: Progress) -> Progress:
    def seeking(task: Task, now: Progress) -> Progress:
        return Seek(task, task.terms.n_rows).epoch(now, now.n_epochs.astype(jnp.uint32))

    if jax.default_backend() == "cpu":
        return sequential_vmap(xla.one_kernel(seeking))(task, now)
    return Driver(task, len(task.tables.rows.x)).epoch(now, now.n_epochs.astype(jnp.uint32))


_train_epoch = xla.program(_epoch)


def train_epoch(state: State) -> State:
    """The state after one more epoch."""
    return state._replace(progress=_train_epoch(state.task, state.progress))
