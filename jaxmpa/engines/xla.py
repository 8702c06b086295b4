"""Everything that asks XLA's CPU backend for more than JAX promises. No result depends on it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.core
import jaxlib.version
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

F = TypeVar("F", bound=Callable[..., Any])

TUNED = jaxlib.version.__version__ in ("0.10.2", "0.11.2")
"""The attributes below are internal to XLA. Versions they were not tested on go without."""

CPU_OPTIONS: dict[str, Any] = {
    # Library fusions cost more to launch than a small problem takes.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
"""Compiler options. JAX takes them only on an outermost ``jit``."""


def is_traced(tree: Any) -> bool:
    """Whether any leaf of ``tree`` is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def program(function: F, *static: str) -> F:
    """``jax.jit``, with the options above wherever a call on a CPU is the outermost one."""
    plain = jax.jit(function, static_argnames=static)
    tuned = jax.jit(function, static_argnames=static, compiler_options=CPU_OPTIONS)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced(args):
            return plain(*args, **kwargs)
        on_cpu = (kwargs.get("platform") or jax.default_backend()) == "cpu"
        with jax.core.eval_context():  # concrete arguments can be run at once, even under a jit
            return (tuned if TUNED and on_cpu else plain)(*args, **kwargs)

    return call  # type: ignore[return-value]


def stage(function: F) -> F:
    """Keep ``function`` from being fused into, and so recomputed by, each of its consumers."""

    def staged(*args: Any) -> Any:
        return set_xla_metadata(jax.jit(function)(*args), inlineable="false")

    return staged if TUNED else function  # type: ignore[return-value]


def one_kernel(function: F) -> F:
    """On a CPU, compile the loops of ``function`` to machine code, and do not interpret them.

    XLA does so unasked only for tiny loop bodies; otherwise each operation of each iteration is
    dispatched by its runtime, which is about ten times slower.
    """
    plain = jax.jit(function)

    def marked(*args: Any) -> Any:
        # XLA aborts on a kernel with an unused argument; the inner call is a use of every one.
        kernel = jax.jit(stage(function))
        return set_xla_metadata(kernel(*args), xla_cpu_small_call="true", inlineable="false")

    def dispatched(*args: Any) -> Any:
        return lax.platform_dependent(*args, cpu=marked, default=plain)

    return dispatched if TUNED else function  # type: ignore[return-value]
