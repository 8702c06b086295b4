"""Where a computation will run: by JAX's own rules, unless the choice is left to us."""

import contextlib
import functools
import itertools
from typing import Any

import jax
import jax.core
import numpy as np

_SMALL_BYTES = 1 << 20
_FEW_USES = 4  # which would not repay a compilation
_identity = jax.jit(lambda tree: tree)
_uses = functools.lru_cache(64)(lambda *shapes: itertools.count())


def committed_device(data: Any) -> Any:
    """The first device that an array of ``data`` is bound to, or None."""
    for leaf in jax.tree.leaves(data):
        if (
            hasattr(type(leaf), "committed")
            and not isinstance(leaf, jax.core.Tracer)
            and leaf.committed
        ):
            return min(leaf.sharding.addressable_devices, key=lambda device: device.id)
    return None


def is_spread(leaves: list[Any]) -> bool:
    """Whether a mesh is in force, or an array lies on several devices."""
    several = (isinstance(a, jax.Array) and a.sharding.num_devices > 1 for a in leaves)
    return any(several) or not jax.sharding.get_abstract_mesh().empty


def devices_for(data: Any) -> list[Any]:
    """The device that ``data`` is bound to and the others of its kind; or else the default."""
    if (first := committed_device(data)) is not None:
        return sorted(jax.local_devices(backend=first.platform), key=lambda other: other != first)
    default = jax.default_device.value
    if default is None or isinstance(default, str):
        return jax.local_devices(backend=default)
    return [default]


def platform_of(data: Any) -> str:
    """The kind of those devices: "cpu", "gpu" and so on. For traced data it is a guess."""
    return devices_for(data)[0].platform


def accelerators() -> list[Any]:
    """The local devices of JAX's default kind, unless those are CPUs."""
    return [device for device in jax.local_devices() if device.platform != "cpu"]


def may_use_cpu(data: Any = (), others: Any = ()) -> bool:
    """Whether JAX would take an accelerator that the user has not asked for.

    The user asks by setting a default device, by turning CPUs off, by holding ``data`` on the
    accelerator or by committing ``others`` to it. Traced work runs wherever its caller does.
    """
    config: Any = jax.config
    if config.jax_default_device is not None or "cpu" not in (config.jax_platforms or "cpu"):
        return False
    if not accelerators():
        return False
    data, others = (
        [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
        for tree in (data, others)
    )
    if any(isinstance(array, jax.core.Tracer) for array in data + others):
        return False
    placed = data + [array for array in others if array.committed]
    return all(device.platform == "cpu" for array in placed for device in array.devices())


def preferring_cpu(data: Any = (), others: Any = ()) -> contextlib.AbstractContextManager[Any]:
    """Make a CPU the default device, where :func:`may_use_cpu` allows it."""
    return jax.default_device("cpu") if may_use_cpu(data, others) else contextlib.nullcontext()


def put[T](tree: T, device: Any, commit: bool) -> T:
    """NumPy arrays as JAX arrays on ``device``, and bound to it if ``commit``."""
    if commit:
        return jax.device_put(tree, device)
    leaves = jax.tree.leaves(tree)
    # A compiled call takes a fifth of device_put's time for each array, but copies it.
    small, seen = sum(leaf.nbytes for leaf in leaves) < _SMALL_BYTES, _uses(*map(np.shape, leaves))
    with jax.core.eval_context(), jax.default_device(device):
        return _identity(tree) if small and next(seen) > _FEW_USES else jax.device_put(tree)
