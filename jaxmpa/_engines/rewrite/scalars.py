"""Rewrite a function of small arrays as one of their entries.

A rule is written with ordinary vectors and matrices. Mapped over a block of problems entry by
entry, it becomes plain elementwise arithmetic on whole lanes: what SIMD units and GPU kernels run
best, and what neither XLA nor Mosaic derives from the array form.
"""

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa._backend import xla
from jaxmpa._engines.rewrite import graph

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


def _emit(nodes: list[graph.Node], known: dict[int, Array], outputs: list[int]) -> list[Array]:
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
            values[i] = graph.evaluate(nodes[i][0], *(values[j] for j in nodes[i][1:]))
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


def call(function: Callable[..., Any], *args: Any) -> Any:
    """``vmap`` of ``function`` over the lanes, on and to pytrees of :class:`Entries`.

    Raises NotImplementedError if it uses an operation that has no such form.
    """
    one = jax.tree.map(
        lambda e: jax.ShapeDtypeStruct(e.shape, e.lanes[0].dtype), args, is_leaf=_is_entries
    )
    nodes, results = graph.trace(function, *one)
    outputs = [int(i) for result in jax.tree.leaves(results) for i in result.flat]
    lanes = iter(_emit(nodes, dict(enumerate(jax.tree.leaves(args))), outputs))
    return jax.tree.map(lambda r: Entries(tuple(next(lanes) for _ in r.flat), r.shape), results)
