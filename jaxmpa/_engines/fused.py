"""The "fused" engine: the whole training loop as one Mosaic GPU kernel, a problem to each lane."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxmpa._engines import lanes, scalars
from jaxmpa._engines.epoch import FIRST, Progress, Task, visit
from jaxmpa.config import Config

LANES = 128
"""The threads of a warpgroup."""

MAX_OPERATIONS = 1500
"""Enough for the paper's rule with 8 features, whose model about fills a thread's registers."""

_ROWS_AHEAD = 4
_MAX_PADDING = 1 << 32  # bytes of rows in one block, which even a batch of one fills

_LAYOUT = plgpu.Layout.WG_STRIDED((LANES,), vec_size=1)
_NO_INDEX: tuple[Any, ...] = ((),) if jax.__version_info__ < (0, 11) else ()  # load() changed


def _block() -> Any:
    return pl.ds(lax.axis_index("block") * LANES, LANES)


def _load(ref: Any, index: tuple[Any, ...]) -> Array:
    return plgpu.load(ref.at[(*index, _block())], *_NO_INDEX, layout=_LAYOUT, optimized=False)


class _Kernel(lanes.ScalarLanes):
    """The model stays in registers, and the tables are read from device memory."""

    def hold(self, tree: Any) -> Any:
        return scalars.split(tree, _load)

    def call(self, function: Any, *args: Any) -> Any:
        # A constant would otherwise be one value for all lanes, which a loop cannot carry on.
        return jax.tree.map(lambda a: plgpu.layout_cast(a, _LAYOUT), scalars.call(function, *args))

    def read(self, table: Any, index: Array) -> Any:
        return scalars.split(table, _load, (index.astype(jnp.int32),))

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


def _kernel(structure: Any, *refs: Any) -> None:
    task, now = jax.tree.unflatten(structure, refs[: structure.num_leaves])
    driver = _Kernel(task, task.rows.x.shape[0])
    trained = driver.train(driver.hold(now), FIRST, np.uint32(task.config.max_epochs))
    entries = iter(jax.tree.leaves(trained))
    for ref in refs[structure.num_leaves :]:
        for index in np.ndindex(ref.shape[:-1]):
            ref[(*index, _block())] = next(entries)


def check_device(device: Any, interpret: bool) -> None:
    """Refuse a device that the kernel cannot run on."""
    if interpret and not hasattr(plgpu, "InterpretGPUParams"):
        raise ValueError("engine='fused-interpreted' needs jax 0.11.2 or later")
    if not interpret and _capability(device) < 9:
        raise ValueError(
            "engine='fused' needs an NVIDIA GPU of compute capability 9.0 (Hopper) or later, "
            f"not {device.device_kind!r}; use engine='lanes'"
        )


def _capability(device: Any) -> float:
    return float(device.compute_capability) if "NVIDIA" in device.device_kind else 0


def _obstacle(tasks: Task, now: Progress) -> str | None:
    """Why the kernel cannot train this batch, if it cannot."""
    x = tasks.rows.x
    if x.dtype != jnp.float32:
        return f"computes in float32, not {x.dtype}"
    if lanes.count_operations(tasks, now) > MAX_OPERATIONS:
        return (
            "takes small hyperplanes (up to 8 features with the paper's rule), "
            f"not this boundary with {x.shape[-1]} features"
        )
    return None


def suits(tasks: Task, now: Progress) -> bool:
    """Whether "auto" may take the kernel: only on the hardware and the JAX it has passed on."""
    x, (_, n, d) = tasks.rows.x, tasks.rows.x.shape
    proven = int(_capability(jax.local_devices()[0])) == 9 and jax.__version_info__ >= (0, 11, 2)
    in_shard_map = jax.typeof(x).manual_axis_type.varying
    roomy = LANES * n * (d + 2) * x.dtype.itemsize <= _MAX_PADDING
    return proven and roomy and not in_shard_map and _obstacle(tasks, now) is None


def train(tasks: Task, now: Progress, interpret: bool = False) -> Progress:
    """Train a batch in one launch. Finished problems go last, and their blocks return at once."""
    if obstacle := _obstacle(tasks, now):
        raise ValueError(f"engine='fused' {obstacle}; use engine='lanes'")
    size = len(now.running)
    blocks = -(-size // LANES)
    order = jnp.argsort(now.running == 0, stable=True)
    chosen = jnp.pad(order, (0, blocks * LANES - size), "edge")
    packed = lanes.pack((tasks, now), chosen)
    leaves, structure = jax.tree.flatten(packed)
    outputs = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in jax.tree.leaves(packed[1])]
    kernel = plgpu.kernel(
        functools.partial(_kernel, structure),
        out_type=outputs,
        grid=(blocks,),
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,  # a root is then one instruction, and off by a bit at most
            # Every value has the one layout, and inferring that takes a minute at 8 features.
            lowering_semantics=plgpu.LoweringSemantics.Lane,
        ),
        interpret=plgpu.InterpretGPUParams() if interpret else None,  # type: ignore[attr-defined]
    )
    return lanes.unpack(now, chosen, jax.tree.unflatten(jax.tree.structure(now), kernel(*leaves)))
