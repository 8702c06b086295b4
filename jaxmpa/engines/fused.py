"""The "fused" engine: the whole training loop as one Mosaic GPU kernel, a problem to each lane."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxmpa.engines import lanes, scalars
from jaxmpa.engines.epoch import FIRST, Driver, Progress, Task

LANES = 128
"""The threads of a warpgroup."""

MAX_OPERATIONS = 1500
"""Enough for the paper's rule with 8 features, whose model about fills a thread's registers."""


_LAYOUT = plgpu.Layout.WG_STRIDED((LANES,), vec_size=1)
_NO_INDEX: tuple[Any, ...] = ((),) if jax.__version_info__ < (0, 11) else ()  # load() changed


def _block() -> Any:
    return pl.ds(jax.lax.axis_index("block") * LANES, LANES)


def _load(ref: Any, index: tuple[Any, ...]) -> Array:
    return plgpu.load(ref.at[(*index, _block())], *_NO_INDEX, layout=_LAYOUT, optimized=False)


class _Kernel(Driver):
    """The model stays in registers, and the tables are read from device memory."""

    def call(self, function: Any, *args: Any) -> Any:
        # A constant would otherwise be one value for all lanes, which a loop cannot carry on.
        results = scalars.call(function, *args)
        return jax.tree.map(lambda lane: plgpu.layout_cast(lane, _LAYOUT), results)

    def read(self, table: Any, index: Array) -> Any:
        return scalars.split(table, _load, (index.astype(jnp.int32),))


def _kernel(structure: Any, *refs: Any) -> None:
    task, now = jax.tree.unflatten(structure, refs[: structure.num_leaves])
    driver = _Kernel(
        task._replace(terms=scalars.split(task.terms, _load)), task.tables.rows.x.shape[0]
    )
    trained = driver.train(
        scalars.split(now, _load), FIRST, np.uint32(task.terms.config.max_epochs)
    )
    entries = iter(jax.tree.leaves(trained))
    for ref in refs[structure.num_leaves :]:
        for index in np.ndindex(ref.shape[:-1]):
            ref[(*index, _block())] = next(entries)


def check_device(device: Any, interpret: bool) -> None:
    """Refuse a device that the kernel cannot run on."""
    if interpret and not hasattr(plgpu, "InterpretGPUParams"):
        raise ValueError("engine='fused-interpreted' needs jax 0.11.2 or later")
    if not interpret and not (device.platform == "gpu" and _capability(device) >= 9):
        raise ValueError(
            "engine='fused' needs an NVIDIA GPU of compute capability 9.0 (Hopper) or later, "
            f"not {device.device_kind!r}; use engine='lanes'"
        )


def _capability(device: Any) -> float:
    return float(device.compute_capability) if "NVIDIA" in device.device_kind else 0


def _check(tasks: Task, now: Progress) -> None:
    """Refuse a batch that the kernel cannot train."""
    x = tasks.tables.rows.x
    if x.dtype != jnp.float32:
        raise ValueError(f"engine='fused' computes in float32, not {x.dtype}; use engine='lanes'")
    if lanes.count_operations(tasks, now) > MAX_OPERATIONS:
        raise ValueError(
            f"engine='fused' takes small hyperplanes (up to 8 features with the paper's rule), "
            f"not this boundary with {x.shape[-1]} features; use engine='lanes'"
        )


def train(tasks: Task, now: Progress, interpret: bool) -> Progress:
    """Train a batch in one launch. Finished problems go last, and their blocks return at once."""
    _check(tasks, now)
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
        # Every value has the one layout, and inferring that would take a minute at 8 features.
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        interpret=plgpu.InterpretGPUParams() if interpret else None,  # type: ignore[attr-defined]
    )
    return lanes.unpack(now, chosen, jax.tree.unflatten(jax.tree.structure(now), kernel(*leaves)))
