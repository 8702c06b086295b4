"""Rewrite a function of vectors and matrices so that a CPU kernel runs it on whole SIMD vectors.

LLVM leaves the sum of a short row as scalar code, and XLA recomputes a vector for each row of the
matrix that it is spread over. So here a matrix is held by columns, which turns its row sums into
sums of whole vectors, and a vector is written to memory before it meets a matrix.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxmpa._backend import xla
from jaxmpa._backend.arrays import in_groups, reduced_in_groups
from jaxmpa._backend.primitives import ELEMENTWISE
from jaxmpa._engines.rewrite.walk import bind, has_one_dtype, walk

_MOST_GROUPS = 3  # of columns, beyond which partial sums are stored
_DOWN_COLUMNS = ((0,), (0,)), ((), ())  # the axes of vector @ matrix
_GROUP = 16  # columns added in one go: many more would take a loop, which would not be vectorised


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Columns:
    """A matrix of ``n_rows`` rows, transposed, and with its columns padded to whole vectors."""

    array: Array
    n_rows: int = dataclasses.field(metadata={"static": True})


def _is_columns(node: Any) -> bool:
    return isinstance(node, Columns)


_padded = functools.partial(xla.padded, short=4)


def split(tree: Any) -> Any:
    """Each matrix of ``tree`` as its columns."""
    return jax.tree.map(lambda a: Columns(_padded(a.T), len(a)) if jnp.ndim(a) == 2 else a, tree)


def join(tree: Any) -> Any:
    """The inverse of :func:`split`."""
    return jax.tree.map(
        lambda a: a.array[:, : a.n_rows].T if _is_columns(a) else a, tree, is_leaf=_is_columns
    )


def _sum(columns: Array) -> Array:
    if len(in_groups(len(columns))) <= _MOST_GROUPS:
        return reduced_in_groups(jnp.sum, jnp.add, columns)
    whole, rest = jnp.split(columns, [len(columns) // _GROUP * _GROUP])
    return _sum(xla.stored(whole.reshape(-1, _GROUP, rest.shape[1]).sum(1))) + rest.sum(0)


def _clamped(k: Array, n_rows: int) -> Array:
    """JAX would clamp an index to the padding, and not to the last row."""
    return jnp.minimum(k, n_rows - 1)


def _apply(eqn: JaxprEqn, xs: list[Any]) -> list[Any]:
    """One primitive, on and to matrices that are split."""
    name, p, arrays = eqn.primitive.name, eqn.params, jax.tree.leaves(xs)
    shapes: Any = [getattr(v.aval, "shape", ()) for v in (*eqn.invars, *eqn.outvars)]
    match name, shapes:
        case _, [*_, (m, _)] if name in ELEMENTWISE and p.get("out_dtype") is None:
            return [Columns(ELEMENTWISE[name](*arrays), m)]
        case "integer_pow", [_, (m, _)]:
            return [Columns(lax.integer_pow(arrays[0], p["y"]), m)]
        case "reduce_sum", [(m, _), _] if p["axes"] == (1,):
            return [_sum(*arrays)[:m].astype(arrays[0].dtype)]
        case "dot_general", [(m,), (_, _), _] if (
            has_one_dtype(eqn) and p["dimension_numbers"] == _DOWN_COLUMNS
        ):
            terms = xla.stored(_padded(arrays[0]))[None] * arrays[1]
            real = lax.broadcasted_iota(jnp.int32, terms.shape, 1) < m  # padding may hold NaN
            return [xla.stored(jnp.where(real, terms, 0).sum(1, dtype=terms.dtype))]
        case "broadcast_in_dim", [(m,), (rows, 1)] if rows == m:
            return [Columns(xla.stored(_padded(*arrays))[None], m)]
        case "broadcast_in_dim", [(d,), (1, width)] if width == d:
            return [Columns(xla.stored(*arrays)[:, None], 1)]
        case "dynamic_slice", [(m, d), (), (), (1, width)] if width == d:  # indexing.take
            # Read at once, or the matrix could not be updated in place.
            read = functools.partial(lax.dynamic_index_in_dim, axis=1, allow_negative_indices=False)
            return [Columns(xla.stage(read)(arrays[0], _clamped(arrays[1], m)), 1)]
        case "dynamic_update_slice", [(m, d), (1, width), *_] if width == d:  # indexing.put
            put = functools.partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)
            return [Columns(put(*arrays[:2], _clamped(arrays[2], m), axis=1), m)]
    return _as_it_is(eqn, xs)


def _as_it_is(eqn: JaxprEqn, xs: list[Any]) -> list[Any]:
    return split(bind(eqn, join(xs)))


def call(function: Callable[..., Any], *args: Any) -> Any:
    """``function``, on and to pytrees whose matrices are :func:`split`."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*jax.eval_shape(join, args))
    inputs = jax.tree.leaves(args, is_leaf=_is_columns)
    outputs = walk(closed, inputs, _apply, lambda value, _: split(value))
    return jax.tree.unflatten(jax.tree.structure(results), outputs)
