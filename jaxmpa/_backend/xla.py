"""Everything that asks XLA's CPU backend for more than JAX promises. No result depends on it."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import jax
import jax.core
import jax.numpy as jnp
import jaxlib.version
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxmpa._backend.devices import platform_of

F = TypeVar("F", bound=Callable[..., Any])

TUNED = jaxlib.version.__version__ in ("0.10.2", "0.11.2")
"""What follows is internal to XLA. Versions that it was not tested on go without."""

_CPU_OPTIONS: dict[str, Any] = {
    # Library calls and two-pass sums cost more to launch than a small problem takes.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_prefer_vector_width": 512,
    # Level 3 writes out loops twice as long, and what is written out is never vectorised.
    "xla_backend_optimization_level": 2,
}
_options_apply = ContextVar("options_apply", default=False)
_in_kernel = ContextVar("in_kernel", default=False)

_LIBRARY_SIZE = 4096  # without the options, a library takes over reductions of this many numbers
_NOT_IN_KERNELS = ("scatter", "sort", "top_k", "cum", "cholesky", "lu", "qr", "eig", "svd")
_NOT_IN_KERNELS += ("triangular", "tridiagonal", "fft", "conv_", "ffi", "debug", "pure_", "io_")


def is_traced(tree: Any) -> bool:
    """Whether any leaf of ``tree`` is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _with_flag(flag: ContextVar[bool], function: F) -> F:
    @functools.wraps(function)
    def flagged(*args: Any, **kwargs: Any) -> Any:
        token = flag.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            flag.reset(token)

    return cast(F, flagged)


def in_kernel() -> bool:
    """Whether the code being traced is part of :func:`one_kernel`, where loops are cheap."""
    return _in_kernel.get()


def program(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """``jax.jit``, with compiler options where JAX takes them: on an outermost call on a CPU."""
    with_options = _with_flag(_options_apply, function)
    plain = jax.jit(function, static_argnames=static)
    tuned = jax.jit(with_options, static_argnames=static, compiler_options=_CPU_OPTIONS)

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced(args):
            return plain(*args, **kwargs)
        on_cpu = (kwargs.get("platform") or platform_of(args)) == "cpu"
        with jax.core.eval_context():  # concrete arguments can be run at once, even under a jit
            return (tuned if TUNED and on_cpu else plain)(*args, **kwargs)

    return call


def _apart(function: F) -> F:
    return cast(F, lambda *args: set_xla_metadata(jax.jit(function)(*args), inlineable="false"))


def stage(function: F) -> F:
    """In a kernel, keep ``function`` from being fused into, and recomputed by, each consumer."""
    return _apart(function) if in_kernel() else function


def stored(array: jax.Array) -> jax.Array:
    """On a CPU, write ``array`` out once, and do not recompute it for each reader."""
    if in_kernel() or not TUNED:
        return stage(lax.optimization_barrier)(array)
    return lax.platform_dependent(array, cpu=_apart(lax.optimization_barrier), default=lambda a: a)


def if_needed(needed: jax.Array, compute: Callable[[], Any]) -> Any:
    """``compute()``; or zeros if it is not needed and, as in a kernel, a branch can skip it."""
    if not in_kernel():
        return compute()
    compute = jax.jit(compute)  # traced once
    return lax.cond(needed, compute, lambda: jax.tree.map(jnp.zeros_like, compute()))


def in_turn(function: Callable[[Any], Any], batch: Any) -> Any:
    """``lax.map``, but with no copy of a batch of one."""
    if len(jax.tree.leaves(batch)[0]) != 1:
        return lax.map(function, batch)
    only = function(jax.tree.map(lambda leaf: leaf[0], batch))
    return jax.tree.map(lambda leaf: lax.expand_dims(leaf, (0,)), only)


def _fits_in_kernel(jaxpr: Jaxpr) -> bool:
    for eqn in jaxpr.eqns:
        name, sizes = eqn.primitive.name, [getattr(v.aval, "size", 0) for v in eqn.invars]
        reduces = name.startswith(("reduce", "dot")) and max(sizes) >= _LIBRARY_SIZE
        if name.startswith(_NOT_IN_KERNELS) or (reduces and not _options_apply.get()):
            return False
        if not all(map(_fits_in_kernel, jaxprs_in_params(eqn.params))):
            return False
    return True


def one_kernel(function: F, otherwise: F | None = None) -> F:
    """On a CPU, compile all of ``function`` to one piece of machine code.

    XLA does so unasked only for tiny loop bodies. Otherwise its runtime dispatches each operation
    of each iteration, which is about ten times slower, and compiles each on its own. Where no
    kernel can be had, ``otherwise`` stands in for ``function``. The result must not be vmapped.
    """
    otherwise = otherwise or function

    def dispatched(*args: Any) -> Any:
        if in_kernel():
            return function(*args)
        inside = jax.jit(_with_flag(_in_kernel, function))
        wanted = TUNED and not jax.config.jax_disable_jit  # type: ignore[attr-defined]
        if not (wanted and _fits_in_kernel(inside.trace(*args).jaxpr.jaxpr)):
            return otherwise(*args)

        def marked(*args: Any) -> Any:
            # XLA aborts on a kernel with an unused argument. The inner call is a use of every
            # one, and the barrier keeps XLA from putting a constant in the place of any.
            result = jax.jit(_apart(inside))(*jax.tree.map(lax.optimization_barrier, args))
            return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

        if _options_apply.get():
            return marked(*args)
        return lax.platform_dependent(*args, cpu=marked, default=otherwise)

    return cast(F, dispatched)
