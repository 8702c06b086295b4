"""The GPU kernel in which one thread trains each problem, for the smallest models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxmpa._engines import lanes
from jaxmpa._engines.epoch import FIRST, Progress, Task, visit
from jaxmpa._engines.gpu import mosaic
from jaxmpa._engines.gpu.mosaic import THREADS
from jaxmpa._engines.rewrite import scalars
from jaxmpa.config import Config

_MAX_OPERATIONS = 1500  # the paper's rule with 8 features, which about fills a thread's registers
_ROWS_AHEAD = 4

_LAYOUT = plgpu.Layout.WG_STRIDED((THREADS,), vec_size=1)


def _load(ref: Any, index: tuple[Any, ...]) -> Array:
    return mosaic.load(ref.at[*index, mosaic.own(THREADS)], _LAYOUT)


class _Threads(lanes.ScalarLanes):
    """The model stays in registers, and the tables are read from device memory."""

    def hold(self, tree: Any) -> Any:
        return scalars.split(tree, _load)

    def call(self, function: Any, *args: Any) -> Any:
        # A constant would otherwise be one value for all lanes, which a loop cannot carry on.
        return jax.tree.map(lambda a: plgpu.layout_cast(a, _LAYOUT), scalars.call(function, *args))

    def read(self, table: Any, index: Array) -> Any:
        def entry(ref: Any) -> Any:
            return scalars.split(ref, _load, (mosaic.within(index, ref.shape[0]),))

        return jax.tree.map(entry, table)

    def sweep(
        self, model: Any, count: Array, rate: Array, epoch: Array, config: Config
    ) -> tuple[Any, Array]:
        """Rows are loaded a group ahead, since a load takes longer than an update."""
        n, d = self.task.rows.x.shape[:2]
        size = max(k for k in range(1, _ROWS_AHEAD + 1) if n % k == 0 and (k == 1 or d <= 3))
        groups = np.uint32(n // size)

        def fetch(group: Array) -> list[Any]:
            first = jnp.minimum(group, groups - 1) * size
            return [self.fetch(first + k, epoch) for k in range(size)]

        def step(group: Array, carry: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            (state, rows), ahead = carry, fetch(group + 1)
            for row in rows:
                state = self.call(visit, *state, *row, rate, config)
            return state, ahead

        return lax.fori_loop(FIRST, groups, step, ((model, count), fetch(jnp.zeros_like(epoch))))[0]


def _kernel(inputs: tuple[Task, Progress], outputs: Progress) -> None:
    task, now = inputs
    driver = _Threads(task, task.rows.x.shape[0])
    trained = driver.train(driver.hold(now), FIRST, np.uint32(task.config.max_epochs))
    entries = iter(jax.tree.leaves(trained))
    for ref in jax.tree.leaves(outputs):
        for index in np.ndindex(ref.shape[:-1]):
            ref[*index, mosaic.own(THREADS)] = next(entries)


def train(tasks: Task, now: Progress, order: Array, interpret: bool) -> Progress:
    """Train the problems in this ``order``. NotImplementedError says why a rule does not fit."""
    if lanes.count_operations(tasks, now) > _MAX_OPERATIONS:
        raise NotImplementedError("the rule does not fit in one thread")
    chosen = jnp.pad(order, (0, -len(order) % THREADS), "edge")
    packed = lanes.pack((tasks, now), chosen)
    trained = mosaic.launch(_kernel, packed, packed[1], len(chosen) // THREADS, interpret)
    return lanes.unpack(now, chosen, trained)
