"""Run a program over many problems: in chunks, on every local core or device."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpa._backend.arrays import with_leading_axes
from jaxmpa._backend.calls import with_these_settings
from jaxmpa._batch.planning import Plan
from jaxmpa._batch.progress import Advance
from jaxmpa._fit.inputs import aligned

_AHEAD = 4  # chunks queued for each worker


@functools.cache
def _threads(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="jaxmpa")


def _loaded_once(load: Callable[[Any], Any], size: int) -> Callable[[range], Any]:
    """``load``, from one call for the whole batch: threads would only take turns at its Python."""
    leaves, structure = jax.tree.flatten(load(range(size)))
    own = [getattr(leaf, "shape", ())[:1] == (size,) for leaf in leaves]

    def part(flat: range) -> Any:
        rows = slice(flat.start, flat.stop)
        return structure.unflatten(
            a[rows] if cut else a for a, cut in zip(leaves, own, strict=True)
        )

    return part


def _launcher(
    program: Callable[[Any], Any], load: Callable[[Any], Any], plan: Plan, size: int
) -> Callable[[int], Any]:
    """A function that starts one chunk. The last overlaps, to be of full size."""
    if plan.brief and plan.chunk < size:
        load = _loaded_once(load, size)

    def launch(turn: int) -> Any:
        device = plan.devices[turn % len(plan.devices)]
        first = min(turn * plan.chunk, size - plan.chunk)
        with jax.default_device(device):
            batch = load(range(first, first + plan.chunk))
            return program(jax.device_put(batch, device) if len(plan.devices) > 1 else batch)

    return launch


def _in_order(launch: Callable[[int], Any], count: int, plan: Plan) -> Iterator[Any]:
    """The finished result of each chunk, with only a few under way at a time."""

    @with_these_settings
    def work(turn: int) -> Any:
        result = jax.block_until_ready(launch(turn))
        return jax.tree.map(np.asarray, result) if plan.platform == "cpu" else result

    pool, futures = _threads(plan.workers), collections.deque()
    try:
        for turn in range(count):
            futures.append(pool.submit(work, turn))
            if len(futures) >= _AHEAD * plan.workers:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:  # on an error or Ctrl-C, start nothing more and wait for nothing
        for future in futures:
            future.cancel()


def _counted(results: Iterator[Any], total: int, chunk: int, advance: Advance) -> Iterator[Any]:
    """Pass ``results`` on, and report the problems that each finishes."""
    for first, result in zip(range(0, total, chunk), results, strict=True):
        advance(min(chunk, total - first))
        yield result


@functools.partial(jax.jit, static_argnums=1)
def _concatenated(parts: list[Any], shape: tuple[int, ...]) -> Any:
    def join(*leaves: jax.Array) -> jax.Array:
        overlap = sum(map(len, leaves)) - math.prod(shape)
        return jnp.concatenate([*leaves[:-1], leaves[-1][overlap:]])

    return with_leading_axes(jax.tree.map(join, *parts), 1, shape)


def _join_on_device(parts: list[Any], shape: tuple[int, ...], plan: Plan) -> Any:
    if len(parts) == 1 and len(shape) == 1:
        return parts[0]
    with jax.default_device(plan.devices[0]):
        moved = jax.device_put(parts, plan.devices[0]) if len(plan.devices) > 1 else parts
        return _concatenated(moved, shape)


def _join_on_host(results: Iterator[Any], shape: tuple[int, ...], plan: Plan) -> Any:
    """Each result is copied to its place as it comes, so that the output is held only once."""
    total = math.prod(shape)
    outputs, structure = [], None
    for first, result in zip(range(0, total, plan.chunk), results, strict=True):
        leaves, structure = jax.tree.flatten(result)
        outputs = outputs or [aligned((total, *a.shape[1:]), a.dtype) for a in leaves]
        for output, leaf in zip(outputs, leaves, strict=True):
            output[first : first + plan.chunk] = leaf[max(first + plan.chunk - total, 0) :]
    assert structure is not None
    with jax.default_device(plan.devices[0]):
        return jax.device_put(with_leading_axes(jax.tree.unflatten(structure, outputs), 1, shape))


def run(
    program: Callable[[Any], Any],
    load: Callable[[Any], Any],
    shape: tuple[int, ...],
    plan: Plan,
    advance: Advance,
) -> Any:
    """``program(load(indices))`` for every flat index of ``shape``, as JAX arrays in that shape."""
    size = math.prod(shape)
    launch, count = _launcher(program, load, plan, size), -(-size // plan.chunk)
    if plan.brief:  # waking a thread is dear, so nothing waits for a result
        others = _threads(plan.workers).map(with_these_settings(launch), range(1, count))
        parts = [launch(0), *others]
        advance(size)
        return _join_on_device(parts, shape, plan)
    with contextlib.closing(_in_order(launch, count, plan)) as results:  # type: ignore[arg-type]
        results = _counted(results, size, plan.chunk, advance)
        if plan.platform == "cpu":
            return _join_on_host(results, shape, plan)
        return _join_on_device(list(results), shape, plan)
