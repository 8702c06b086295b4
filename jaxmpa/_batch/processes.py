"""Share a batch among the processes of a distributed job."""

import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import process_allgather


def shared[T](compute: Callable[[range], T], size: int, sample: Callable[[], Any]) -> T:
    """``compute(range(size))``, of which each process takes an equal share and receives the whole.

    Shares of different batches would be joined without a sign, so a ``sample()`` of the inputs
    is compared first.
    """
    if (processes := jax.process_count()) == 1:
        return compute(range(size))
    digest = zlib.crc32(str(size).encode())
    for leaf in jax.tree.leaves(sample()):
        digest = zlib.crc32(np.asarray(leaf).tobytes(), digest)
    if np.ptp(process_allgather(np.uint32(digest))):
        raise ValueError("every process must pass the same keys, data and settings")
    share = -(-size // processes)
    firsts = np.minimum(np.arange(processes) * share, size - share)  # the last share may overlap
    first, flat = int(firsts[jax.process_index()]), np.arange(size)
    shares, owner = process_allgather(compute(range(first, first + share))), flat // share
    return jax.tree.map(lambda leaf: leaf[owner, flat - firsts[owner]], shares)
