"""Fit one problem or many, whole or an epoch at a time."""

from typing import Unpack

from jax import Array
from numpy.typing import ArrayLike

from jaxmpa._backend import calls, sharding
from jaxmpa._backend.derivatives import differentiated_as
from jaxmpa._backend.devices import platform_of, preferring_cpu
from jaxmpa._batch import problems
from jaxmpa._batch.planning import Options
from jaxmpa._engines import plain, seek
from jaxmpa._engines.epoch import Progress, Task
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.program import solve_one
from jaxmpa._fit.schedule import Schedule, open_ended, split_schedule
from jaxmpa._fit.state import State, prepare
from jaxmpa.config import Config
from jaxmpa.result import Fit
from jaxmpa.status import raise_on_failure, warn_on_failure

DEFAULT = Config()


def _check_one(problem: Problem) -> None:
    problem.check()
    sharding.refuse_explicit_axes(problem)
    if extra := problem.leading_axes():
        raise ValueError(
            f"one fit takes one key, X of shape (rows, features) and scalar settings, but got X "
            f"of shape {problem.X.shape} and the leading axes {extra}; use fit_batch for many"
        )


def _arguments(problem: Problem) -> tuple[Problem, Schedule]:
    """One problem as a program takes it, and its schedule."""
    config, schedule = split_schedule(problem.config)
    if not calls.is_traced(problem):  # a derivative needs a loop of known length
        config = open_ended(config)
    return problem._replace(config=config).narrowed(), schedule


_init, _fit = calls.program(prepare), calls.program(solve_one)


def fit(
    key: Array,
    X: ArrayLike,
    y: ArrayLike,
    config: Config = DEFAULT,
    *,
    sample_weight: ArrayLike | None = None,
    initial_points: ArrayLike | None = None,
) -> Fit:
    """Train one classifier. It works under ``jit``, ``vmap`` and ``grad``.

    Args:
        key: a JAX random key.
        X: the rows, ``(n, d)``.
        y: two distinct numeric or boolean labels, ``(n,)``.
        config: the settings.
        sample_weight: a weight for each row; 0 means that the row is absent.
        initial_points: d starting points, ``(d, d)``, or another fit's ``points``, in place of
            the bisector's.

    Raises:
        ValueError: on bad input. Under ``jit`` or ``vmap`` only shapes can raise; a fault in the
            values then gives a ``status`` and a NaN boundary.

    >>> import jax
    >>> model = fit(jax.random.key(0), [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1])
    >>> round(float(model.points[0, 0]), 3)
    2.5
    """
    _check_one(problem := Problem.of(key, X, y, sample_weight, initial_points, config))
    if calls.is_traced(problem):
        return _fit(*_arguments(problem), platform=platform_of(problem))
    result, status = problems.train(problem, {}, alone=True)
    raise_on_failure(status)
    return result


def fit_batch(
    keys: Array,
    X: ArrayLike,
    y: ArrayLike,
    config: Config = DEFAULT,
    *,
    sample_weight: ArrayLike | None = None,
    initial_points: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Fit:
    """Train many classifiers, on every core, device and process.

    The leading axes of ``keys``, ``X (..., n, d)``, ``y (..., n)``, ``sample_weight (..., n)``,
    ``initial_points (..., d, d)`` and the numeric fields of ``config`` broadcast as in NumPy, and
    the result has that shape. The data is read a chunk at a time, so it may be a memmap. ``X``,
    ``y`` and ``sample_weight`` may also be lists of problems with different numbers of rows.

    A problem with bad values gets a ``status`` and a NaN boundary, and the rest are untouched;
    one :class:`FitWarning` reports them all. For ``options`` see :class:`Options`.

    >>> import jax, numpy as np
    >>> keys = jax.random.split(jax.random.key(0), 3)
    >>> rates = Config(learning_rate=np.array([[0.01], [0.1]]))
    >>> fit_batch(keys, [[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1], rates).shape
    (2, 3)
    """
    problem = Problem.of(keys, X, y, sample_weight, initial_points, config)
    problem.check()
    fits, status = problems.train(problem, options)
    warn_on_failure(status)
    return fits


def init(
    key: Array,
    X: ArrayLike,
    y: ArrayLike,
    config: Config = DEFAULT,
    *,
    sample_weight: ArrayLike | None = None,
    initial_points: ArrayLike | None = None,
) -> State:
    """The state of :func:`fit` before its first epoch, for a loop of your own.

    Pass it to :func:`train_epoch` until ``state.done``; ``state.result()`` is the fit so far.
    """
    _check_one(problem := Problem.of(key, X, y, sample_weight, initial_points, config))
    with preferring_cpu(problem.X, problem):  # one fit is a chain of small steps
        state = _init(*_arguments(problem))
    if not calls.is_traced(state.status):
        raise_on_failure(state.status)
    return state


@calls.program
def _train_epoch(task: Task, now: Progress, *, platform: str) -> Progress:
    fast = seek.next_epoch if platform == "cpu" else plain.next_epoch
    return differentiated_as(plain.next_epoch, fast)(task, now)


def train_epoch(state: State) -> State:
    """The state after one more epoch."""
    with preferring_cpu(state):
        progress = _train_epoch(state.task, state.progress, platform=platform_of(state.progress))
    return state._replace(progress=progress)
