"""Run a function of one problem on a tile of GPU threads, which share its arrays between them.

The points are dealt out along one side of the tile and the features along the other. Both axes are
padded to fill it. Reductions leave the padding out, so no rule has to know of it.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxmpa._engines.gpu.mosaic import THREADS
from jaxmpa._engines.rewrite.axes import (
    FEATURES,
    MAPS,
    POINTS,
    REDUCTIONS,
    SINGLE,
    Spec,
    Step,
    trace,
)

_MAX_FEATURES = 512
_TILES = {
    (8, 8): (1, 2),
    (16, 8): (4, 1),
    (64, 8): (8, 2),
    (24, 24): (2, 4),
    (32, 32): (4, 4),
    (48, 48): (4, 8),
    (64, 64): (8, 8),
}
"""The most points and features that a tile takes, and its threads along each.

Few threads are fastest, until about 64 numbers of each matrix fill a thread's registers.
"""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiled:
    """An array of each problem of a block, padded, with the points before the features.

    The padding along the features is zero. A table has one more axis after the problems'.
    """

    array: Any
    spec: Spec = dataclasses.field(metadata={"static": True})

    @property
    def axes(self) -> str:
        """The names of the axes of ``array`` that lie on the tile."""
        return _in_order(self.spec.axes)


def _is_tiled(node: Any) -> bool:
    return isinstance(node, Tiled)


def map_tiled(function: Callable[..., Any], *trees: Any) -> Any:
    """``jax.tree.map`` over each :class:`Tiled`."""
    return jax.tree.map(function, *trees, is_leaf=_is_tiled)


class _Value(NamedTuple):
    """A step's result, along only the ``axes`` where it varies; None if it is a constant.

    If ``zeroed``, the padding along the features is zero, or else every feature has overflowed.
    """

    array: Any
    axes: str | None
    zeroed: bool = False

    def varies(self, axis: str) -> bool:
        return axis in (self.axes or "")


def _in_order(names: str) -> str:
    return "".join(name for name in (POINTS, FEATURES) if name in names)


def _keeps_zeros(name: str, xs: list[_Value]) -> bool:
    """Whether an elementwise operation leaves the padding zero, which spares a mask in a sum."""
    zeroed, flat = [x.zeroed for x in xs], [not x.varies(FEATURES) for x in xs]
    match name:
        case "add" | "sub" | "neg" | "square":
            return all(zeroed)
        case "mul":
            return all(zeroed) or (zeroed[0] and flat[1]) or (flat[0] and zeroed[1])
        case "div":
            return zeroed[0] and flat[1]
        case "select_n":
            return flat[0] and all(zeroed[1:])
    return False


def _neutral(reduction: str, dtype: Any) -> np.ndarray:
    """The value that does not change a reduction."""
    limits = (-np.inf, np.inf)
    if jnp.issubdtype(dtype, jnp.integer):
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.asarray({"reduce_max": limits[0], "reduce_min": limits[1]}.get(reduction, 0), dtype)


def _threads(points: int, features: int) -> tuple[int, int]:
    """The threads along the points and along the features."""
    if points == 1 and features <= _MAX_FEATURES:
        return 1, min(1 << ((features - 1) // 8).bit_length(), 32)
    for (most_points, most_features), threads in _TILES.items():
        if points <= most_points and features <= most_features:
            return threads
    raise NotImplementedError(
        f"the model is larger than {_MAX_FEATURES} features, or than 64 points of 64 features"
    )


class Tile:
    """How a block's threads hold ``problems`` problems, whose axes have these ``sizes``."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self.sizes = {POINTS: 1} | sizes
        down, across = _threads(self.sizes[POINTS], self.sizes[FEATURES])
        self.problems = THREADS // (down * across)
        self.padded = {
            name: -(-self.sizes[name] // threads) * threads
            for name, threads in ((POINTS, down), (FEATURES, across))
        }
        vector = math.gcd(self.padded[FEATURES] // across, 4)  # neighbours in one thread
        in_one_warp = self.problems >= 4
        warp = (self.problems // 4, down) if in_one_warp else (1, 32 // across)
        tiling = plgpu.Tiling(
            ((self.problems, down, across * vector), (*warp, across * vector), (vector,))
        )
        # The tiling cuts an array into seven axes, counted from the end, which go to warps (the
        # problems, and the points if a problem spans warps), to a warp's threads and to a vector.
        warps = (-7,) if in_one_warp else (-7, -6)
        full = mgpu.TiledLayout(tiling, warps, (-4, -3, -2), -1, _check_canonical=False)
        full = full.canonicalize()
        self._layout = plgpu.Layout.TILED(
            full.tiling, full.warp_dims, full.lane_dims, full.vector_dim
        )

    def layout(self, axes: str) -> Any:
        """Which thread holds which entry of an array with these axes."""
        gone = tuple(i for i, name in enumerate((POINTS, FEATURES), 1) if name not in axes)
        return self._layout.reduce(gone) if gone else self._layout

    def shape(self, axes: str) -> tuple[int, ...]:
        """The shape of a block's array with these axes."""
        return self.problems, *(self.padded[name] for name in axes)

    def pack(self, array: Array, spec: Spec) -> Tiled:
        """Outside the kernel: ``array``, whose last axes are those of ``spec``, padded."""
        lead, axes = array.ndim - len(spec.shape), _in_order(spec.axes)
        places = [lead + spec.axes.index(name) for name in axes]
        array = jnp.moveaxis(array, places, range(-len(axes), 0))
        array = array.reshape(*array.shape[:lead], *(self.sizes[name] for name in axes))
        widths = [(0, self.padded[name] - self.sizes[name]) for name in axes]
        return Tiled(jnp.pad(array, [(0, 0)] * lead + widths), spec)

    def unpack(self, tiled: Tiled) -> Array:
        """The inverse of :meth:`pack`, for what is not a table."""
        array = tiled.array[:, *(slice(self.sizes[name]) for name in tiled.axes)]
        if tiled.axes not in tiled.spec.axes.replace(SINGLE, ""):
            array = array.mT
        return array.reshape(-1, *tiled.spec.shape)

    def spread(self, array: Any, own: str | None, axes: str) -> Array:
        """``array``, which has the axes ``own`` or is a constant, broadcast to ``axes``."""
        if own == axes:
            return array
        if array.dtype == np.bool_:  # Mosaic does not broadcast masks
            ones = jnp.where(array, np.float32(1), np.float32(0))
            return self.spread(ones, own, axes) > 0
        kept = () if own is None else (0, *(1 + axes.index(name) for name in own))
        wide = lax.broadcast_in_dim(array, self.shape(axes), kept)
        return plgpu.layout_cast(wide, self.layout(axes))

    def _iota(self, axis: str) -> Array:
        return plgpu.broadcasted_iota(jnp.int32, self.shape(axis), 1, layout=self.layout(axis))

    def _filled(self, x: _Value, axes: str, axis: str, padding: np.ndarray) -> Array:
        """``x`` on ``axes``, with ``padding`` beyond the end of ``axis``."""
        array = self.spread(x.array, x.axes, axes)
        already = axis == FEATURES and x.zeroed and padding == 0
        if already or axis not in axes or self.padded[axis] == self.sizes[axis]:
            return array
        real = self.spread(self._iota(axis) < self.sizes[axis], axis, axes)
        return lax.select(real, array, self.spread(padding, None, axes))

    def _map(self, step: Step, xs: list[_Value]) -> _Value:
        function, dtype = MAPS[step.name], () if step.dtype is None else (step.dtype,)
        if all(x.axes is None for x in xs):
            return _Value(function(*(x.array for x in xs), *dtype), None)
        axes = _in_order("".join(x.axes or "" for x in xs))
        result = function(*(self.spread(x.array, x.axes, axes) for x in xs), *dtype)
        return _Value(result, axes, _keeps_zeros(step.name, xs))

    def _reduce(self, step: Step, x: _Value) -> _Value:
        axes = _in_order((x.axes or "") + step.axis)
        if step.name == "pick":  # its own mask has left the padding out
            terms = self.spread(x.array, x.axes, axes)
        else:
            terms = self._filled(x, axes, step.axis, _neutral(step.name, x.array.dtype))
        result = REDUCTIONS.get(step.name, jnp.sum)(terms, axis=1 + axes.index(step.axis))
        zeroed = x.zeroed and step.axis == POINTS and step.name in ("pick", "reduce_sum")
        return _Value(result.astype(terms.dtype), axes.replace(step.axis, ""), zeroed)

    def _step(self, step: Step, xs: list[_Value]) -> _Value:
        if step.name == "constant":
            value = np.frombuffer(step.value, step.dtype).reshape(())
            return _Value(value, None, bool(value == 0))
        if step.name == "iota":
            return _Value(self._iota(step.axis), step.axis)
        return self._map(step, xs) if step.name in MAPS else self._reduce(step, *xs)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """``function``, written for one problem, on and to pytrees of :class:`Tiled`."""
        traced = trace(function, map_tiled(lambda tiled: tiled.spec, args), self.sizes)
        inputs = jax.tree.leaves(args, is_leaf=_is_tiled)
        values = [_Value(tiled.array, tiled.axes, FEATURES in tiled.axes) for tiled in inputs]
        for step in traced.steps[len(inputs) :]:
            values.append(self._step(step, [values[i] for i in step.operands]))

        def result(step: int, spec: Spec) -> Tiled:
            zero = np.zeros((), spec.dtype)
            return Tiled(self._filled(values[step], _in_order(spec.axes), FEATURES, zero), spec)

        return traced.structure.unflatten(result(*output) for output in traced.outputs)
