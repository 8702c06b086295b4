"""Rewrite a function of small arrays as one of their entries.

A rule is written with ordinary vectors and matrices. Mapped over a block of problems entry by
entry, it becomes plain elementwise arithmetic on whole lanes: what SIMD units and GPU kernels run
best, and what neither XLA nor Mosaic derives from the array form.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, Literal

from jaxmpa._backend import xla

ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{
        name: getattr(lax, name)
        for name in "add sub mul div neg abs min max sqrt rsqrt lt le gt ge eq ne select_n".split()  # noqa: SIM905
    },
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "not": lax.bitwise_not,
}
_STAGE_SIZE = 3  # shorter expressions are cheaper to repeat than to store
_DEAR = ("div", "sqrt", "rsqrt")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Entries:
    """An array held as its entries, each a vector with one value per lane."""

    lanes: tuple[Array, ...]
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})


def _is_entries(node: Any) -> bool:
    return isinstance(node, Entries)


def split(
    tree: Any, read: Callable[..., Array] = operator.getitem, at: tuple[Any, ...] = ()
) -> Any:
    """Each lanes-last array of ``tree``, or its part ``at`` some first indices, as its entries."""

    def entries(array: Any) -> Entries:
        shape = array.shape[len(at) : -1]
        return Entries(tuple(read(array, (*at, *i)) for i in np.ndindex(shape)), shape)

    return jax.tree.map(entries, tree)


def join(tree: Any) -> Any:
    """The inverse of :func:`split`."""
    return jax.tree.map(
        lambda e: jnp.stack(e.lanes).reshape(*e.shape, -1), tree, is_leaf=_is_entries
    )


class _Graph:
    """Scalar operations in order of evaluation. An array is a NumPy array of indices into them."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[Any, ...], int] = {}

    def node(self, operation: Any, *operands: Any) -> int:
        return self.nodes.setdefault((operation, *map(int, operands)), len(self.nodes))

    def map(self, operation: Any, *arrays: Any) -> np.ndarray:
        return np.vectorize(functools.partial(self.node, operation), otypes=[int])(*arrays)

    def constant(self, value: Any, dtype: Any) -> np.ndarray:
        return np.array(self.node(("constant", np.dtype(dtype), np.asarray(value).item())))

    def sum(self, terms: np.ndarray) -> np.ndarray:
        half = len(terms) // 2
        return self.map("add", self.sum(terms[:half]), self.sum(terms[half:])) if half else terms[0]

    def equals(self, k: np.ndarray, j: int) -> np.ndarray:
        return self.map("eq", k, self.constant(j, np.uint32))

    def argmin(self, values: np.ndarray) -> np.ndarray:
        least, k = values[0], self.constant(0, np.uint32)
        for j, value in enumerate(values[1:], 1):
            lower = self.map("lt", value, least)
            k = self.map("select_n", lower, k, self.constant(j, np.uint32))
            least = self.map("select_n", lower, least, value)
        return k

    def apply(self, name: str, p: dict[str, Any], xs: list[Any], out: Any) -> np.ndarray:
        """One primitive on arrays of nodes."""
        match name:
            case _ if name in ELEMENTWISE:
                return self.map(name, *xs)
            case "convert_element_type":
                return self.map(("convert", out.dtype), *xs)
            case "squeeze" | "reshape":
                return xs[0].reshape(out.shape)
            case "broadcast_in_dim":
                new = set(range(len(out.shape))) - set(p["broadcast_dimensions"])
                return np.broadcast_to(np.expand_dims(xs[0], tuple(new)), out.shape)
            case "slice" if not p["strides"]:
                return xs[0][tuple(map(slice, p["start_indices"], p["limit_indices"]))]
            case "concatenate":
                return np.concatenate(xs, p["dimension"])
            case "stack":
                return np.stack(xs, p["axis"])
            case "reduce_sum" if xs[0].shape == (0,):
                return self.constant(0, out.dtype)
            case "reduce_sum" if len(p["axes"]) == 1:
                return self.sum(np.moveaxis(xs[0], p["axes"][0], 0))
            case "dot_general" if min(xs[0].ndim, xs[1].ndim) == 1:
                (left, right), _ = p["dimension_numbers"]
                terms = np.moveaxis(xs[0], left[0], -1), np.moveaxis(xs[1], right[0], -1)
                return self.sum(self.map("mul", *terms).T)
            case "argmin" if xs[0].ndim == 1:
                return self.argmin(xs[0])
            case "dynamic_slice" if out.shape == (1, *xs[0].shape[1:]):  # arrays.take
                chosen = xs[0][0]
                for j, row in enumerate(xs[0][1:], 1):
                    chosen = self.map("select_n", self.equals(xs[1], j), chosen, row)
                return np.asarray(chosen)[None]
            case "dynamic_update_slice" if xs[1].shape == (1, *out.shape[1:]):  # arrays.put
                chosen = np.array([self.equals(xs[2], j) for j in range(len(xs[0]))])
                return self.map("select_n", chosen, xs[0].T, xs[1].T).T
        raise NotImplementedError(f"the operation {name!r} has no entry-by-entry form")

    def run(self, jaxpr: Jaxpr, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = dict(zip(jaxpr.invars, inputs, strict=True))

        def value(v: Any) -> np.ndarray:
            dtype = v.aval.dtype
            return self.constant(v.val, dtype) if isinstance(v, Literal) else values[v]

        if jaxpr.constvars:
            raise NotImplementedError("an array constant has no entry-by-entry form")
        for eqn in jaxpr.eqns:
            xs = [value(v) for v in eqn.invars]
            if eqn.primitive.name == "jit":
                results = self.run(eqn.params["jaxpr"].jaxpr, xs)
            elif eqn.primitive.name == "split":
                results = np.split(xs[0], np.cumsum(eqn.params["sizes"][:-1]), eqn.params["axis"])
            else:
                results = [self.apply(eqn.primitive.name, eqn.params, xs, eqn.outvars[0].aval)]
            values.update(zip(eqn.outvars, map(np.asarray, results), strict=True))
        return [value(v) for v in jaxpr.outvars]


def _evaluate(operation: Any, *operands: Array) -> Any:
    match operation:
        case ("constant", dtype, value):
            return np.asarray(value, dtype)
        case ("convert", dtype):
            return operands[0].astype(dtype)
        case _:
            return ELEMENTWISE[operation](*operands)


def _emit(nodes: list[tuple[Any, ...]], known: dict[int, Array], outputs: list[int]) -> list[Array]:
    """Compute ``outputs`` on lanes, in stages that each end at a value used more than once."""

    def pending(roots: Sequence[int]) -> list[int]:
        found, todo = set(), list(roots)
        while todo:
            if (i := todo.pop()) not in found and i not in known:
                found.add(i)
                todo += nodes[i][1:]
        return sorted(found)

    def compute(steps: list[int], values: dict[int, Array]) -> Array:
        for i in steps:
            values[i] = _evaluate(nodes[i][0], *(values[j] for j in nodes[i][1:]))
        return values[steps[-1]]

    needed, some_lane = pending(outputs), known[0]
    uses = Counter(j for i in needed for j in set(nodes[i][1:]))
    for i in needed:
        steps = pending([i])
        dear = nodes[i][0] in _DEAR or sum(len(nodes[j]) > 1 for j in steps) >= _STAGE_SIZE
        if i in outputs or (uses[i] > 1 and dear):
            inputs = {j: known[j] for step in steps for j in nodes[step][1:] if j in known}
            if inputs:
                known[i] = xla.stage(jax.vmap(functools.partial(compute, steps)))(inputs)
            elif i in outputs:
                constant = compute(steps, {})
                known[i] = jnp.full_like(some_lane, constant, constant.dtype)
    return [known[i] for i in outputs]


def trace(function: Callable[..., Any], *args: Any) -> tuple[list[tuple[Any, ...]], Any]:
    """The scalar operations of ``function`` on one problem, and its results as indices into them.

    Raises NotImplementedError if it uses an operation that has no such form.
    """
    graph = _Graph()
    inputs = [
        np.reshape([graph.node(("input", n, i)) for i in range(math.prod(a.shape))], a.shape)
        for n, a in enumerate(jax.tree.leaves(args))
    ]
    closed, results = jax.make_jaxpr(function, return_shape=True)(*args)
    outputs = graph.run(closed.jaxpr, inputs)
    return list(graph.nodes), jax.tree.unflatten(jax.tree.structure(results), outputs)


def call(function: Callable[..., Any], *args: Any) -> Any:
    """``vmap`` of ``function`` over the lanes, on and to pytrees of :class:`Entries`."""
    one = jax.tree.map(
        lambda e: jax.ShapeDtypeStruct(e.shape, e.lanes[0].dtype), args, is_leaf=_is_entries
    )
    nodes, results = trace(function, *one)
    outputs = [int(i) for result in jax.tree.leaves(results) for i in result.flat]
    lanes = iter(_emit(nodes, dict(enumerate(jax.tree.leaves(args))), outputs))
    return jax.tree.map(lambda r: Entries(tuple(next(lanes) for _ in r.flat), r.shape), results)
