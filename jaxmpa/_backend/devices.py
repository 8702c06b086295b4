"""Where a computation will run, by JAX's own rules."""

import contextlib
from typing import Any

import jax
import jax.core


def devices_for(data: Any) -> list[Any]:
    """All local devices of the kind that ``data`` is bound to, or else the default one or kind."""
    for leaf in jax.tree.leaves(data):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
            return jax.local_devices(backend=next(iter(leaf.devices())).platform)
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if default is None or isinstance(default, str):
        return jax.local_devices(backend=default)
    return [default]


def preferring_cpu() -> contextlib.AbstractContextManager[Any]:
    """Make a CPU the default device, unless the user has chosen one or has turned CPUs off."""
    config: Any = jax.config
    free = config.jax_default_device is None and "cpu" in (config.jax_platforms or "cpu")
    return jax.default_device("cpu") if free else contextlib.nullcontext()


def platform_of(data: Any) -> str:
    """The kind of those devices: "cpu", "gpu" and so on. For traced data it is a guess."""
    return devices_for(data)[0].platform
