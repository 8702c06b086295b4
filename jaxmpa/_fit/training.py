"""Fit one problem, whole or an epoch at a time. Pure, so it works under any JAX transformation."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from jaxmpa import _engines as engines
from jaxmpa._backend import xla
from jaxmpa._backend.devices import platform_of
from jaxmpa._engines.epoch import Driver, Progress, Task
from jaxmpa._fit import inputs
from jaxmpa._fit.problem import Narrowed, Problem, State, check, narrow, prepare
from jaxmpa._fit.program import solve_one
from jaxmpa.config import NUMERIC, Config, split_schedule
from jaxmpa.result import Fit
from jaxmpa.status import raise_on_failure

DEFAULT = Config()


def as_problem(key: Any, X: Any, y: Any, weight: Any, initial: Any, config: Config) -> Problem:
    """The caller's arguments as arrays, with whatever leading axes they have."""
    if not isinstance(config, Config):
        raise ValueError(f"config must be a jaxmpa.Config, not {config!r:.60}")
    initial = None if initial is None else inputs.as_array(initial, "the initial values")
    return Problem(inputs.as_seeds(key), *inputs.as_data(X, y, weight), initial, config)


def leading_axes(problem: Problem) -> dict[str, tuple[int, ...]]:
    """The batch axes of each argument, by name."""
    seed, X, y, weight, initial, config = problem
    axes = {"key": seed.shape[:-1], "X": X.shape[:-2], "y": y.shape[:-1]}
    if weight is not None:
        axes["sample_weight"] = weight.shape[:-1]
    if initial is not None:
        axes["initial values"] = initial.shape[: -len(config.algorithm.initial_shape(1))]
    return axes | {name: getattr(getattr(config, name), "shape", ()) for name in NUMERIC}


def _one(problem: Problem) -> tuple[Narrowed, np.ndarray | None]:
    """One checked problem, ready for a program, and its schedule."""
    check(problem, problem.X.shape[-2])
    if extra := {name: axes for name, axes in leading_axes(problem).items() if axes}:
        raise ValueError(
            f"one fit takes one key, X of shape (rows, features) and scalar settings, but got X "
            f"of shape {problem.X.shape} and the leading axes {extra}; use fit_batch for many"
        )
    config, schedule = split_schedule(problem.config)
    return narrow(problem._replace(config=config)), schedule


_init, _fit = xla.program(prepare), xla.program(solve_one, "platform")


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

    >>> import jax
    >>> model = fit(jax.random.key(0), [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1])
    >>> round(float(model.points[0, 0]), 3)
    2.5
    """
    problem, schedule = _one(as_problem(key, X, y, sample_weight, initial_points, config))
    result = _fit(problem, schedule, platform=platform_of(problem))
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


def _epoch(task: Task, now: Progress, *, platform: str) -> Progress:
    epoch = now.n_epochs.astype(jnp.uint32)
    if platform == "cpu":
        return sequential_vmap(xla.one_kernel(engines.seek.epochs))(task, now, epoch, epoch + 1)
    return Driver(task, len(task.tables.rows.x)).epoch(now, epoch)


_train_epoch = xla.program(_epoch, "platform")


def train_epoch(state: State) -> State:
    """The state after one more epoch."""
    progress = _train_epoch(state.task, state.progress, platform=platform_of(state.progress))
    return state._replace(progress=progress)
