"""Where a computation will run: by JAX's own rules, unless the choice is left to us."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.core

T = TypeVar("T")


def devices_for(data: Any) -> list[Any]:
    """All local devices of the kind that ``data`` is bound to, or else the default one or kind."""
    for leaf in jax.tree.leaves(data):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
            return jax.local_devices(backend=next(iter(leaf.devices())).platform)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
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


def once_per_device(tree: T) -> Callable[[], T]:
    """A function that gives ``tree`` on the default device of its thread, copied at first use."""
    if not jax.tree.leaves(tree):
        return lambda: tree
    copies, lock = {}, threading.Lock()

    def resident() -> T:
        device = devices_for(())[0]
        with lock:
            if device not in copies:
                copies[device] = jax.device_put(tree, device)
            return copies[device]

    return resident
