"""Work out which axis of each value in a rule runs over the points, and which over the features.

A function is traced into steps of four kinds: constants, elementwise maps, counts along an axis,
and reductions of one. Axes that an operation lines up are merged, so nothing is guessed from a rank
or a size. A function that needs other steps, or a third axis, raises NotImplementedError.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxmpa._backend.primitives import ELEMENTWISE
from jaxmpa._engines.rewrite.walk import walk

POINTS, FEATURES, SINGLE, UNKNOWN = "k", "j", "1", "?"
"""The names of axes. One of size 1 is ``SINGLE``; an ``UNKNOWN`` one is to be worked out."""

MAPS: dict[str, Callable[..., Array]] = {
    **ELEMENTWISE,
    "tanh": lambda x: 2 * lax.logistic(2 * x) - 1,  # the GPU's own is good to only 3 digits
    "convert_element_type": lax.convert_element_type,
    "bitcast_convert_type": lax.bitcast_convert_type,
}
REDUCTIONS = {"reduce_sum": jnp.sum, "reduce_min": jnp.min, "reduce_max": jnp.max}


@dataclasses.dataclass(eq=False)
class Axis:
    """An axis longer than 1. Those that are merged share a root, which holds their name."""

    size: int
    name: str = UNKNOWN
    parent: Axis | None = None

    @property
    def root(self) -> Axis:
        """The axis that stands for all those merged with this one."""
        return self if self.parent is None else self.parent.root


class Step(NamedTuple):
    """An operation on the results of earlier steps, which are given by their numbers.

    Beside the :data:`MAPS` and :data:`REDUCTIONS` there are "input", "constant", "iota", and
    "pick": a sum along an axis where all terms but one are zero.
    """

    name: str
    operands: tuple[int, ...] = ()
    axis: Any = None
    dtype: Any = None
    value: Any = None


class Spec(NamedTuple):
    """An array of one problem, with a letter in ``axes`` for each of its axes."""

    shape: tuple[int, ...]
    dtype: Any
    axes: str


class Traced(NamedTuple):
    """The steps of a function, with their axes named. The first steps are its inputs."""

    steps: list[Step]
    inputs: list[Spec]
    outputs: list[tuple[int, Spec]]
    structure: Any
    sizes: dict[str, int]


class _Symbol(NamedTuple):
    """A step's result as the traced function sees it; None is an axis of size 1."""

    step: int
    axes: tuple[Axis | None, ...] = ()


def _new_axis(size: int, name: str = UNKNOWN) -> Axis | None:
    if size == 0:
        raise NotImplementedError("an array is empty")
    return None if size == 1 else Axis(size, name)


def _merged(*axes: Axis | None) -> Axis | None:
    roots = dict.fromkeys(axis.root for axis in axes if axis is not None)
    if len({root.name for root in roots} - {UNKNOWN}) > 1:
        raise NotImplementedError("an operation lines up the points with the features")
    first = min(roots, key=lambda root: root.name == UNKNOWN, default=None)
    for other in roots.keys() - {first}:
        other.parent = first
    return first


def _reshaped(x: _Symbol, shape: tuple[int, ...]) -> _Symbol:
    long = [axis for axis in x.axes if axis is not None]
    if [axis.size for axis in long] != [size for size in shape if size != 1]:
        raise NotImplementedError("a reshape joins or splits axes")
    return _Symbol(x.step, tuple(None if size == 1 else long.pop(0) for size in shape))


class _Tracer:
    """Collects the steps of a function, each once, and the axes of every value on the way."""

    def __init__(self) -> None:
        self.steps: dict[Step, int] = {}
        self.shapes: list[tuple[Axis | None, ...]] = []

    def add(self, step: Step, axes: Sequence[Axis | None] = ()) -> _Symbol:
        self.shapes.append(tuple(axes))
        return _Symbol(self.steps.setdefault(step, len(self.steps)), tuple(axes))

    def constant(self, value: Any, dtype: Any) -> _Symbol:
        if isinstance(value, jax.core.Tracer) or np.ndim(value):
            raise NotImplementedError("the rule holds an array of its own")
        return self.add(Step("constant", dtype=dtype, value=np.asarray(value, dtype).tobytes()))

    def map(self, name: str, *xs: _Symbol, dtype: Any = None) -> _Symbol:
        axes = [_merged(*same) for same in zip(*(x.axes for x in xs if x.axes), strict=True)]
        return self.add(Step(name, tuple(x.step for x in xs), dtype=dtype), axes)

    def iota(self, axes: Sequence[Axis | None], position: int) -> _Symbol:
        """The index, as an int32, along one of ``axes``."""
        axis = axes[position]
        index = (
            self.constant(0, np.int32) if axis is None else self.add(Step("iota", (), axis.root))
        )
        return _Symbol(index.step, tuple(a if a is axis else None for a in axes))

    def reduce(self, name: str, x: _Symbol, position: int) -> _Symbol:
        """``x`` reduced along one axis, which stays with size 1."""
        if (axis := x.axes[position]) is None:
            return x
        rest = (*x.axes[:position], None, *x.axes[position + 1 :])
        return self.add(Step(name, (x.step,), axis.root), rest)

    def first_extreme(self, name: str, x: _Symbol, position: int) -> _Symbol:
        """``argmin`` or ``argmax``. As in JAX, a NaN wins."""
        extreme = self.map("eq", x, self.reduce(name, x, position))
        found = self.map("or", extreme, self.map("ne", x, x))
        beyond = self.constant(np.iinfo(np.int32).max, np.int32)
        places = self.map("select_n", found, beyond, self.iota(x.axes, position))
        return self.reduce("reduce_min", places, position)

    def clamped(self, index: _Symbol, dtype: Any, size: int) -> _Symbol:
        """An index of any integer dtype as an int32 within an axis, as JAX clamps it."""
        if np.dtype(dtype).itemsize < 4:
            index, dtype = self.map("convert_element_type", index, dtype=np.int32), np.int32
        index = self.map("max", index, self.constant(0, dtype))
        index = self.map("min", index, self.constant(size - 1, dtype))
        return self.map("convert_element_type", index, dtype=np.int32)

    def chosen(
        self, x: _Symbol, starts: Sequence[tuple[_Symbol, Any]], shape: tuple[int, ...]
    ) -> dict[int, _Symbol]:
        """For each axis of ``x`` that a part of this ``shape`` cuts to one entry, its mask."""
        masks = {}
        for position, (axis, start, size) in enumerate(zip(x.axes, starts, shape, strict=True)):
            if axis is not None and size == 1:
                index = self.clamped(*start, axis.size)
                masks[position] = self.map("eq", self.iota(x.axes, position), index)
            elif axis is not None and size != axis.size:
                raise NotImplementedError("a slice is neither one entry nor a whole axis")
        return masks

    def take(self, x: _Symbol, masks: dict[int, _Symbol], dtype: Any) -> _Symbol:
        for position, mask in masks.items():
            mask = _Symbol(
                mask.step, tuple(a and b for a, b in zip(x.axes, mask.axes, strict=True))
            )
            only = self.map("select_n", mask, self.constant(0, dtype), x)
            x = self.reduce("pick", only, position)
        return x

    def contract(self, a: _Symbol, b: _Symbol, dimension_numbers: Any) -> _Symbol:
        """``dot_general``, as a product and its sums."""
        (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
        pairs = zip((*a_summed, *a_batch), (*b_summed, *b_batch), strict=True)
        axes = [_merged(a.axes[i], b.axes[j]) for i, j in pairs]
        axes += [axis for i, axis in enumerate(a.axes) if i not in (*a_summed, *a_batch)]
        axes += [axis for j, axis in enumerate(b.axes) if j not in (*b_summed, *b_batch)]
        product = self.add(Step("mul", (a.step, b.step)), axes)
        for position in range(len(a_summed)):
            product = self.reduce("reduce_sum", product, position)
        return product

    def power(self, x: _Symbol, exponent: int) -> _Symbol:
        return functools.reduce(functools.partial(self.map, "mul"), [x] * exponent)

    def apply(self, eqn: JaxprEqn, xs: list[_Symbol]) -> list[_Symbol]:
        """One primitive."""
        name, p = eqn.primitive.name, eqn.params
        out: Any = eqn.outvars[0].aval if eqn.outvars else None
        dtypes = [getattr(v.aval, "dtype", None) for v in eqn.invars]
        indexed = list(zip(xs, dtypes, strict=True))
        match name:
            case "select_n" if dtypes[0] != np.bool_:
                raise NotImplementedError("a selection is by an index, not by a condition")
            case _ if name in MAPS and p.get("out_dtype") is None:
                result = self.map(name, *xs, dtype=p.get("new_dtype"))
            case "integer_pow" if p["y"] > 0:
                result = self.power(xs[0], p["y"])
            case "squeeze" | "copy" | "stop_gradient":
                result = xs[0]
            case "reshape" if p["dimensions"] is None:
                result = xs[0]
            case "transpose":
                result = _Symbol(xs[0].step, tuple(xs[0].axes[i] for i in p["permutation"]))
            case "broadcast_in_dim":
                kept = dict(zip(p["broadcast_dimensions"], xs[0].axes, strict=True))
                axes = tuple(kept.get(i) or _new_axis(size) for i, size in enumerate(out.shape))
                result = _Symbol(xs[0].step, axes)
            case "iota":
                axes = tuple(map(_new_axis, out.shape))
                index = _Symbol(self.iota(axes, p["dimension"]).step, axes)
                result = self.map("convert_element_type", index, dtype=out.dtype)
            case _ if name in REDUCTIONS:
                result = functools.reduce(functools.partial(self.reduce, name), p["axes"], xs[0])
            case "argmin" | "argmax":
                index = self.first_extreme(name.replace("arg", "reduce_"), xs[0], *p["axes"])
                result = self.map("convert_element_type", index, dtype=out.dtype)
            case "dot_general" if dtypes[0] == dtypes[1] == out.dtype:
                result = self.contract(xs[0], xs[1], p["dimension_numbers"])
            case "slice" if not p["strides"] and out.dtype != np.bool_:
                starts = [(self.constant(i, np.int32), np.int32) for i in p["start_indices"]]
                result = self.take(xs[0], self.chosen(xs[0], starts, out.shape), out.dtype)
            case "dynamic_slice" if out.dtype != np.bool_:
                result = self.take(xs[0], self.chosen(xs[0], indexed[1:], out.shape), out.dtype)
            case "dynamic_update_slice":
                part = tuple(axis.size if axis else 1 for axis in xs[1].axes)
                masks = [*self.chosen(xs[0], indexed[2:], part).values()]
                masks = masks or [self.constant(True, np.bool_)]
                inside = functools.reduce(functools.partial(self.map, "and"), masks)
                result = self.map("select_n", inside, xs[0], xs[1])
            case _:
                raise NotImplementedError(f"the operation {name!r} has no form on tiles")
        result = _reshaped(result, out.shape)
        self.shapes.append(result.axes)
        return [result]

    def name_axes(self, sizes: dict[str, int]) -> dict[str, int]:
        """Name the axes that no input has named, and give the size that goes with each name."""
        shapes = [[axis.root for axis in shape if axis is not None] for shape in self.shapes]
        sizes = dict(sizes)
        for shape in sorted(shapes, key=len, reverse=True):
            for axis in (axis for axis in shape if axis.name == UNKNOWN):
                free = [name for name in (FEATURES, POINTS) if all(a.name != name for a in shape)]
                fitting = [name for name in free if sizes.get(name, axis.size) == axis.size]
                axis.name = fitting[0] if fitting else UNKNOWN
                sizes[axis.name] = axis.size
            if UNKNOWN in sizes or len({axis.name for axis in shape}) < len(shape):
                raise NotImplementedError("an array has other axes than points and features")
        return sizes


def _names(symbol: _Symbol) -> str:
    return "".join(SINGLE if axis is None else axis.root.name for axis in symbol.axes)


def trace(function: Callable[..., Any], args: tuple[Any, ...], sizes: dict[str, int]) -> Traced:
    """The steps of ``function`` on ``args``, a pytree of :class:`Spec`.

    ``sizes`` holds the size of each name that is in use already.
    """
    specs, structure = jax.tree.flatten(args, lambda node: isinstance(node, Spec))
    arrays = structure.unflatten(jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs)
    closed, results = jax.make_jaxpr(function, return_shape=True)(*arrays)
    tracer = _Tracer()
    inputs = [
        tracer.add(Step("input", value=i), list(map(_new_axis, spec.shape, spec.axes, strict=True)))
        for i, spec in enumerate(specs)
    ]
    outputs = walk(closed, inputs, tracer.apply, lambda a, like: tracer.constant(a, like.dtype))
    sizes = tracer.name_axes(sizes)
    results, structure = jax.tree.flatten(results)
    return Traced(
        [step._replace(axis=step.axis and step.axis.root.name) for step in tracer.steps],
        [spec._replace(axes=_names(x)) for spec, x in zip(specs, inputs, strict=True)],
        [
            (x.step, Spec(a.shape, a.dtype, _names(x)))
            for a, x in zip(results, outputs, strict=True)
        ],
        structure,
        sizes,
    )
