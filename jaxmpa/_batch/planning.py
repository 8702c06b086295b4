"""Where a batch runs, how it is cut into chunks, and how many of those run at once."""

import functools
import math
from typing import Any, NamedTuple, TypedDict

import numpy as np
lazy from joblib import cpu_count

from jaxmpa._data.padding import MANY_FITS, rounded_up
from jaxmpa._engines import Engine
from jaxmpa._fit.problem import history_size
from jaxmpa.config import Config

_CPU_MEMORY = 512 << 20
_CAPACITIES = 16, 256, 1024  # of a CPU's programs
_CHUNK_WORK = 1e10  # operations: about a second, which bounds what Ctrl-C cannot take back
_THREAD_WORK = 8e6  # operations that take as long as starting one more chunk does


class Options(TypedDict, total=False):
    """How a batch is run. No result depends on these, beyond rounding.

    Attributes:
        engine: "auto", "seek", "lanes", "fused", or "fused-interpreted", which runs the GPU
            kernel, very slowly, on any device.
        chunk_size: the problems in one compiled call; by default, set from the memory budget.
        memory_budget: working memory in bytes: by default 512 MB on a CPU, a quarter of a GPU's.
        progress: show a bar on runs of more than a few seconds (the default).
    """

    engine: Engine
    chunk_size: int | None
    memory_budget: float | None
    progress: bool


class Plan(NamedTuple):
    """How to run fits that are padded to one ``shape``.

    A call trains at most ``chunk`` of them, in a program that has room for ``capacity``. So
    batches of many sizes share a program. A ``brief`` batch is a short call for each worker.
    """

    devices: list[Any]
    workers: int
    shape: tuple[int, int]
    chunk: int
    capacity: int
    brief: bool = False

    @property
    def platform(self) -> str:
        """ "cpu", "gpu" and so on."""
        return self.devices[0].platform


@functools.cache
def cores() -> int:
    """The cores that this process may use, within its affinity and its container's limit."""
    return cpu_count()


def fit_bytes(config: Config, n: int, d: int, dtype: np.dtype[Any]) -> float:
    """About how much working memory one fit to n rows of d features takes."""
    m = min(n, d)
    return dtype.itemsize * (
        n * (8 * d + 12) + 12 * m * d + 400 * m + 6 * history_size(config, n, d)
    )


def _fit_work(config: Config, n: int, d: int) -> float:
    """About how many operations it takes at most."""
    m, visits = min(n, d), min(n * config.max_epochs, config.max_visits or math.inf)
    visit = 30 + (m * m if config.boundary == "hyperplane" else config.n_points * (60 + 4 * d))
    return (visits + n) * visit + n * d * (100 + m)


def plan(
    size: int,
    shape: tuple[int, int],
    config: Config,
    n_bytes: float,
    devices: list[Any],
    options: Options,
) -> Plan:
    """Cut ``size`` fits of ``n_bytes`` each into chunks, within the memory, for all workers."""
    chunk, memory = options.get("chunk_size"), options.get("memory_budget")
    work, on_cpu = _fit_work(config, *shape), devices[0].platform == "cpu"
    if on_cpu:
        memory, available = memory or _CPU_MEMORY, max(cores(), len(devices))
        # One more worker than cores has the next chunk loaded by the time that one is free.
        workers = max(1, min(available + 1, int(memory // n_bytes)))
        room = max(int(memory / workers // n_bytes), 1)
        largest = _CAPACITIES[0 if size < MANY_FITS else -1]
        most = max(min(room, largest, int(_CHUNK_WORK // work)), 1)
        # The count k at which k starts and a k-th of the work take least time.
        worthwhile = max(round(math.sqrt(size * work / _THREAD_WORK)), len(devices))
        busy = min(workers, available, worthwhile)
    else:  # one chunk travels to each device while another trains
        memory = memory or (devices[0].memory_stats() or {}).get("bytes_limit", 2 << 30) / 4
        workers, busy = 2 * len(devices), len(devices)
        room = most = max(int(memory / 2 // n_bytes), 1)
    chunk = (
        min(int(chunk), size) if chunk else math.ceil(size / (math.ceil(size / most / busy) * busy))
    )
    capacity = next((k for k in _CAPACITIES if k >= chunk), 0) if on_cpu else rounded_up(chunk)
    if options.get("engine") == "fused-interpreted":  # the interpreter's memory is global
        return Plan(devices, 1, shape, size, size)
    brief = bool(chunk * busy >= size and size * work < _CHUNK_WORK / 10)
    return Plan(devices, workers, shape, chunk, max(min(capacity, room), chunk), brief)
