"""Whether a batch of host data is worth sending to a GPU."""

import functools
import pickle
from typing import Any

import jax
import numpy as np

from jaxmpa import _engines as engines
from jaxmpa._backend import cache, devices
from jaxmpa._fit.program import Chunk
from jaxmpa._fit.state import prepare
from jaxmpa.config import Config

_FEWEST_FITS = 256  # each fit is a chain of small steps, so fewer leave a GPU nearly idle


def gpu_pays(size: int, config: Config, shape: tuple[int, int], dtype: np.dtype[Any]) -> bool:
    """Whether the fits are many, and a kernel trains them. Without one, a CPU is faster."""
    if size < _FEWEST_FITS or config.history:
        return False
    return config.max_epochs == 0 or _has_kernel(
        jax.tree.structure(config), shape, dtype, config.is_built_in
    )


@functools.lru_cache(maxsize=256)
def _has_kernel(
    settings: Any, shape: tuple[int, int], dtype: np.dtype[Any], built_in: bool
) -> bool:
    """Finding out takes a trace and a trial on the GPU, so a yes is kept on disk."""

    def one(*shape: int, dtype: Any = dtype) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((1, *shape), dtype)

    def ask(_: bool = False) -> bool | None:
        seed = one(2, dtype=np.uint32)
        rows = one(shape[0])
        numbers = settings.num_leaves + 3 + shape[1]
        chunk = Chunk(None, seed, one(*shape), rows, rows, None, one(numbers), None)
        state = jax.eval_shape(jax.vmap(lambda chunk: prepare(*chunk.problem(settings))), chunk)
        return engines.has_kernel(state.task, state.progress) or None

    if not built_in:
        return bool(ask())
    question, device = ("kernel", settings, shape, dtype), devices.accelerators()[0]
    return bool(cache.kept(question, device, ask, pickle.dumps, pickle.loads))
