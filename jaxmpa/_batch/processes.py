"""Share a batch among the processes of a distributed job."""

import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import process_allgather


def _firsts(size: int) -> tuple[np.ndarray, int]:
    """Where each process's share begins, and its length. The last may overlap the one before."""
    length = -(-size // jax.process_count())
    return np.minimum(np.arange(jax.process_count()) * length, size - length), length


def own_share(size: int, sample: Callable[[], Any]) -> range:
    """This process's part of ``range(size)``.

    Shares of different batches would be joined without a sign, so a ``sample()`` of the inputs
    is compared first.
    """
    if jax.process_count() == 1:
        return range(size)
    digest = zlib.crc32(str(size).encode())
    for leaf in jax.tree.leaves(sample()):
        digest = zlib.crc32(np.asarray(leaf).tobytes(), digest)
    if np.ptp(process_allgather(np.uint32(digest))):
        raise ValueError("every process must pass the same keys, data and settings")
    firsts, length = _firsts(size)
    return range(first := int(firsts[jax.process_index()]), first + length)


def gathered[T](results: T, size: int) -> T:
    """The results of the whole batch, from those of each process's :func:`own_share`."""
    if jax.process_count() == 1:
        return results
    (firsts, length), flat = _firsts(size), np.arange(size)
    owner = flat // length
    return jax.tree.map(lambda leaf: leaf[owner, flat - firsts[owner]], process_allgather(results))
