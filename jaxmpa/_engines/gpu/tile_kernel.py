"""The GPU kernel in which a tile of threads trains each problem, for models too large for one."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._engines.epoch import FIRST, Driver, Progress, Task, is_mistake, margin_of, visit
from jaxmpa._engines.gpu import mosaic
from jaxmpa._engines.gpu.tiles import Tile, Tiled, map_tiled
from jaxmpa._engines.rewrite.axes import FEATURES, SINGLE, UNKNOWN, Spec, trace
from jaxmpa._prepare.rows import Row
from jaxmpa.config import Config

_FEW_PROBLEMS = 4  # in a block so small, many a row is a mistake in none of them


class _Pair(NamedTuple):
    """Stands for a pool's ``(2, d)`` slot, since the two classes are no axis of a tile."""

    low: Any
    high: Any

    @property
    def ndim(self) -> int:
        return 2


def _is_wrong(model: Any, row: Row, config: Config) -> Array:
    return is_mistake(margin_of(model, row, config), row, config).astype(jnp.int32)


class _Tiles(Driver):
    """The model stays in registers, and the tables are read from device memory."""

    def __init__(self, tile: Tile, task: Any) -> None:
        self.tile = tile
        super().__init__(task, self._load(task.n_rows).array.max())

    def _load(self, tiled: Tiled, *index: Array) -> Tiled:
        part = tiled.array.at[mosaic.own(self.tile.problems), *index]
        return Tiled(mosaic.load(part, self.tile.layout(tiled.axes)), tiled.spec)

    def hold[T](self, tree: T) -> T:
        return map_tiled(self._load, tree)

    def call[T](self, function: Callable[..., T], *args: Any) -> T:
        return self.tile.call(function, *args)

    def read[T](self, table: T, index: Array) -> T:
        return map_tiled(lambda t: self._load(t, mosaic.within(index, t.array.shape[1])), table)

    def sweep[T](
        self, model: T, count: Array, rate: Array, epoch: Array, config: Config
    ) -> tuple[T, Array]:
        """Each row is loaded a step ahead, since a load takes about as long as an update."""

        def step(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            (state, (row, slot)), ahead = carry, self.fetch(i + 1, epoch)

            def visited() -> Any:
                return self.call(visit, *state, row, slot, rate, config)

            if self.tile.problems > _FEW_PROBLEMS:
                return visited(), ahead
            wrong: Any = self.call(_is_wrong, state[0], row, config)
            return lax.cond(wrong.array.max() > 0, visited, lambda: state), ahead

        return self.each_row(step, ((model, count), self.fetch(jnp.zeros_like(epoch), epoch)))[0]


def _kernel(tile: Tile, inputs: tuple[Task, Progress], outputs: Progress) -> None:
    task, now = inputs
    driver = _Tiles(tile, task)
    trained = driver.train(driver.hold(now), FIRST, np.uint32(task.config.max_epochs))

    def store(output: Tiled, result: Tiled) -> None:
        value = tile.spread(result.array, result.axes, result.axes or FEATURES)
        mosaic.store(output.array.at[mosaic.own(tile.problems)], value)

    map_tiled(store, outputs, trained)


def _specs(tree: Any, lead: int, name: str = UNKNOWN) -> Any:
    """Each array of ``tree`` without its first ``lead`` axes, and the others called ``name``."""

    def spec(array: Array) -> Spec:
        shape = array.shape[lead:]
        return Spec(shape, array.dtype, "".join(SINGLE if size == 1 else name for size in shape))

    return jax.tree.map(spec, tree)


def _laid_out(tasks: Task, now: Progress) -> tuple[Tile, tuple[Task, Progress]]:
    """The tile, and the axes of every array. Those of the model follow from one visit to a row."""
    rows, pool, schedule = _specs((tasks.rows, tasks.pool, tasks.schedule), 2, FEATURES)
    task = _specs(tasks._replace(rows=None, pool=None, schedule=None), 1)
    progress = _specs(now, 1)
    args = progress.model, progress.n_updates, rows, pool, progress.shortfall, task.config
    traced = trace(visit, args, {FEATURES: tasks.rows.x.shape[-1]})
    structure = jax.tree.structure(now.model)
    model = structure.unflatten(traced.inputs[: structure.num_leaves])
    best = progress.best and progress.best._replace(model=model)
    task = task._replace(rows=rows, pool=pool, schedule=schedule)
    return Tile(traced.sizes), (task, progress._replace(model=model, best=best))


def train(tasks: Task, now: Progress, order: Array, interpret: bool) -> Progress:
    """Train the problems in this ``order``. NotImplementedError says why a rule cannot be tiled."""
    if tasks.pool is not None and tasks.pool.ndim == 4:
        tasks = tasks._replace(pool=_Pair(*jnp.unstack(tasks.pool, axis=2)))
    tile, specs = _laid_out(tasks, now)
    chosen = jnp.pad(order, (0, -len(order) % tile.problems), "edge")
    inputs = jax.tree.map(lambda array, spec: tile.pack(array[chosen], spec), (tasks, now), specs)

    def output(tiled: Tiled) -> Tiled:
        # Mosaic does not store single numbers from a tile, so each goes out as a row of copies.
        shape = len(chosen), *tile.shape(tiled.axes or FEATURES)[1:]
        return Tiled(jax.ShapeDtypeStruct(shape, tiled.spec.dtype), tiled.spec)

    def write_back(array: Array, tiled: Tiled) -> Array:
        result = tiled if tiled.axes else Tiled(tiled.array[:, 0], tiled.spec)
        return array.at[order].set(tile.unpack(result)[: len(order)], unique_indices=True)

    kernel, blocks = functools.partial(_kernel, tile), len(chosen) // tile.problems
    outputs = map_tiled(output, inputs[1])
    # No memory is both read and written, so loads and stores need no barriers.
    trained = mosaic.launch(kernel, inputs, outputs, blocks, interpret, barriers=False)
    return jax.tree.map(write_back, now, trained)
