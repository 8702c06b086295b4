"""Share a batch among the processes of a distributed job."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxmpa._batch import chunks
from jaxmpa._batch.planning import Plan
from jaxmpa._batch.progress import Advance


def _check_agreement(sample: Any, size: int) -> None:
    """Shares of different batches would be joined without a sign, so compare a few problems."""
    digest = zlib.crc32(str(size).encode())
    for leaf in jax.tree.leaves(sample):
        digest = zlib.crc32(np.asarray(leaf).tobytes(), digest)
    if np.ptp(process_allgather(np.uint32(digest))):
        raise ValueError("every process must pass the same keys, data and settings")


def run(
    program: Callable[[Any], Any],
    load: Callable[[Any], Any],
    shape: tuple[int, ...],
    plan: Plan,
    advance: Advance,
    shared: Any,
) -> Any:
    """:func:`chunks.run`, where each process takes an equal share and all receive the whole.

    ``shared`` is what ``program`` reads beside its chunk, on which the processes must agree too.
    """
    size, processes = math.prod(shape), jax.process_count()
    _check_agreement((load(np.array([0, size // 2, size - 1])), shared), size)
    share = -(-size // processes)
    firsts = np.minimum(np.arange(processes) * share, size - share)  # the last share may overlap
    first = int(firsts[jax.process_index()])

    def load_mine(part: range) -> Any:
        return load(range(first + part.start, first + part.stop))

    mine = chunks.run(program, load_mine, (share,), plan, lambda count: advance(count * processes))
    shares = process_allgather(jax.device_get(mine))
    flat = np.arange(size).reshape(shape)
    owner = flat // share
    with jax.default_device(plan.devices[0]):
        return jax.device_put(jax.tree.map(lambda a: a[owner, flat - firsts[owner]], shares))
