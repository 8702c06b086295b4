"""What the GPU kernels ask of Mosaic: a launch over blocks, and plain loads and stores."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import jaxprs_in_params

THREADS = 128
"""The threads of a block: one warpgroup, which is four warps of 32."""

# Mosaic lacks the first of these, and computes the rest to only a few digits.
_UNFIT = {"floor", "ceil", "cbrt", "pow", "expm1", "log1p", "is_finite", "tanh", "sin", "cos"}


def check_operations(jaxpr: Any) -> None:
    """Raise NotImplementedError for an elementwise operation that a kernel may not hold."""
    for eqn in jaxpr.eqns:
        if eqn.primitive.name in _UNFIT:
            raise NotImplementedError(f"a kernel cannot hold the operation {eqn.primitive.name!r}")
        for inner in jaxprs_in_params(eqn.params):
            check_operations(inner)


def within(index: Array, size: int) -> Array:
    """An index of any integer dtype, clamped as JAX would: a kernel's loads check nothing."""
    index = index.astype(jnp.int32) if index.dtype.itemsize < 4 else index
    return jnp.clip(index, 0, size - 1).astype(jnp.int32)


def own(count: int) -> Any:
    """The ``count`` problems of this block, as an index."""
    return pl.ds(lax.axis_index("block") * count, count)


def load(ref: Any, layout: Any) -> Array:
    """Read from device memory into registers."""
    return plgpu.load(ref, layout=layout, optimized=False)


def store(ref: Any, value: Array) -> None:
    """Write to device memory. From jax 0.12, assignment takes only whole 32-byte sectors."""
    if jax.__version_info__ < (0, 12):
        ref[...] = value
    else:
        plgpu.store(ref, value, optimized=False)  # type: ignore[attr-defined]


def launch(
    kernel: Callable[[Any, Any], None],
    inputs: Any,
    outputs: Any,
    blocks: int,
    interpret: bool,
    barriers: bool = True,
) -> Any:
    """Call ``kernel`` in each block, on references to ``inputs`` and to arrays like ``outputs``."""
    both = jax.tree.structure((inputs, outputs))
    run = plgpu.kernel(
        lambda *refs: kernel(*both.unflatten(refs)),
        out_type=[jax.ShapeDtypeStruct(a.shape, a.dtype) for a in jax.tree.leaves(outputs)],
        grid=(blocks,),
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,  # a root is then one instruction, and off by a bit at most
            # Every value's layout is given, and inferring them takes a minute at 8 features.
            lowering_semantics=plgpu.LoweringSemantics.Lane,
            unsafe_no_auto_barriers=not barriers,
        ),
        interpret=plgpu.InterpretGPUParams() if interpret else None,  # type: ignore[attr-defined]
    )
    return jax.tree.structure(outputs).unflatten(run(*jax.tree.leaves(inputs)))
