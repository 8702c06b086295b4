"""A function of small arrays, traced into the scalar operations on their entries."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jaxmpa._backend.primitives import ELEMENTWISE
from jaxmpa._engines.rewrite.walk import paired, walk

Node = tuple[Any, ...]
"""An operation, then the indices of the nodes that are its operands."""

_REDUCTIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max", "and": "and", "or": "or"}


class _Graph:
    """Scalar operations in order of evaluation. An array is a NumPy array of indices into them."""

    def __init__(self) -> None:
        self.nodes: dict[Node, int] = {}

    def node(self, operation: Any, *operands: Any) -> int:
        if operation == "select_n" and len(set(operands[1:])) == 1:
            return int(operands[1])
        return self.nodes.setdefault((operation, *map(int, operands)), len(self.nodes))

    def map(self, operation: Any, *arrays: Any) -> np.ndarray:
        return np.vectorize(functools.partial(self.node, operation), otypes=[int])(*arrays)

    def input(self, shape: tuple[int, ...]) -> np.ndarray:
        nodes = [self.node(("input", len(self.nodes))) for _ in range(math.prod(shape))]
        return np.array(nodes, int).reshape(shape)

    def constant(self, value: Any, like: Any) -> np.ndarray:
        if jnp.issubdtype(like.dtype, jax.dtypes.extended):
            raise NotImplementedError("a constant key has no entry-by-entry form")
        array = np.asarray(value, like.dtype)
        nodes = [self.node(("constant", array.dtype, entry.tobytes())) for entry in array.flat]
        return np.array(nodes, int).reshape(array.shape)

    def reduce(self, operation: str, terms: np.ndarray) -> np.ndarray:
        """Along the first axis, as a tree, whose branches need not wait for each other."""
        if len(terms) == 1:
            return terms[0]
        halves = np.split(terms, [len(terms) // 2])
        return self.map(operation, *(self.reduce(operation, half) for half in halves))

    def first_best(self, beats: str, values: np.ndarray, index: Any) -> np.ndarray:
        """``argmin`` or ``argmax``. As in JAX, the first NaN wins."""
        best, k = values[0], self.constant(np.zeros(values.shape[1:]), index)
        for j, value in enumerate(values[1:], 1):
            no_better = self.map("or", self.map(beats, best, value), self.map("ne", best, best))
            better = self.map("not", no_better)
            k = self.map("select_n", better, k, self.constant(j, index))
            best = self.map("select_n", better, best, value)
        return k

    def before(self, start: np.ndarray, j: int, like: Any) -> np.ndarray:
        """Whether an index lies before j. Built from this alone, indexing clamps as JAX's does."""
        return self.map("lt", start, self.constant(j, like))

    def slice(self, eqn: JaxprEqn, x: np.ndarray, starts: list[np.ndarray]) -> np.ndarray:
        for axis, (start, size) in enumerate(zip(starts, eqn.params["slice_sizes"], strict=True)):
            whole, x = x, x.take(range(size), axis)
            for j in range(1, whole.shape[axis] - size + 1):
                before = self.before(start, j, eqn.invars[1 + axis].aval)
                x = self.map("select_n", before, whole.take(range(j, j + size), axis), x)
        return x

    def update(self, eqn: JaxprEqn, x: np.ndarray, new: np.ndarray, start: np.ndarray) -> Any:
        rows = [new[0]] * len(x)
        for j in range(1, len(x)):
            before = self.before(start, j, eqn.invars[2].aval)
            rows[j - 1] = self.map("select_n", before, x[j - 1], rows[j - 1])
            rows[j] = self.map("select_n", before, rows[j], x[j])
        return np.stack(rows)

    def apply(self, eqn: JaxprEqn, xs: list[np.ndarray]) -> list[np.ndarray]:
        """One primitive on arrays of nodes."""
        results = self._apply(eqn, xs)
        return [np.asarray(r) for r in (results if eqn.primitive.multiple_results else [results])]

    def _apply(self, eqn: JaxprEqn, xs: list[np.ndarray]) -> Any:
        name, p = eqn.primitive.name, eqn.params
        types: list[Any] = [v.aval for v in (*eqn.invars, *eqn.outvars)]
        out: Any = types[-1] if types else None
        match name:
            case _ if name in ELEMENTWISE and p.get("out_dtype") is None:
                return self.map(name, *xs)
            case "integer_pow":
                return self.map(("power", p["y"]), *xs)
            case "convert_element_type":
                return self.map(("convert", out.dtype), *xs)
            case "iota":
                return self.constant(np.indices(out.shape)[p["dimension"]], out)
            case "squeeze" | "copy" | "stop_gradient":
                return xs[0].reshape(out.shape)
            case "reshape":
                return xs[0].transpose(p["dimensions"] or range(xs[0].ndim)).reshape(out.shape)
            case "broadcast_in_dim":
                new = set(range(len(out.shape))) - set(p["broadcast_dimensions"])
                return np.broadcast_to(np.expand_dims(xs[0], tuple(new)), out.shape)
            case "transpose":
                return xs[0].transpose(p["permutation"])
            case "rev":
                return np.flip(xs[0], p["dimensions"])
            case "slice":
                strides = p["strides"] or [1] * xs[0].ndim
                parts = map(slice, p["start_indices"], p["limit_indices"], strides, strict=True)
                return xs[0][*parts]
            case "concatenate":
                return np.concatenate(xs, p["dimension"])
            case "stack":
                return np.stack(xs, p["axis"])
            case "split":
                return np.split(xs[0], np.cumsum(p["sizes"][:-1], dtype=int), p["axis"])
            case "unstack":
                return np.unstack(xs[0], axis=p["axis"])
            case "reduce_sum" if xs[0].size == 0:
                return self.constant(np.zeros(out.shape), out)
            case _ if (operation := _REDUCTIONS.get(name.removeprefix("reduce_"))) and xs[0].size:
                terms = np.moveaxis(xs[0], p["axes"], range(len(p["axes"])))
                return self.reduce(operation, terms.reshape(-1, *out.shape))
            case "argmin" | "argmax":
                beats = "le" if name == "argmin" else "ge"
                return self.first_best(beats, np.moveaxis(xs[0], p["axes"][0], 0), out)
            case "dot_general" if xs[0].size and xs[1].size and (factors := paired(eqn, xs)):
                return self.reduce("add", self.map("mul", *factors)).reshape(out.shape)
            case "dynamic_slice":
                return self.slice(eqn, xs[0], xs[1:])
            case "dynamic_update_slice" if xs[1].shape == (1, *out.shape[1:]):  # one whole row
                return self.update(eqn, *xs[:3])
        raise NotImplementedError(f"the operation {name!r} has no entry-by-entry form")


def trace(function: Callable[..., Any], *args: Any) -> tuple[list[Node], Any]:
    """The scalar operations of ``function`` on one problem, and its results as indices into them.

    Raises NotImplementedError if it uses an operation that has no such form.
    """
    graph = _Graph()
    inputs = [graph.input(a.shape) for a in jax.tree.leaves(args)]
    closed, results = jax.make_jaxpr(function, return_shape=True)(*args)
    outputs = walk(closed, inputs, graph.apply, graph.constant)
    return list(graph.nodes), jax.tree.unflatten(jax.tree.structure(results), outputs)


def evaluate(operation: Any, *operands: jax.Array) -> Any:
    """The value of a node, from those of its operands."""
    match operation:
        case ("constant", dtype, content):
            return np.frombuffer(content, dtype).reshape(())
        case ("convert", dtype):
            return operands[0].astype(dtype)
        case ("power", exponent):
            return jnp.asarray(operands[0]) ** exponent
        case _:
            return ELEMENTWISE[operation](*operands)
