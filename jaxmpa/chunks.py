"""Run a program over many problems: in chunks, on every core, device and process."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpa.engines import with_leading_axes
from jaxmpa.inputs import aligned

_CPU_MEMORY = 512 << 20
_CPU_CACHE = 16 << 20  # a chunk that outgrows the cache is slower, not faster
_CPU_CHUNK = 256  # problems that keep the lanes full, cache or no cache
_CHUNK_SECONDS = 1.0  # bounds the work that Ctrl-C cannot take back
_FEW = 4096  # results that are quicker to copy in one jitted call than to hand over one by one
_AHEAD = 4  # chunks queued for each worker
_QUIET_SECONDS = 2.0  # before a progress bar appears


_to_device = jax.jit(lambda tree: tree)


class Cost(NamedTuple):
    """A rough account of one problem: its working memory, and its time on one core."""

    bytes: float
    seconds: float


class Plan(NamedTuple):
    """Where a batch runs, and how many problems go into one call of its program."""

    devices: list[Any]
    workers: int
    chunk: int

    @property
    def platform(self) -> str:
        """ "cpu", "gpu" and so on."""
        return self.devices[0].platform


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # knows of affinity and container limits; slow to import

    return cpu_count()


@functools.cache
def _threads(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="jaxmpa")


def _devices(data: Any) -> list[Any]:
    """All local devices of the kind that holds ``data``, or the default one if that is set."""
    if isinstance(data, jax.Array) and data.committed:
        return jax.local_devices(backend=next(iter(data.devices())).platform)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if default is None or isinstance(default, str):
        return jax.local_devices(backend=default)
    return [default]


def plan(size: int, cost: Cost, data: Any, chunk: int | None, memory: float | None) -> Plan:
    """Cut ``size`` problems into equal chunks that fit the memory and keep every worker busy."""
    for name, value in (("chunk_size", chunk), ("memory_budget", memory)):
        if value is not None and not value >= 1:
            raise ValueError(f"{name} must be at least 1, not {value!r}")
    devices = _devices(data)
    share = -(-size // jax.process_count())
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
        most = (memory or devices[0].memory_stats()["bytes_limit"] / 4) / cost.bytes
    if chunk is None:
        rounds = math.ceil(share / max(int(most), 1) / workers)
        chunk = -(-share // (rounds * workers))
        grain = 1 << max(chunk.bit_length() - 4, 0)  # similar batches share a compilation
        chunk = -(-chunk // grain) * grain
    return Plan(devices, workers, min(int(chunk), share))


def _results(
    program: Callable[[Any], Any], load: Callable[[Any], Any], where: Plan, todo: range
) -> Iterator[Any]:
    """The result of each chunk of ``todo``, in order. The last overlaps, to be of full size."""
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    on_host = where.platform == "cpu"
    placed = where.devices != jax.local_devices()[:1] or not on_host

    def work(turn: int, first: int) -> Any:
        with jax.enable_x64(x64):  # a setting of each thread
            first = min(first, todo.stop - where.chunk)
            batch = load(range(first, first + where.chunk))
            if placed:
                batch = jax.device_put(batch, where.devices[turn % len(where.devices)])
            result = program(batch)
            return jax.tree.map(np.asarray, result) if on_host else jax.block_until_ready(result)

    pool, futures = _threads(where.workers), collections.deque()
    try:
        for job in enumerate(todo[:: where.chunk]):
            futures.append(pool.submit(work, *job))
            if len(futures) >= _AHEAD * where.workers:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:  # on an error or Ctrl-C, start nothing more and wait for nothing
        for future in futures:
            future.cancel()


def _with_progress(results: Iterator[Any], total: int, chunk: int) -> Iterator[Any]:
    """Pass ``results`` on, and show a bar if they keep coming for long after the first."""
    bar, quiet_until = None, math.inf
    with contextlib.ExitStack() as stack:
        for count, result in enumerate(results, 1):
            done = min(count * chunk, total)
            quiet_until = min(quiet_until, time.monotonic() + _QUIET_SECONDS)
            if bar is not None:
                bar.update(done - bar.n)
            elif done < total and time.monotonic() > quiet_until:
                from tqdm import tqdm

                bar = stack.enter_context(tqdm(total=total, initial=done, unit="fit"))
            yield result


def _collect(results: Iterator[Any], total: int, where: Plan) -> Any:
    if where.platform != "cpu":
        parts = jax.device_put(list(results), where.devices[0])
        parts[-1] = jax.tree.map(lambda leaf: leaf[-total % where.chunk :], parts[-1])
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)
    outputs, structure = [], None
    for first, result in zip(range(0, total, where.chunk), results, strict=True):
        leaves, structure = jax.tree.flatten(result)
        outputs = outputs or [aligned((total, *a.shape[1:]), a.dtype) for a in leaves]
        for output, leaf in zip(outputs, leaves, strict=True):
            output[first : first + where.chunk] = leaf[max(first + where.chunk - total, 0) :]
    assert structure is not None
    return jax.tree.unflatten(structure, outputs)


def run(
    program: Callable[[Any], Any],
    load: Callable[[Any], Any],
    shape: tuple[int, ...],
    where: Plan,
    progress: bool,
) -> Any:
    """``program(load(indices))`` for every flat index of ``shape``, as JAX arrays in that shape.

    With several processes, each takes an equal share and all receive the whole.
    """
    size, processes = math.prod(shape), jax.process_count()
    share = -(-size // processes)
    first = min(jax.process_index() * share, size - share)  # the last share may overlap
    if processes > 1:
        _check_agreement(load(np.array([0, size // 2, size - 1])), size)
    with contextlib.closing(_results(program, load, where, range(first, first + share))) as results:  # type: ignore[arg-type]
        shown = progress and jax.process_index() == 0
        results = _with_progress(results, share, where.chunk) if shown else results
        outputs = _collect(results, share, where)
    if processes > 1:
        from jax.experimental import multihost_utils

        owner, place = np.divmod(np.arange(size), share)
        place -= np.minimum(owner * share, size - share) - owner * share
        outputs = jax.tree.map(
            lambda a: a[owner, place], multihost_utils.process_allgather(outputs)
        )
    outputs = with_leading_axes(outputs, 1, shape)
    with jax.default_device(where.devices[0]):
        return _to_device(outputs) if size <= _FEW else jax.device_put(outputs)


def _check_agreement(sample: Any, size: int) -> None:
    """Shares of different batches would be joined without a sign, so compare a few problems."""
    from jax.experimental import multihost_utils

    digest = zlib.crc32(str(size).encode())
    for leaf in jax.tree.leaves(sample):
        digest = zlib.crc32(np.asarray(leaf).tobytes(), digest)
    if np.ptp(multihost_utils.process_allgather(np.uint32(digest))):
        raise ValueError("every process must pass the same keys, data and settings")
