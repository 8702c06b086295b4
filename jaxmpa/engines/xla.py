"""Everything that asks XLA's CPU backend for more than JAX promises. No result depends on it."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.core
import jaxlib.version
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, jaxprs_in_params

F = TypeVar("F", bound=Callable[..., Any])

TUNED = jaxlib.version.__version__ in ("0.10.2", "0.11.2")
"""What follows is internal to XLA. Versions that it was not tested on go without."""

_CPU_OPTIONS: dict[str, Any] = {
    # Library calls and two-pass sums cost more to launch than a small problem takes.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_prefer_vector_width": 512,
}
_options_apply = contextvars.ContextVar("options_apply", default=False)

_LIBRARY_SIZE = 4096  # without the options, a library takes over reductions of this many numbers
_NOT_IN_KERNELS = ("scatter", "sort", "top_k", "cum", "cholesky", "lu", "qr", "eig", "svd")
_NOT_IN_KERNELS += ("triangular", "tridiagonal", "fft", "conv_", "ffi", "debug", "pure_", "io_")


def is_traced(tree: Any) -> bool:
    """Whether any leaf of ``tree`` is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def program(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """``jax.jit``, with compiler options where JAX takes them: on an outermost call on a CPU."""

    @functools.wraps(function)
    def with_options(*args: Any, **kwargs: Any) -> Any:
        token = _options_apply.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            _options_apply.reset(token)

    plain = jax.jit(function, static_argnames=static)
    tuned = jax.jit(with_options, static_argnames=static, compiler_options=_CPU_OPTIONS)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced(args):
            return plain(*args, **kwargs)
        on_cpu = (kwargs.get("platform") or jax.default_backend()) == "cpu"
        with jax.core.eval_context():  # concrete arguments can be run at once, even under a jit
            return (tuned if TUNED and on_cpu else plain)(*args, **kwargs)

    return call


def stage(function: F) -> F:
    """Keep ``function`` from being fused into, and so recomputed by, each of its consumers."""

    def staged(*args: Any) -> Any:
        return set_xla_metadata(jax.jit(function)(*args), inlineable="false")

    return cast(F, staged) if TUNED else function


def stored(array: jax.Array) -> jax.Array:
    """On a CPU, write ``array`` out once, and do not recompute it for each reader."""
    return lax.platform_dependent(array, cpu=stage(lax.optimization_barrier), default=lambda a: a)


def _fits_in_kernel(jaxpr: Jaxpr) -> bool:
    for eqn in jaxpr.eqns:
        name, sizes = eqn.primitive.name, [getattr(v.aval, "size", 0) for v in eqn.invars]
        reduces = name.startswith(("reduce", "dot")) and max(sizes) >= _LIBRARY_SIZE
        if name.startswith(_NOT_IN_KERNELS) or (reduces and not _options_apply.get()):
            return False
        if not all(map(_fits_in_kernel, jaxprs_in_params(eqn.params))):
            return False
    return True


def one_kernel(function: F, portable: F | None = None) -> F:
    """On a CPU, compile the loops of ``function`` to machine code, and do not interpret them.

    XLA does so unasked only for tiny loop bodies; otherwise its runtime dispatches each operation
    of each iteration, which is about ten times slower. The result must not be vmapped.
    ``portable`` stands in for ``function`` should the program turn out to run elsewhere.
    """
    plain = jax.jit(function)

    def marked(*args: Any) -> Any:
        # XLA aborts on a kernel with an unused argument. The inner call is a use of every one,
        # and the barrier keeps XLA from putting a constant in the place of any.
        result = jax.jit(stage(function))(*lax.optimization_barrier(args))
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    def dispatched(*args: Any) -> Any:
        on_cpu = marked if _fits_in_kernel(plain.trace(*args).jaxpr.jaxpr) else plain
        if _options_apply.get():
            return on_cpu(*args)
        return lax.platform_dependent(*args, cpu=on_cpu, default=portable or plain)

    return cast(F, dispatched) if TUNED else function
