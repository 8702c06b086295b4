"""Run chunks of work on every local core or device, and join their results."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxmpa._backend.calls import with_these_settings
from jaxmpa._batch.planning import Plan
from jaxmpa._data.padding import aligned

_AHEAD = 2  # chunks queued for each worker


@functools.cache
def _threads(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="jaxmpa")


def split(indices: range, size: int) -> Iterator[range]:
    """``indices``, at most ``size`` at a time."""
    return (indices[first : first + size] for first in range(0, len(indices), size))


def run[Part, T](work: Callable[[Part, Any], T], parts: Iterable[Part], plan: Plan) -> Iterator[T]:
    """``work(part, device)`` for each part, in order, with only a few under way at a time."""
    turns, pool = zip(parts, itertools.cycle(plan.devices)), _threads(plan.workers)
    own = list(itertools.islice(turns, plan.brief))  # waking a thread takes longer than this waits
    elsewhere, futures = with_these_settings(work), collections.deque()
    try:
        for turn in turns:
            futures.append(pool.submit(elsewhere, *turn))
            if len(futures) >= _AHEAD * plan.workers and not plan.brief:
                yield futures.popleft().result()
        yield from itertools.starmap(work, own)
        while futures:
            yield futures.popleft().result()
    finally:  # on an error or Ctrl-C, start nothing more and wait for nothing
        for future in futures:
            future.cancel()


def joined[T](results: Iterable[T], size: int, advance: Callable[[int], None]) -> T:
    """Pytrees, joined along their first axis as they come, so that the whole is held only once."""
    outputs, structure, stop = [], None, 0
    for result in results:
        leaves, structure = jax.tree.flatten(result)
        outputs = outputs or [aligned((size, *a.shape[1:]), a.dtype) for a in leaves]
        start, stop = stop, stop + len(leaves[0])
        for output, leaf in zip(outputs, leaves, strict=True):
            output[start:stop] = leaf
        advance(stop - start)
    assert structure is not None
    return jax.tree.unflatten(structure, outputs)
