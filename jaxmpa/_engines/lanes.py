"""The "lanes" engine: ``vmap`` over a block of problems, with the problems on the last axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._backend.arrays import entries
from jaxmpa._backend.draws import ranked
from jaxmpa._backend.indexing import take
from jaxmpa._engines.epoch import Driver, Progress, Task, visit
from jaxmpa._engines.rewrite import blocks, graph, scalars

CPU_LANES = 48
"""The width of a block on a CPU. LLVM leaves narrower ones scalar, and wider ones no faster."""

_FEWEST_LANES = 32  # fewer problems finish sooner one after another
_MOST_FEATURES = 48  # a block of longer rows outgrows the cache
_MOST_NUMBERS, _MOST_NUMBERS_LISTED = 260, 600  # in a model; nearly all a list's visits are updates
_SCALAR_OPERATIONS = {"cpu": 160, "other": 500}  # in a visit that is worth writing out
_FEW_LISTS = 256
_TIERS, _TIERS_IN_AN_OCTAVE = 20, 3  # of length
_GPU_BLOCKS = 4  # finished problems are dropped a block at a time
_GPU_LANES = 1 << 16  # below this, a step costs the same however few the lanes
_FIRST_GROUP = 6  # epochs before finished problems are first dropped; later groups double


class Lanes(Driver):
    """Every lane takes the same branch-free step."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """``vmap`` over the last axis."""
        return jax.vmap(function, in_axes=-1, out_axes=-1)(*args)

    def look_up(self, table: Any, index_of: Callable[[Array], Array], place: Array) -> Any:
        """Each lane gathers its own entry."""
        slots = xla.stored(jax.vmap(index_of)(place))
        return self.hold(xla.stage(jax.vmap(take, (0, 0), -1))(table, slots))


class ArrayLanes(Lanes):
    """The same in a CPU kernel."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """In the form that SIMD units run best."""
        return blocks.call(function, *args)


class ScalarLanes(Lanes):
    """The same for a small model, each of whose entries is a vector of lanes of its own."""

    def hold(self, tree: Any) -> Any:
        """Each lanes-last array as its entries."""
        return scalars.split(tree)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """``vmap`` entry by entry; or as arrays, if the function has no such form."""
        try:
            return scalars.call(function, *args)
        except NotImplementedError:
            return self.hold(super().call(function, *scalars.join(args)))


def _model_size(now: Progress) -> int:
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(now.model))


def count_operations(tasks: Task, now: Progress) -> float:
    """The scalar operations of one row's visit; infinite if it is too large or odd to count."""
    if _model_size(now) > 200 or any(leaf.size == 0 for leaf in jax.tree.leaves(now.model)):
        return np.inf

    def spec(tree: Any, skip: int) -> Any:
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[skip:], a.dtype), tree)

    row, slot = spec((tasks.rows, tasks.pool), 2)
    model, count, rate, config = spec((now.model, now.n_updates, now.shortfall, tasks.config), 1)
    try:
        return len(graph.trace(visit, model, count, row, slot, rate, config)[0])
    except NotImplementedError:
        return np.inf


def may_pay(n_problems: int, n_features: int) -> bool:
    """Whether a CPU might take this engine for these shapes, whatever the rule."""
    return n_problems >= _FEWEST_LANES and n_features <= _MOST_FEATURES


def beats_seeking(now: Progress, n_features: int, listed: bool) -> bool:
    """Whether a CPU should take this engine, which pays for an update on every row."""
    most = _MOST_NUMBERS_LISTED if listed else _MOST_NUMBERS
    return may_pay(len(now.running), n_features) and _model_size(now) <= most


def pack(tree: Any, chosen: Array) -> Any:
    """The chosen problems of a batch, moved to the last axis."""
    return jax.tree.map(lambda a: xla.stored(jnp.moveaxis(entries(a, chosen), 0, -1)), tree)


def unpack(now: Progress, chosen: Array, trained: Progress) -> Progress:
    """``now`` with the packed problems written back."""
    trained = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), trained)
    if xla.in_kernel():
        return _write_in_turn(now, chosen, trained)
    return jax.tree.map(lambda a, b: a.at[chosen].set(b), now, trained)


@xla.one_kernel
def _write_in_turn(now: Progress, chosen: Array, trained: Progress) -> Progress:
    def write(j: Array, now: Progress) -> Progress:
        return xla.with_entry(now, take(chosen, j), xla.entry(trained, j))

    return lax.fori_loop(np.uint32(0), np.uint32(len(chosen)), write, now)


def _train_block(small: bool, task: Task, now: Progress, first: Array, stop: Array) -> Progress:
    # On a GPU a loop of unknown length would wait for the host at every row.
    n_rows = task.n_rows.max() if xla.in_kernel() else len(task.rows.x)
    if not small:
        return (ArrayLanes if xla.in_kernel() else Lanes)(task, n_rows).train(now, first, stop)
    return scalars.join(ScalarLanes(task, n_rows).train(scalars.split(now), first, stop))


def _by_length(tasks: Task, wanted: Array) -> Array:
    """The wanted problems, with those of about as many rows together, to share a block."""
    octaves = jnp.log(
        tasks.rows.x.shape[1] / jnp.maximum(tasks.n_rows, 1).astype(jnp.float32)
    ) / math.log(2)
    tiers = jnp.clip((_TIERS_IN_AN_OCTAVE * octaves).astype(jnp.int32), 0, _TIERS - 1)
    grid = (tiers[None] == jnp.arange(_TIERS, dtype=jnp.int32)[:, None]) & wanted[None]
    return ranked(grid.ravel())[: len(wanted)] % len(wanted)


def _train(
    train_block: Callable[..., Progress], width: int, tasks: Task, now: Progress
) -> Progress:
    last = np.uint32(tasks.config.max_epochs)

    def group(carry: tuple[Progress, Array]) -> tuple[Progress, Array]:
        now, first = carry
        running, count = _by_length(tasks, now.running > 0), now.running.sum(dtype=jnp.int32)
        stop = jnp.where(
            (count <= width) | (tasks.places is not None), last, 2 * first + _FIRST_GROUP
        )

        def block(b: Array, now: Progress) -> Progress:
            # Spare lanes repeat the last problem, and write back the same result.
            chosen = running[jnp.minimum(b * width + jnp.arange(width, dtype=jnp.int32), count - 1)]
            if tasks.places is None:
                task, lanes = pack((tasks, now), chosen)
            else:  # each lane reads its own pool
                task, lanes = pack((tasks._replace(pool=None), now), chosen)
                task = task._replace(pool=jax.tree.map(lambda a: entries(a, chosen), tasks.pool))
            return unpack(now, chosen, train_block(task, lanes, first, stop))

        return lax.fori_loop(np.int32(0), -(-count // width), block, now), stop

    first = jnp.zeros_like(now.running[0], jnp.uint32)
    return lax.while_loop(lambda carry: (carry[0].running > 0).any(), group, (now, first))[0]


def train(tasks: Task, now: Progress, platform: str) -> Progress:
    """Train a batch in groups of epochs, packing the unfinished problems into blocks for each."""
    small = (
        count_operations(tasks, now) <= _SCALAR_OPERATIONS["cpu" if platform == "cpu" else "other"]
    )
    size, train_block = len(now.running), partial(_train_block, small)
    if platform != "cpu":
        width = min(size, max(_GPU_LANES, -(-size // _GPU_BLOCKS)))
        return _train(train_block, width, tasks, now)
    # A block runs as far as its longest list, so a few hundred lists do better in narrow blocks.
    narrow = size <= (xla.VECTOR if tasks.places is None else _FEW_LISTS)
    width = xla.VECTOR if narrow else CPU_LANES
    # A batch too large for one kernel still gets one for each block.
    return xla.one_kernel(partial(_train, xla.one_kernel(train_block), width))(tasks, now)
