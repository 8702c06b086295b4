"""What fits need when their arrays are spread over a mesh of devices."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.sharding import PartitionSpec


def refuse_explicit_axes(arguments: Any) -> None:
    """Raise for an argument that is sharded over an Explicit mesh axis, even one of ``vmap``."""
    for leaf in jax.tree.leaves(arguments):
        while isinstance(leaf, jax.Array):
            if any(jax.typeof(leaf).sharding.spec):
                raise ValueError(
                    "fit cannot follow Explicit mesh axes; use Auto ones, or jax.shard_map"
                )
            leaf = getattr(leaf, "val", None)  # what a vmap is mapping over


def varying_alike[T](tree: T) -> T:
    """Under ``shard_map``, a loop's carry must vary over every mesh axis that any input does."""

    def axes(leaf: Array) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves(tree)))
    if not every:
        return tree
    return jax.tree.map(lambda a: jax.lax.pcast(a, tuple(every - axes(a)), to="varying"), tree)


def by_device[T](function: Callable[[Any, Any], T], batch: Any, shared: Any) -> T:
    """Give each device of the batch's mesh its own problems: XLA cannot partition a kernel."""
    leaves = jax.tree.leaves(batch)
    mesh = max((jax.typeof(leaf).sharding.mesh for leaf in leaves), key=lambda mesh: mesh.size)
    if mesh.size <= 1 or not mesh.are_all_axes_auto:
        return function(batch, shared)
    spec = PartitionSpec(mesh.axis_names if len(leaves[0]) % mesh.size == 0 else None)
    specs = {"in_specs": (spec, PartitionSpec()), "out_specs": spec}
    return jax.shard_map(function, mesh=mesh, **specs)(batch, shared)
