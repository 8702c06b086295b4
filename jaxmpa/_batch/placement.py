"""Whether a batch is worth sending to a GPU, and in how many streams. All from rough estimates.

The figures were measured on an H100 beside 16 Xeon cores. They need only tell clear cases apart.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmpa import _engines as engines
from jaxmpa._batch.planning import Cost, cpu_seconds
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.schedule import Schedule
from jaxmpa._fit.state import prepare

_CALL_SECONDS = 2.5e-3  # to prepare and launch a chunk, however small
_TRANSFER_RATE = 7e9  # bytes a second, from one thread
_MOST_STREAMS = 4

_SPEEDS = {
    (True, True): (0.1e-6, 100),
    (True, False): (1.5e-6, 100),
    (False, True): (10e-6, 80),
    (False, False): (30e-6, 6),
}
"""With a kernel or not, for a tiny model or not: the time of a step, and a full GPU in cores."""


def _gpu_seconds(size: int, cost: Cost, kernel: bool) -> float:
    """The time of ``size`` resident problems on one GPU."""
    step, cores = _SPEEDS[kernel or cost.steps == 0, cost.is_tiny]
    return _CALL_SECONDS + max(cost.steps * step, size * cost.seconds / cores)


def cpu_is_faster(size: int, cost: Cost, n_gpus: int, has_kernel: Callable[[], bool]) -> bool:
    """Whether host data is done sooner where it is. ``has_kernel`` is asked only if it decides."""
    share = math.ceil(size / n_gpus)
    spare = cpu_seconds(size, cost) - share * cost.transfer / _TRANSFER_RATE
    if spare < _gpu_seconds(share, cost, kernel=True):
        return True
    return spare < _gpu_seconds(share, cost, kernel=False) and not has_kernel()


def streams(size: int, cost: Cost, has_kernel: Callable[[], bool]) -> int:
    """The chunks to have under way on a GPU, so that some travel while another trains.

    Each chunk pays for all its steps again, so there are no more than the transfers can hide.
    """

    def hidden(kernel: bool) -> int:
        count = size * cost.transfer / _TRANSFER_RATE / _gpu_seconds(1, cost, kernel)
        return max(min(int(count), _MOST_STREAMS, size), 1)

    return hidden(hidden(True) > hidden(False) and has_kernel())


def has_kernel(problem: Problem, shape: tuple[int, int], dtype: np.dtype[Any]) -> bool:
    """Whether "auto" would train fits like ``problem``, on X of this shape, in a GPU kernel."""
    settings = jax.tree.structure(problem.config)
    history = problem.config.history
    return not history and _has_kernel(settings, problem.seed.shape[-1], shape, dtype)


@functools.lru_cache(maxsize=256)
def _has_kernel(settings: Any, words: int, shape: tuple[int, int], dtype: np.dtype[Any]) -> bool:
    def one(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *shape), dtype)

    config = settings.unflatten([one((), dtype)] * settings.num_leaves)
    data = one((words,), np.uint32), one(shape, dtype), one(shape[:1], bool)
    problem = Problem(*data, None, None, config, one((), bool))
    one_epoch = Schedule(np.float32(1), None)
    state = jax.eval_shape(jax.vmap(lambda problem: prepare(problem, one_epoch)), problem)
    return engines.has_kernel(state.task, state.progress)
