"""The "fused" engine: the whole training loop as one Mosaic GPU kernel. It chooses between two."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmpa._engines.epoch import Progress, Task
from jaxmpa._engines.gpu import mosaic, thread_kernel, tile_kernel

_TILE_NUMBERS = 64  # an array of this many numbers is faster on a tile
_MAX_PADDING = 1 << 32  # bytes of rows in one block, which even a batch of one fills


def runs_on(device: Any) -> bool:
    """Whether Mosaic supports ``device``: an NVIDIA GPU of compute capability 8.0 or later."""
    version = re.fullmatch(r"(\d+)\.\d+", getattr(device, "compute_capability", ""))
    return version is not None and int(version[1]) >= 8


def check_device(device: Any, interpret: bool) -> None:
    """Refuse a device that the kernels cannot run on."""
    if not interpret and not runs_on(device):
        raise ValueError(
            "engine='fused' needs an NVIDIA GPU of compute capability 8.0 (Ampere) or later, "
            f"not {device.device_kind!r}; use engine='lanes'"
        )


def has_room(tasks: Task) -> bool:
    """Whether a whole block of these problems takes a modest part of a GPU's memory."""
    x, (_, n, d) = tasks.rows.x, tasks.rows.x.shape
    return mosaic.THREADS * n * (d + 2) * x.dtype.itemsize <= _MAX_PADDING


@functools.partial(jax.jit, static_argnums=(0, 1))  # so that a trial trace is not made again
def _launch(kernel: Callable[..., Progress], interpret: bool, tasks: Task, now: Progress) -> Any:
    """Problems of like length share a block. Finished ones go last, and return at once."""
    return kernel(tasks, now, jnp.argsort(-tasks.n_rows * now.running, stable=True), interpret)


def kernel_for(tasks: Task, now: Progress, interpret: bool = False) -> Callable[..., Progress]:
    """The kernel for these shapes and this rule. NotImplementedError says why there is none."""
    for leaf in jax.tree.leaves((tasks, now)):
        if leaf.dtype not in (jnp.float32, jnp.int32, jnp.uint32):
            raise NotImplementedError(f"the kernels hold float32 and int32, not {leaf.dtype}")
    d, shapes = tasks.rows.x.shape[-1], [leaf.shape[1:] for leaf in jax.tree.leaves(now.model)]
    small_and_flat = all(set(shape) <= {d} and d ** len(shape) < _TILE_NUMBERS for shape in shapes)
    kernels, obstacles = [thread_kernel.train, tile_kernel.train], []
    for kernel in kernels if small_and_flat else reversed(kernels):
        try:
            mosaic.check_operations(_launch.trace(kernel, interpret, tasks, now).jaxpr)
        except NotImplementedError as obstacle:
            obstacles.append(str(obstacle))
        else:
            return kernel
    raise NotImplementedError(", and ".join(dict.fromkeys(obstacles)))


def train(tasks: Task, now: Progress, interpret: bool = False) -> Progress:
    """Train a batch in one launch."""
    try:
        kernel = kernel_for(tasks, now, interpret)
    except NotImplementedError as obstacle:
        raise ValueError(
            f"engine='fused' cannot train this: {obstacle}; use engine='lanes'"
        ) from None
    return _launch(kernel, interpret, tasks, now)
