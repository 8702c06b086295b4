"""What the installed XLA can do on a CPU, found by trying it. No result depends on the answer."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

NO_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
OPTIONS: dict[str, Any] = {
    # Library calls and two-pass sums cost more to launch than a small problem takes.
    NO_LIBRARY: "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_prefer_vector_width": 512,
    # Level 3 writes out loops twice as long, and what is written out is never vectorised.
    "xla_backend_optimization_level": 2,
}
_KERNEL_MARK = "xla_cpu_small_call"


class Abilities(NamedTuple):
    """Those of our options that the compiler takes, and whether it makes marked calls kernels."""

    options: dict[str, Any]
    kernels: bool


def apart(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function`` as a call that XLA will not inline."""
    return lambda *args: set_xla_metadata(jax.jit(function)(*args), inlineable="false")


def as_kernel(function: Callable[..., Any], *args: Any) -> Any:
    """``function(*args)``, marked to be compiled to one piece of machine code."""
    # XLA aborts on a kernel with an unused argument. The inner call is a use of every one, and
    # the barrier keeps XLA from putting a constant in the place of any.
    result = jax.jit(apart(function))(*jax.tree.map(lax.optimization_barrier, args))
    return set_xla_metadata(result, **{_KERNEL_MARK: "true", "inlineable": "false"})


def _trial(x: Array) -> Array:
    """A marked call, and a loop so small that XLA marks it itself if it still uses that mark."""
    return lax.while_loop(lambda x: x < 9, lambda x: x + x, as_kernel(lax.neg, x))


def _compiled(options: dict[str, Any]) -> str | None:
    no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
    with jax.core.eval_context(), no_mesh, jax.default_device("cpu"):
        lowered = jax.jit(_trial).lower(np.int32(1))
    try:
        return lowered.compile(options).as_text()
    except jax.errors.JaxRuntimeError:
        return None


@functools.cache
def abilities() -> Abilities:
    """Compile a trial program, once, and warn if the result will make training slow."""
    if "cpu" not in (jax.config.jax_platforms or "cpu"):  # type: ignore[attr-defined]
        return Abilities({}, False)
    options, text = OPTIONS, _compiled(OPTIONS)
    if text is None:
        options = {name: value for name, value in OPTIONS.items() if _compiled({name: value})}
        text = _compiled(options) or ""
    kernels = text.partition("\nENTRY")[2].count(f'{_KERNEL_MARK}="true"') == 2
    if lacking := [*(OPTIONS.keys() - options.keys()), *([] if kernels else [_KERNEL_MARK])]:
        warnings.warn(
            f"the compiler of jax {jax.__version__} does not honour {', '.join(lacking)}. Results "
            "are the same, but training on a CPU may be many times slower; upgrade jaxmpa, or "
            "install an earlier jax",
            RuntimeWarning,
            stacklevel=2,
        )
    return Abilities(options, kernels)
