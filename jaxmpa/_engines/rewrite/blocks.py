"""Rewrite a function of arrays so that a CPU kernel runs it on a block of problems at once.

Every array gets a last axis of lanes, and keeps it there. ``vmap`` would move it about, and would
leave a gather for each lane's own index and scalar code for each sum.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxmpa._backend import xla
from jaxmpa._backend.arrays import reduced_in_groups
from jaxmpa._backend.primitives import ELEMENTWISE
from jaxmpa._engines.rewrite.walk import bind, paired, walk

_REDUCTIONS = {
    "reduce_sum": (jnp.sum, jnp.add),
    "reduce_min": (jnp.min, jnp.minimum),
    "reduce_max": (jnp.max, jnp.maximum),
}


def _reduced(name: str, terms: Array) -> Array:
    """Along the first axis."""
    reduce, merge = _REDUCTIONS[name]
    return xla.stored(reduced_in_groups(reduce, merge, terms).astype(terms.dtype))


def _is_row(index: Array, like: Array) -> Array:
    """Where ``like`` has the row of each lane's own ``index``, which is clamped as JAX's is."""
    index = xla.stored(jnp.clip(index, 0, len(like) - 1))
    return lax.broadcasted_iota(index.dtype, like.shape, 0) == jnp.broadcast_to(index, like.shape)


def _first_least(values: Array, dtype: Any) -> Array:
    ranks = lax.broadcasted_iota(dtype, values.shape, 0)
    least = (values == _reduced("reduce_min", values)[None]) | jnp.isnan(values)
    return _reduced("reduce_min", jnp.where(least, ranks, len(values)))


class _Block:
    """Applies primitives to the lanes of one call."""

    def __init__(self, n_lanes: int) -> None:
        self._n_lanes, self._stored = n_lanes, {}

    def constant(self, value: Any, like: Any) -> Array:
        array = jnp.asarray(value, like.dtype)[..., None]
        return self.as_it_is(jnp.broadcast_to(array, (*like.shape, self._n_lanes)))

    def as_it_is(self, array: Array, stored: Array | None = None) -> Array:
        """Note that ``array`` costs nothing to read."""
        self._stored[id(array)] = array, array if stored is None else stored
        return array

    def _cheap(self, array: Array) -> Array:
        """``array``, written out at most once: XLA would recompute it for each row it meets."""
        if id(array) not in self._stored:
            self.as_it_is(array, self.as_it_is(xla.stored(array)))
        return self._stored[id(array)][1]

    def _spread(self, array: Array, shape: tuple[int, ...]) -> Array:
        if array.size < math.prod(shape):
            array = self._cheap(array)
        return jnp.broadcast_to(array, shape)

    def apply(self, eqn: JaxprEqn, xs: list[Array]) -> list[Array]:
        """One primitive."""
        name, p = eqn.primitive.name, eqn.params
        xs = [self._stored.get(id(x), (x, x))[1] for x in xs]
        shapes: Any = [getattr(v.aval, "shape", ()) for v in (*eqn.invars, *eqn.outvars)]
        out = (*shapes[-1], self._n_lanes) if shapes else ()
        match name, shapes:
            case _ if name in ELEMENTWISE and p.get("out_dtype") is None:
                return [ELEMENTWISE[name](*(self._spread(x, out) for x in xs))]
            case "broadcast_in_dim", _:
                axes = (*p["broadcast_dimensions"], len(out) - 1)
                return [self.as_it_is(lax.broadcast_in_dim(self._cheap(xs[0]), out, axes))]
            case (("concatenate" | "stack" | "split" | "unstack" | "rev"), _):
                return bind(eqn, xs)
            case "slice", _ if p["strides"] is None:
                parts = map(slice, p["start_indices"], p["limit_indices"], strict=True)
                return [xs[0][*parts]]
            case "squeeze", _:
                return [self.as_it_is(self._cheap(xs[0]).reshape(out))]
            case _ if name in _REDUCTIONS and len(p["axes"]) == 1 and xs[0].size:
                return [self.as_it_is(_reduced(name, jnp.moveaxis(xs[0], p["axes"][0], 0)))]
            case "dot_general", _ if xs[0].size and xs[1].size and (factors := paired(eqn, xs)):
                shape = np.broadcast_shapes(*(factor.shape for factor in factors))
                terms = jnp.multiply(*(self._spread(factor, shape) for factor in factors))
                return [self.as_it_is(_reduced("reduce_sum", terms).reshape(out))]
            case "argmin", [(_,), ()]:
                return [self.as_it_is(_first_least(xs[0], p["index_dtype"]))]
            case "dynamic_slice", [whole, *_, part] if whole and part == (1, *whole[1:]):
                chosen = jnp.where(_is_row(xs[1], xs[0]), xs[0], jnp.zeros_like(xs[0]))
                return [self.as_it_is(_reduced("reduce_sum", chosen)[None])]
            case "dynamic_update_slice", [whole, part, *_] if whole and part == (1, *whole[1:]):
                return [jnp.where(_is_row(xs[2], xs[0]), self._spread(xs[1], out), xs[0])]
        return jax.vmap(functools.partial(bind, eqn), -1, -1, axis_size=self._n_lanes)(xs)


def call(function: Callable[..., Any], *args: Any) -> Any:
    """``vmap`` of ``function`` over the last axis of every array."""
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[:-1], a.dtype), args)
    closed, results = jax.make_jaxpr(function, return_shape=True)(*one)
    inputs = jax.tree.leaves(args)
    block = _Block(inputs[0].shape[-1])
    outputs = walk(closed, list(map(block.as_it_is, inputs)), block.apply, block.constant)
    return jax.tree.unflatten(jax.tree.structure(results), outputs)
