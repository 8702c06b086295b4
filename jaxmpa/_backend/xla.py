"""CPU kernels, and control over what XLA fuses. No result depends on any of it."""

import functools
import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxmpa._backend import compiler
from jaxmpa._backend.indexing import put, take
from jaxmpa._backend.primitives import IN_KERNELS

_options_apply = ContextVar("options_apply", default=False)
_in_kernel = ContextVar("in_kernel", default=False)

VECTOR = 16
"""The numbers in a SIMD vector."""

_KERNEL_NUMBERS = 1 << 17
_LARGE_BYTES = 1 << 17
_LIBRARY_SIZE = 4096  # without our options, a library takes over reductions of this many numbers
_TRACES_KEPT = 8  # of each function; they are mostly reused within one program


def _with_flag[F: Callable[..., Any]](flag: ContextVar[bool], function: F) -> F:
    @functools.wraps(function)
    def flagged(*args: Any, **kwargs: Any) -> Any:
        token = flag.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            flag.reset(token)

    return cast(F, flagged)


def jit_for_cpu(function: Callable[..., Any]) -> Any:
    """``jax.jit`` with our compiler options, which JAX takes only on an outermost call."""
    options = compiler.abilities().options
    if compiler.NO_LIBRARY in options:
        function = _with_flag(_options_apply, function)
    return jax.jit(function, compiler_options=options)


def in_kernel() -> bool:
    """Whether the code being traced is part of :func:`one_kernel`, where loops are cheap."""
    return _in_kernel.get()


def _jit_by_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    """From arguments to a ``jax.jit`` of ``function`` for them. Only the latest few are kept."""

    @functools.lru_cache(_TRACES_KEPT)
    def jitted(*_: Any) -> Callable[..., Any]:
        # JAX keeps a function's traces for as long as the function lives, so each gets a new one.
        return jax.jit(partial(function))

    def choose(*args: Any) -> Callable[..., Any]:
        leaves, structure = jax.tree.flatten(args)
        return jitted(in_kernel(), _options_apply.get(), structure, *map(jnp.shape, leaves))

    return choose


def traced_once[F: Callable[..., Any]](function: F) -> F:
    """``function``, with its latest traces kept for reuse. Kernels have traces of their own."""
    jit_for = _jit_by_shape(function)
    return cast(F, lambda *args: jit_for(*args)(*args))


def stage[F: Callable[..., Any]](function: F) -> F:
    """In a kernel, keep ``function`` from being fused into, and recomputed by, each consumer."""
    return cast(F, compiler.apart(function)) if in_kernel() else function


def _by_rows(array: Array) -> Array:
    if array.ndim > 1:  # or XLA would pick the order itself
        array = with_layout_constraint(array, Layout(tuple(range(array.ndim))))
    return lax.optimization_barrier(array)


def _flat(array: Array) -> Array:
    """The same, a little slower, without the layout constraint that ``jax.export`` refuses."""
    return lax.optimization_barrier(array.ravel()).reshape(array.shape)


def stored(array: Array) -> Array:
    """On a CPU, write ``array`` out once, row after row, and not again for each reader."""
    write = _by_rows if _options_apply.get() else _flat
    if in_kernel():
        return stage(write)(array)
    on_cpu = compiler.apart(write) if compiler.abilities().kernels else lax.optimization_barrier
    return lax.platform_dependent(array, cpu=on_cpu, default=lambda array: array)


def padded(array: Array, short: int) -> Array:
    """``array`` with its last axis padded by zeros to whole SIMD vectors, unless it is short."""
    n = array.shape[-1]
    spare = -n % VECTOR if n > short else 0
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)]) if spare else array


def in_whole_vectors(array: Array) -> Array:
    """``array``, :func:`padded` and stored."""
    array = stored(array)  # first, or each step of its own work would be masked
    whole = padded(array, short=VECTOR // 2)
    return array if whole is array else stored(whole)


def if_needed(needed: Array, compute: Callable[[], Any]) -> Any:
    """``compute()``; or zeros if it is not needed and, as in a kernel, a branch can skip it."""
    if not in_kernel():
        return compute()
    compute = jax.jit(compute)  # traced once
    return lax.cond(needed, compute, lambda: jax.tree.map(jnp.zeros_like, compute()))


def _guarded(access: Callable[..., Array], table: Array, *args: Array) -> Array:
    """``access(table, *args)``, as a call of its own if the table is large and its entries are not.

    XLA gives up a kernel in which two steps, other than calls, could use large arrays at once. But
    before jax 0.12, a call whose result is worth several threads fails to link.
    """
    size = table.size * table.dtype.itemsize
    return (stage(access) if size >= _LARGE_BYTES > size / len(table) else access)(table, *args)


def entry[T](tables: T, index: Array) -> T:
    """Entry ``index``, which is not negative, of each array of ``tables``."""
    return jax.tree.map(lambda table: _guarded(take, table, index), tables)


def with_entry[T](tables: T, index: Array, values: T) -> T:
    """``tables`` with that entry replaced."""
    return jax.tree.map(lambda table, value: _guarded(put, table, index, value), tables, values)


def at_once(function: Callable[..., Any], batch: Any, *shared: Any) -> Any:
    """``function(one, *shared)`` for each one of ``batch``, by ``vmap``."""
    return jax.vmap(lambda one: function(one, *shared))(batch)


def each(
    function: Callable[..., Any], batch: Any, *shared: Any, count: Any = None, order: Any = None
) -> Any:
    """The same in a loop, over all of ``batch`` or the first ``count`` indices of ``order``.

    The results of the others are arbitrary.
    """
    size = len(jax.tree.leaves(batch)[0])
    first = jax.tree.map(lambda leaf: leaf[0], batch)
    if size == 1:  # a loop would copy it
        return jax.tree.map(lambda leaf: lax.expand_dims(leaf, (0,)), function(first, *shared))
    function = jax.jit(partial(function))  # traced once, and not kept
    likes = function(first, *shared)  # only their types are used
    shapes, as_kernel = jax.tree.map(jnp.shape, first), one_kernel if in_kernel() else lambda f: f

    # Each problem's arrays are held flat, since LLVM would copy a short row entry by entry.
    def flat(leaf: Array, *lead: int) -> Array:
        own = leaf.shape[len(lead) :]
        return leaf.reshape(*lead, math.prod(own)) if len(own) > 1 else leaf

    def fill(results: Any, batch: Any, shared: Any, count: Any, order: Any) -> Any:
        def step(i: Array, results: Any) -> Any:
            i = i if order is None else take(order, i)
            one = jax.tree.map(jnp.reshape, entry(batch, i), shapes)
            return with_entry(results, i, jax.tree.map(flat, as_kernel(function)(one, *shared)))

        stop = np.uint32(size) if count is None else count.astype(jnp.uint32)
        return lax.fori_loop(np.uint32(0), stop, step, results)

    def blank(like: Array) -> Array:
        # XLA would make equal arrays one, and then copy it for each.
        filler = next(fillers) if size * like.size * like.itemsize >= _LARGE_BYTES else 0
        return jnp.full_like(like, filler, shape=(size, *flat(like).shape))

    fillers, batch = itertools.count(), jax.tree.map(lambda leaf: flat(leaf, size), batch)
    results = as_kernel(fill)(jax.tree.map(blank, likes), batch, shared, count, order)
    return jax.tree.map(lambda leaf, like: leaf.reshape(size, *like.shape), results, likes)


def is_small(table: Array) -> bool:
    """Whether work on one problem's table belongs in a kernel, and not on every core."""
    return table.size <= _KERNEL_NUMBERS


def map_batch(
    function: Callable[..., Any], batch: Any, *shared: Any, small: bool, **which: Any
) -> Any:
    """:func:`each` on a CPU. ``small`` problems go through one kernel, and stay in the cache.

    Larger ones get no kernel, since library calls serve them better.
    """

    def in_turn(batch: Any, shared: Any, which: Any) -> Any:
        return each(function, batch, *shared, **which)

    return (one_kernel(in_turn) if small else in_turn)(batch, shared, which)


def _goes_to_library(eqn: JaxprEqn) -> bool:
    name, operands = eqn.primitive.name, [v.aval for v in eqn.invars]
    if not name.startswith(("reduce", "dot")):
        return False
    sizes = [getattr(operand, "size", 0) for operand in operands]
    of_matrices = name == "dot_general" and min(getattr(a, "ndim", 0) for a in operands) > 1
    return of_matrices or (max(sizes) >= _LIBRARY_SIZE and not _options_apply.get())


def _fits_in_kernel(jaxpr: Any) -> bool:
    return all(
        eqn.primitive.name in IN_KERNELS
        and not _goes_to_library(eqn)
        and all(map(_fits_in_kernel, jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )


def one_kernel[F: Callable[..., Any]](function: F) -> F:
    """On a CPU, compile all of ``function`` to one piece of machine code, where that can be done.

    XLA does so unasked only for tiny loop bodies. Otherwise its runtime dispatches each operation
    of each iteration, which is about ten times slower. The result must not be vmapped.
    """
    jit_for = _jit_by_shape(_with_flag(_in_kernel, function))

    def dispatched(*args: Any) -> Any:
        inside = jit_for(*args)
        if in_kernel():  # marked too, in case XLA gives up the outer kernel
            return compiler.as_kernel(inside, *args)
        wanted = not jax.config.jax_disable_jit and compiler.abilities().kernels  # type: ignore[attr-defined]
        if not (wanted and _fits_in_kernel(inside.trace(*args).jaxpr)):
            return function(*args)
        marked = partial(compiler.as_kernel, inside)
        if _options_apply.get():
            return marked(*args)
        # A lasting function, unlike a partial, would keep the trace of every shape alive.
        return lax.platform_dependent(*args, cpu=marked, default=partial(function))

    return cast(F, dispatched)


def kernel_for_each[F: Callable[..., Any]](function: F) -> F:
    """:func:`one_kernel` for a function of one problem, which ``vmap`` then calls in turn."""
    return cast(F, sequential_vmap(one_kernel(function)))
