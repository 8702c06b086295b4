"""How a batch is cut into chunks, and how many run at once."""

import functools
import math
from typing import Any, NamedTuple

_CPU_MEMORY = 512 << 20
_CPU_CACHE = 16 << 20  # a chunk that outgrows the cache is slower, not faster
_CPU_CHUNK = 256  # problems that keep the lanes full, cache or no cache
_CHUNK_SECONDS = 1.0  # bounds the work that Ctrl-C cannot take back
_LAUNCH_SECONDS = 1e-3  # of estimated work, that launching one more chunk is worth
_BRIEF_SECONDS = 0.1  # work that is launched with no thought of Ctrl-C


class Cost(NamedTuple):
    """A rough account of one problem: its working memory, and its time on one core."""

    bytes: float
    seconds: float


class Plan(NamedTuple):
    """Where a batch runs, and how many problems go into one call of its program.

    A ``brief`` batch takes one short call on each worker.
    """

    devices: list[Any]
    workers: int
    chunk: int
    brief: bool = False

    @property
    def platform(self) -> str:
        """ "cpu", "gpu" and so on."""
        return self.devices[0].platform


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # knows of affinity and container limits; slow to import

    return cpu_count()


def plan(
    size: int, cost: Cost, devices: list[Any], chunk: int | None, memory: float | None
) -> Plan:
    """Cut ``size`` problems into equal chunks that fit the memory and keep every worker busy."""
    for name, value in (("chunk_size", chunk), ("memory_budget", memory)):
        if value is not None and not value >= 1:
            raise ValueError(f"{name} must be at least 1, not {value!r}")
    if devices[0].platform == "cpu":
        memory = memory or _CPU_MEMORY
        workers = max(1, min(max(_cores(), len(devices)), int(memory // cost.bytes)))
        most = min(
            memory / workers / cost.bytes,
            max(_CPU_CACHE / cost.bytes, _CPU_CHUNK if cost.bytes < 1 << 20 else 1),
            _CHUNK_SECONDS / cost.seconds,
        )
    else:
        workers = len(devices)
        limit = (devices[0].memory_stats() or {}).get("bytes_limit", 4 * _CPU_MEMORY)
        most = (memory or limit / 4) / cost.bytes
    if chunk is None:
        # Chunks are launched one after another, so a little work is best not spread too thin.
        worthwhile = math.ceil(math.sqrt(size * cost.seconds / _LAUNCH_SECONDS))
        busy = min(workers, max(worthwhile, len(devices)))
        rounds = math.ceil(size / max(int(most), 1) / busy)
        chunk = -(-size // (rounds * busy))
        grain = 1 << max(chunk.bit_length() - 4, 0)  # similar batches share a compilation
        chunk = -(-chunk // grain) * grain
    chunk = min(int(chunk), size)
    brief = chunk * workers >= size and size * cost.seconds < _BRIEF_SECONDS
    return Plan(devices, workers, chunk, brief)
